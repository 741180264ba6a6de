"""Passes chats on to endpoints, hosted models and the members of aliases."""
