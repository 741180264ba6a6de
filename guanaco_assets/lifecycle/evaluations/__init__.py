"""Measures a model once it can be served: its latency, its replies and their safety."""
