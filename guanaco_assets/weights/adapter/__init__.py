"""Reads a LoRA adapter as peft saves it, and says how it changes its base."""
