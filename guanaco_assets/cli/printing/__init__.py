"""Lays out results for a terminal or a file."""
