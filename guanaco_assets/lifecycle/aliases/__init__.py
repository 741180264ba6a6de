"""Stable names for models: how they move, where their chats go, and what people see of them."""
