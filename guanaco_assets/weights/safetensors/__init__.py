"""Writes the files that vLLM and transformers load."""
