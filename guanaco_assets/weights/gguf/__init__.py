"""Writes and checks the GGUF file that llama.cpp loads."""
