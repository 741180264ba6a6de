"""Some models side by side, for `guanaco compare` and its page."""
