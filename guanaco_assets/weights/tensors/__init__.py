"""Rounds tensors to fewer bits, a block at a time, for either file format."""
