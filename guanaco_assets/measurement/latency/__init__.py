"""The latency table of any OpenAI-compatible server, and the capacity that it shows."""
