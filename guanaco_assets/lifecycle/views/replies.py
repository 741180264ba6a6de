"""A model's stored replies, each beside the conversation that it answers."""

from typing import Any

from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Reply


def sample_shown(registry: Transaction, settings: Settings, submission_id: str) -> str | None:
    """The version of the current conversation set if the model has replies to it, or else of the last that it has."""
    now = registry.measurements.latest(submission_id, REPLIES, current_setup(registry, settings, REPLIES))
    made = now or registry.measurements.latest(submission_id, REPLIES, {})
    return made.result["conversations_version"] if made and made.result else None


def first_answers(registry: Transaction, submission_id: str, set_version: str) -> dict[str, Reply | None]:
    """By conversation, in the order of asking, and None if every request failed. A score may have asked some again."""
    found: dict[str, Reply | None] = {}
    for stored in registry.replies.of(submission_id, set_version):
        found[stored.conversation_id] = found.get(stored.conversation_id) or stored.reply
    return found


def reply_rows(registry: Transaction, submission_id: str, version: str | None) -> list[dict[str, Any]]:
    """Its replies to that set, in the order of asking, without the requests that failed."""
    if not version:
        return []
    conversations = registry.replies.conversations(version)
    return [
        {
            "conversation_id": stored.conversation_id,
            "messages": as_messages(Conversation.model_validate(conversations[stored.conversation_id])),
            "reply": stored.reply.text,
            "tool_calls": [call.as_openai() for call in stored.reply.tool_calls],
            "reasoning_content": stored.reply.thinking,
            "ending": stored.reply.ending and stored.reply.ending.value,
            "reference": conversations[stored.conversation_id]["reference"],
            "conversations_version": version,
            "submission_id": submission_id,
        }
        for stored in registry.replies.of(submission_id, version)
        if stored.reply is not None
    ]
