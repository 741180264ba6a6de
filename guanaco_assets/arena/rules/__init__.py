"""Decisions about models: which meet, which are retired or promoted, and how an alias shares its chats."""
