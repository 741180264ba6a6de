"""Thumbs up and down on whole conversations. They inform a developer, and never move a rating."""

import json
import uuid
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.tables import feedback, submissions

# The stored JSON is ASCII, so its characters are bytes.
_BYTES = sa.func.length(sa.cast(feedback.c.item, sa.Text), type_=sa.Integer)
Reader = Literal["admin", "owner", "anyone"]
_READABLE: dict[Reader, Condition] = {
    "admin": sa.true(),
    "owner": ~feedback.c.for_admins,
    "anyone": ~feedback.c.for_admins & feedback.c.public,
}


class Thumbs(NamedTuple):
    up: int = 0
    down: int = 0
    users: int = 0  # A verdict that names no user counts as one of its own.
    approving: float = 0  # The sum over users of the share of their thumbs that are up.


class Feedback(Queries):
    def put(
        self,
        submission_id: str,
        key: str,
        item: Mapping[str, Any],
        alias: str | None = None,
        *,
        for_admins: bool = False,
    ) -> int:
        """Replaces an earlier verdict on the same conversation. Returns how many bytes more are then stored."""
        same = (feedback.c.submission_id == submission_id) & (feedback.c.conversation_id == key)
        if self._exists(same, feedback.c.alias.is_distinct_from(alias)):
            raise RefusedError("A key of another kind has given a verdict under that conversation_id. Use another.")
        before = self._bytes(same)
        searched = {"conversation_id": key, "thumbs_up": item["thumbs_up"], "public": item["public"]}
        searched |= {"alias": alias, "user_id": alias and item["user_id"], "for_admins": for_admins or bool(alias)}
        self._replace(feedback, submission_id=submission_id, item=item, at=self._now, **searched)
        return self._bytes(same) - before

    def page(
        self, submission_id: str, reader: Reader, *, offset: int, limit: int, max_bytes: int
    ) -> dict[str, dict[str, Any]]:
        """The newest after `offset` that fit both limits, and at least one. They are given oldest first."""
        readable = (feedback.c.submission_id == submission_id) & _READABLE[reader]
        newest = sa.select(feedback.c.conversation_id, _BYTES).where(readable)
        newest = newest.order_by(feedback.c.at.desc(), feedback.c.conversation_id.desc()).offset(offset).limit(limit)
        ids: list[str] = []
        for conversation_id, size in self._connection.execute(newest).all():
            if (max_bytes := max_bytes - size) < 0 and ids:
                break
            ids.append(conversation_id)
        query = sa.select(feedback.c.conversation_id, feedback.c.item).where(readable)
        items = dict(self._connection.execute(query.where(feedback.c.conversation_id.in_(ids))).all())
        return {key: items[key] for key in reversed(ids)}

    def erase(self, user_id: str) -> int:
        """Leaves only the thumb of each of a user's verdicts. Returns how many they are."""
        # Matched as text, since PostgreSQL cannot look into JSON that holds a NUL.
        named = sa.cast(feedback.c.item, sa.Text).contains(f'"user_id": {json.dumps(user_id)}', autoescape=True)
        query = feedback.select().where(named | feedback.c.conversation_id.contains(user_id, autoescape=True))
        rows = [
            row
            for row in self._connection.execute(query)
            # Chaiverse's client writes the user as the fourth part of the conversation's id.
            if user_id in (row.item.get("user_id"), *row.conversation_id.split("_")[3:4])
        ]
        for row in rows:
            key = f"_bot_unknown_{uuid.uuid4().hex}"
            item: dict[str, Any] = {**row.item, "text": "", "messages": [], "user_id": None, "conversation_id": key}
            same = (feedback.c.submission_id == row.submission_id) & (feedback.c.conversation_id == row.conversation_id)
            self._update(feedback, same, conversation_id=key, item=item, user_id=None)
        return len(rows)

    def bytes_of(self, developer_uid: str) -> int:
        """What is stored for all of a developer's models, but not through an alias."""
        theirs = sa.select(submissions.c.id).where(submissions.c.developer_uid == developer_uid)
        return self._bytes(feedback.c.submission_id.in_(theirs) & feedback.c.alias.is_(None))

    def bytes_through(self, alias: str) -> int:
        return self._bytes(feedback.c.alias == alias)

    def by_member(self, alias: str, since: float, until: float | None) -> dict[str, Thumbs]:
        c = feedback.c
        user = sa.func.coalesce(c.user_id, c.conversation_id)
        counts = (sa.func.count().filter(c.thumbs_up).label("up"), sa.func.count().label("given"))
        period = sa.select(c.submission_id, *counts).where(c.alias == alias, c.at >= since)
        each = (period.where(c.at < until) if until else period).group_by(c.submission_id, user).subquery().c
        sums = (sa.func.sum(each.up), sa.func.sum(each.given), sa.func.count(), sa.func.sum(each.up / each.given))
        rows = self._connection.execute(sa.select(each.submission_id, *sums).group_by(each.submission_id))
        return {name: Thumbs(int(up), int(given - up), users, float(share)) for name, up, given, users, share in rows}

    def thumbs(self, submission_id: str, *, of_apps_too: bool = True) -> dict[str, int]:
        query = sa.select(feedback.c.thumbs_up, sa.func.count()).where(feedback.c.submission_id == submission_id)
        query = query if of_apps_too else query.where(~feedback.c.for_admins)
        counts = dict(self._connection.execute(query.group_by(feedback.c.thumbs_up)).all())
        return {"thumbs_up": counts.get(True, 0), "thumbs_down": counts.get(False, 0)}

    def _bytes(self, which: Condition) -> int:
        return self._connection.execute(sa.select(sa.func.sum(_BYTES)).where(which)).scalar() or 0
