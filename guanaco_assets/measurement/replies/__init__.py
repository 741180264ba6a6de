"""A model's replies to conversations, and the checks that need no judge."""
