"""Judges of safety and of battles, and how well they agree with labels."""
