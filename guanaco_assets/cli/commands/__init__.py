"""The commands. `cli/main.py` lists them, and has the first line of each one's help."""
