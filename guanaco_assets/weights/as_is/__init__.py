"""Reads a checkpoint that vLLM serves as it is, with no knowledge of its family."""
