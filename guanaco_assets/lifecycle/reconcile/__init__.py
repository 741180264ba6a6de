"""Compares what should be running with what is, for the sensors."""
