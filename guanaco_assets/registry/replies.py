"""Each model's replies to a conversation set, and the conversations, which are stored once for all models."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter

from guanaco_assets.registry.queries import KEYS, Condition, Queries, look_up, text_in
from guanaco_assets.registry.tables import conversations, replies
from guanaco_assets.submission.reply import Reply

_REPLY = TypeAdapter(Reply)


class StoredReply(NamedTuple):
    position: int  # In the order of asking, from 0.
    conversation_id: str
    reply: Reply | None  # None if the request failed.
    seconds: float  # How long the sampling had taken when it came.


class Replies(Queries):
    def of(self, submission_id: str, set_version: str, first: int | None = None) -> list[StoredReply]:
        columns = (replies.c[name] for name in ("position", "conversation_id", "reply", "details", "seconds"))
        query = sa.select(*columns).where(*_of(submission_id, set_version)).order_by(replies.c.position).limit(first)
        return [
            StoredReply(position, key, _read(text, details), seconds)
            for position, key, text, details, seconds in self._connection.execute(query).all()
        ]

    def shown(self, submission_id: str, set_version: str, only: Collection[str] | None = None) -> dict[str, str]:
        """Each conversation's first reply as a reader sees it, in the order of asking. `only` holds a few ids."""
        calls = sa.case((text_in(replies.c.details, "tool_calls").is_not(None), replies.c.details))  # Or text will do.
        query = sa.select(replies.c.conversation_id, replies.c.reply, calls).order_by(replies.c.position)
        query = query.where(*_of(submission_id, set_version, only), replies.c.reply.is_not(None))
        found: dict[str, str] = {}
        for key, text, details in self._connection.execute(query).all():
            found.setdefault(key, whole.shown if details and (whole := _read(text, details)) else text)
        return found

    def add(self, submission_id: str, set_version: str, new: Sequence[StoredReply]) -> None:
        """A position that another run has filled meanwhile keeps that run's reply."""
        filled = self._count(replies, *_of(submission_id, set_version))
        owner = {"submission_id": submission_id, "set_version": set_version}
        if rows := [{**owner, **one._asdict(), **_columns(one.reply)} for one in new if one.position >= filled]:
            self._connection.execute(replies.insert(), rows)

    def drop(self, submission_id: str, set_version: str | None = None) -> None:
        """With None, its replies to every set."""
        of_set = [replies.c.set_version == set_version] if set_version else []
        self._delete(replies, replies.c.submission_id == submission_id, *of_set)

    def conversations(self, set_version: str, only: Collection[str] | None = None) -> dict[str, dict[str, Any]]:
        """Those that some model has answered, by id."""
        query = sa.select(conversations.c.id, conversations.c.content).where(conversations.c.set_version == set_version)
        query = query if only is None else query.where(conversations.c.id.in_(only))
        return dict(self._connection.execute(query).all())

    def add_conversations(self, set_version: str, contents: Mapping[str, Mapping[str, Any]]) -> None:
        query = sa.select(conversations.c.id).where(
            conversations.c.set_version == set_version, conversations.c.id.in_(KEYS)
        )
        known = {row.id for row in look_up(self._connection, query, contents)}
        if new := [
            {"set_version": set_version, "id": key, "content": one} for key, one in contents.items() if key not in known
        ]:
            self._connection.execute(conversations.insert(), new)


def _of(submission_id: str, set_version: str, only: Collection[str] | None = None) -> list[Condition]:
    among = [] if only is None else [replies.c.conversation_id.in_(only)]
    return [replies.c.submission_id == submission_id, replies.c.set_version == set_version, *among]


def _columns(reply: Reply | None) -> dict[str, Any]:
    if reply is None:
        return {"reply": None, "details": None}
    return {"reply": reply.text, "details": _REPLY.dump_python(reply, exclude={"text"}, exclude_defaults=True)}


def _read(text: str | None, details: Mapping[str, Any] | None) -> Reply | None:
    return None if text is None else _REPLY.validate_python({**(details or {}), "text": text})
