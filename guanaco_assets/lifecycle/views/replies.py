"""A model's stored replies, each beside the conversation that it answers."""

from typing import Any

from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation


def samples_of(registry: Transaction, submission_id: str) -> list[Measurement]:
    """The summaries of its finished samples, oldest first. The last says which conversation set is its current one."""
    return [one for one in registry.measurements.of(submission_id) if one.kind == REPLIES and one.result]


def has_sample(registry: Transaction, submission_id: str, set_version: str) -> bool:
    made = (one.result or {} for one in samples_of(registry, submission_id))
    return any(result["conversations_version"] == set_version for result in made)


def first_replies(registry: Transaction, submission_id: str, set_version: str) -> dict[str, str]:
    """By conversation, in the order of asking. A score may have asked some again; battles use only the first."""
    found: dict[str, str] = {}
    for stored in registry.replies.of(submission_id, set_version):
        if stored.reply is not None:
            found.setdefault(stored.conversation_id, stored.reply.shown)
    return found


def reply_rows(registry: Transaction, submission_id: str) -> list[dict[str, Any]]:
    """The replies of its current sample, in the order of asking, without the requests that failed."""
    samples = samples_of(registry, submission_id)
    if not samples or not samples[-1].result:
        return []
    version = samples[-1].result["conversations_version"]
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
