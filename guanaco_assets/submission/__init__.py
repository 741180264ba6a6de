"""Plain values: what is submitted, a conversation and its reply, results, and the record."""
