"""Reads a model's tokenizer, in whichever form it was saved."""
