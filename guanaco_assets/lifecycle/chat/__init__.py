"""The one path for a chat with a competitor."""

from guanaco_assets.lifecycle.chat.calls import Chats, Reachable, find_endpoint, note_timeout, open_competitor

__all__ = ["Chats", "Reachable", "find_endpoint", "note_timeout", "open_competitor"]
