"""The work behind an operator's commands."""
