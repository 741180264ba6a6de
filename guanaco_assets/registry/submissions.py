"""Submissions and the history of their status."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable, redact
from guanaco_assets.registry.leaderboard import Leaderboard
from guanaco_assets.registry.logs import Logs
from guanaco_assets.registry.queries import KEYS, Condition, Queries, look_up, text_in
from guanaco_assets.registry.tables import (
    alerts,
    deleted_submissions,
    metadata,
    outside_models,
    status_changes,
    submissions,
    tickets,
)
from guanaco_assets.submission import ids
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.spec import ModelRef, SubmissionSpec
from guanaco_assets.submission.status import Status
from guanaco_assets.validation import nearest


@dataclass(frozen=True)
class Submitter:
    developer_uid: str
    is_admin: bool
    alias: str | None = None  # Set for the holder of a key that may only chat through that alias.


@dataclass(frozen=True)
class Submission:
    id: str
    service_name: str
    developer_uid: str
    by_admin: bool
    spec: SubmissionSpec
    folder: Path | None
    facts: dict[str, Any]
    had_token: bool
    evaluate_only: bool
    status: Status
    generation: int
    restarts: int
    failure_reason: str | None
    teardown_at: float | None
    teardown_error: str | None
    created_at: float
    changed_at: float
    hosted: Hosted | None = None  # Such a one has no facts, and its spec is only a name.
    conversations_file: str | None = None
    was_evaluate_only: bool = False  # A redeploy or an alias keeps it live, but nobody meant it for voters.
    public_id: str | None = None  # What others call it, once it has been in the arena.

    @property
    def has_weights(self) -> bool:
        """Whether Guanaco has its files, and so chooses its settings and can quantize, profile and resubmit it."""
        return self.hosted is None

    @property
    def needs_endpoint(self) -> bool:
        """Whether it answers only through an endpoint of ours, which holds a place and is watched and torn down."""
        return self.hosted is None

    @property
    def open_to_voters(self) -> bool:
        return self.hosted is None or self.hosted.arena

    @property
    def has_private_source(self) -> bool:
        """It is settled when the model becomes public."""
        if self.hosted:
            return True
        if self.public_id:
            return self.public_id != self.id
        return self._is_private(self.folder or self.facts.get("url"), self.facts)

    @property
    def has_private_reward(self) -> bool:
        if not (reward := self.facts.get("reward")):
            return False
        return self._is_private(reward["ref"].get("folder") or reward["ref"].get("url"), reward["facts"])

    def _is_private(self, place: object, facts: Mapping[str, Any]) -> bool:
        """Earlier releases did not ask the hub, so a repo that they read with a token may be private."""
        return bool(place) or (self.had_token if facts.get("is_public") is None else not facts["is_public"])

    @property
    def room(self) -> int:
        """The most tokens that a reply may have."""
        return self.hosted.max_tokens if self.hosted else self.spec.generation_params.max_output_tokens

    @property
    def source(self) -> ModelRef:
        """As intake pinned it. Only for one that has weights."""
        spec, facts = self.spec, self.facts
        ref = ModelRef.of(spec.model_repo, self.folder, facts.get("url"))
        return ref.model_copy(update={"subfolder": spec.subfolder}).at(facts["commit"])


@dataclass(frozen=True)
class StatusChange:
    status: Status
    generation: int
    actor: str
    reason: str
    at: float


_SELECT = sa.select(*(submissions.c[field.name] for field in fields(Submission)))
_PUBLIC_ID = submissions.c.public_id
_NAME = text_in(submissions.c.spec, "model_name")


class Submissions(Queries):
    def __init__(self, connection: sa.Connection, now: float, logs: Logs, leaderboard: Leaderboard) -> None:
        super().__init__(connection, now)
        self._logs = logs
        self._leaderboard = leaderboard
        self.erased_a_token = False

    def add(
        self,
        spec: SubmissionSpec,
        facts: Mapping[str, Any],
        submitter: Submitter,
        *,
        folder: Path | None = None,
        evaluate_only: bool = False,
    ) -> Submission:
        ref = ModelRef.of(spec.model_repo, folder, facts.get("url"))
        submission_id = self._unused_id(ref)
        self._create(
            spec,
            submitter,
            id=submission_id,
            service_name=ids.service_name(submission_id),
            slug=ids.slug(ids.title(ref)),
            folder=folder and str(folder),
            facts=facts,
            evaluate_only=evaluate_only,
            status=Status.PENDING,
        )
        self._record(submission_id, 1, Status.PENDING, submitter.developer_uid, "submitted")
        return self.get(submission_id)

    def give_conversations(self, submission_ids: Collection[str], file: str) -> None:
        self._update(submissions, submissions.c.id.in_(submission_ids), conversations_file=printable(file))

    def add_hosted(self, name: str, hosted: Hosted, submitter: Submitter) -> Submission:
        self._create(
            SubmissionSpec(model_repo=hosted.model),
            submitter,
            id=name,
            service_name=ids.hosted_service_name(name),
            slug="",
            facts={},
            evaluate_only=False,
            status=Status.DEPLOYED,
            hosted=hosted.model_dump(),
        )
        self._record(name, 1, Status.DEPLOYED, submitter.developer_uid, "registered")
        self._leaderboard.note_change_of(name)
        return self.get(name)

    def hosted(self) -> list[Submission]:
        return self._all(_SELECT.where(submissions.c.slug == "").order_by(submissions.c.created_at))

    def key_variables(self) -> tuple[str, ...]:
        """The environment variables that hold the keys of hosted competitors."""
        return tuple(one.hosted.key_env for one in self.hosted() if one.hosted and one.hosted.key_env)

    def _create(self, spec: SubmissionSpec, submitter: Submitter, **values: Any) -> None:
        self._insert(
            submissions,
            developer_uid=submitter.developer_uid,
            by_admin=submitter.is_admin,
            spec=spec.model_dump(mode="json"),
            hf_token=spec.token,
            had_token=spec.token is not None,
            generation=1,
            restarts=0,
            created_at=self._now,
            changed_at=self._now,
            **values,
        )

    def find(self, submission_id: str) -> Submission | None:
        return next(iter(self._all(_SELECT.where(submissions.c.id == printable(submission_id)))), None)

    def get(self, submission_id: str) -> Submission:
        if submission := self.find(submission_id):
            return submission
        if self.was_deleted(submission_id):
            raise RefusedError(f"There is no submission {submission_id}: it was deleted.")
        guess = nearest(submission_id, (recent.id for recent in self.newest(200)))
        hint = f"Did you mean {guess}? " if guess else ""
        raise RefusedError(
            f"There is no submission {submission_id}. {hint}`guanaco list` shows the ids. To make one, "
            "run `guanaco submit SOURCE`, or launch the `submit` job in Dagster."
        )

    def named(self, model_name: str, developer_uid: str | None) -> list[str]:
        """Their ids, newest first."""
        query = sa.select(submissions.c.id).where(_NAME.in_([printable(model_name)]), *_of(developer_uid))
        return list(self._connection.execute(query.order_by(submissions.c.created_at.desc())).scalars())

    def names_of(self, ids: Collection[str]) -> dict[str, str]:
        """The `model_name` of those that were given one."""
        query = sa.select(submissions.c.id, _NAME).where(submissions.c.id.in_(KEYS))
        return {one: name for one, name in look_up(self._connection, query, ids) if name}

    def among(self, ids: Collection[str]) -> list[Submission]:
        return self._all(_SELECT.where(submissions.c.id.in_(ids)))

    def newest(
        self, limit: int | None, statuses: Collection[Status] = (), developer_uid: str | None = None, offset: int = 0
    ) -> list[Submission]:
        query = _SELECT.where(*_of(developer_uid))
        query = query.where(submissions.c.status.in_(statuses)) if statuses else query
        newest_first = query.order_by(submissions.c.created_at.desc(), submissions.c.id.desc())
        return self._all(newest_first.limit(limit).offset(offset or None))

    def statuses_of(self, developer_uid: str) -> dict[str, str]:
        query = sa.select(submissions.c.id, submissions.c.status).where(*_of(developer_uid))
        return dict(self._connection.execute(query.order_by(submissions.c.created_at)).all())

    def publish(self, entrants: Iterable[Submission]) -> None:
        """A hosted competitor's id was chosen, and so tells nothing of its source."""
        for one in entrants:
            if not one.public_id:
                public_id = ids.anonymous_id() if one.has_weights and one.has_private_source else one.id
                self._update(submissions, submissions.c.id == one.id, _PUBLIC_ID.is_(None), public_id=public_id)

    def in_private_among(self, ids: Collection[str]) -> list[Submission]:
        return self._all(_SELECT.where(submissions.c.id.in_(ids), _PUBLIC_ID.is_(None)))

    def other_public_ids(self, ids: Collection[str]) -> dict[str, tuple[str, str]]:
        """The public id and the developer of each that others know by another id."""
        query = sa.select(submissions.c.id, _PUBLIC_ID, submissions.c.developer_uid)
        rows = self._connection.execute(query.where(submissions.c.id.in_(ids), submissions.c.id != _PUBLIC_ID))
        return {name: (public_id, developer) for name, public_id, developer in rows}

    def deployed_in_private(self) -> list[Submission]:
        return self._all(_SELECT.where(submissions.c.status == Status.DEPLOYED, _PUBLIC_ID.is_(None)))

    def find_public(self, public_id: str) -> Submission | None:
        return next(iter(self._all(_SELECT.where(_PUBLIC_ID.in_([printable(public_id)])))), None)

    def public_with_weights(self) -> list[str]:
        query = sa.select(submissions.c.id).where(_PUBLIC_ID.is_not(None), submissions.c.hosted.is_(None))
        return list(self._connection.execute(query.order_by(submissions.c.created_at)).scalars())

    def not_wholly_public(self, besides_developer: str | None) -> dict[str, str | None]:
        """By id, the public id of each that has a private source, and None for each that is not public at all."""
        query = sa.select(submissions.c.id, _PUBLIC_ID).where(submissions.c.developer_uid != (besides_developer or ""))
        # Apart, so that each is read from an index.
        kinds = (_PUBLIC_ID.is_distinct_from(submissions.c.id), submissions.c.slug == "")
        return dict(self._connection.execute(sa.union_all(*map(query.where, kinds))).all())

    def longest_in(self, status: Status, limit: int | None = None) -> list[Submission]:
        query = _SELECT.where(submissions.c.status == status)
        return self._all(query.order_by(submissions.c.changed_at).limit(limit))

    def latest_in(self, status: Status, limit: int) -> list[Submission]:
        query = _SELECT.where(submissions.c.status == status)
        return self._all(query.order_by(submissions.c.changed_at.desc()).limit(limit))

    def changed_after(self, cursor: int, limit: int) -> tuple[list[str], int]:
        """The ids of those that were submitted or changed status since the cursor, and the cursor to go on from."""
        query = sa.select(status_changes.c.id, status_changes.c.submission_id).where(status_changes.c.id > cursor)
        rows = self._connection.execute(query.order_by(status_changes.c.id).limit(limit)).all()
        return list(dict.fromkeys(row.submission_id for row in rows)), rows[-1].id if rows else cursor

    def reasons(self, submission_ids: Collection[str]) -> dict[str, str]:
        """Why each has its status. For one that was torn down, that is why it was retired."""
        query = sa.select(status_changes.c.submission_id, status_changes.c.reason).where(
            status_changes.c.submission_id.in_(submission_ids), status_changes.c.status != Status.TORNDOWN
        )
        return dict(self._connection.execute(query.order_by(status_changes.c.id)).all())

    def next_to_deploy(self, limit: int | None, besides: Collection[str]) -> list[Submission]:
        """A restart gets its place back before a newcomer takes it."""
        query = _SELECT.where(submissions.c.status == Status.PENDING, submissions.c.id.not_in(besides))
        return self._all(query.order_by(submissions.c.restarts == 0, submissions.c.changed_at).limit(limit))

    def due_for_teardown(self, limit: int) -> list[Submission]:
        query = _SELECT.where(submissions.c.status == Status.INACTIVE, submissions.c.teardown_at <= self._now)
        return self._all(query.order_by(submissions.c.teardown_at).limit(limit))

    def last_deployed_at(self) -> float:
        query = sa.select(status_changes.c.at).where(status_changes.c.status == Status.DEPLOYED)
        return self._connection.execute(query.order_by(status_changes.c.id.desc()).limit(1)).scalar() or 0

    def counts(self, developer_uid: str | None = None) -> dict[Status, int]:
        query = (
            sa.select(submissions.c.status, sa.func.count()).where(*_of(developer_uid)).group_by(submissions.c.status)
        )
        found = dict(self._connection.execute(query).all())
        return {status: found.get(status, 0) for status in Status}

    def change_status(self, seen: Submission, status: Status, actor: str, reason: str, **values: Any) -> bool:
        """Compare-and-set: False, and no change, unless status and generation are still as they were seen."""
        if not seen.status.may_become(status):
            raise ValueError(f"A {seen.status} submission cannot become {status}.")
        reason = redact(reason, self.token(seen.id))
        reinstated = (seen.status, status) == (Status.INACTIVE, Status.DEPLOYED)
        generation = seen.generation + (status is Status.PENDING or reinstated)
        values = {"teardown_at": None, "teardown_error": None, **values}
        values["failure_reason"] = reason if status is Status.FAILED else None
        if not self.update(seen, status=status, generation=generation, changed_at=self._now, **values):
            return False
        if status is Status.FAILED:
            self.erase_token(seen.id)
        self._record(seen.id, generation, status, actor, reason)
        self._leaderboard.note_change_of(seen.id)
        return True

    def update(self, seen: Submission, **values: Any) -> bool:
        unchanged = (submissions.c.status == seen.status) & (submissions.c.generation == seen.generation)
        return self._update(submissions, submissions.c.id == seen.id, unchanged, **values) == 1

    def history(self, submission_id: str) -> list[StatusChange]:
        query = status_changes.select().where(status_changes.c.submission_id == submission_id)
        return [
            StatusChange(Status(row.status), row.generation, row.actor, row.reason, row.at)
            for row in self._connection.execute(query.order_by(status_changes.c.id))
        ]

    def token(self, submission_id: str) -> str | None:
        query = sa.select(submissions.c.hf_token).where(submissions.c.id == submission_id)
        return self._connection.execute(query).scalar()

    def erase_token(self, submission_id: str) -> None:
        holding = (submissions.c.id == submission_id) & submissions.c.hf_token.is_not(None)
        self.erased_a_token |= self._update(submissions, holding, hf_token=None) > 0

    def delete(self, submission: Submission, actor: str) -> None:
        """Removes every row that belongs to it. It must have no battles."""
        name = submission.id
        for table in reversed(metadata.sorted_tables):
            for key in table.foreign_keys:
                if key.references(submissions):
                    self._delete(table, key.parent == name)
        self._delete(tickets, (tickets.c.model_a == name) | (tickets.c.model_b == name))
        self._delete(alerts, alerts.c.key.contains(f":{name}:", autoescape=True))
        self.erase_token(name)
        self._delete(submissions, submissions.c.id == name)
        if submission.hosted:  # Its name was chosen, not given, and may be chosen again.
            self._delete(outside_models, outside_models.c.name == name)
            return
        self._insert(deleted_submissions, id=name, service_name=submission.service_name, actor=actor, at=self._now)

    def was_deleted(self, submission_id: str) -> bool:
        return self._exists(deleted_submissions.c.id == printable(submission_id))

    def ever_had_one(self) -> bool:
        tables = (submissions, deleted_submissions)
        return any(self._connection.execute(sa.select(table.c.id).limit(1)).first() for table in tables)

    def _unused_id(self, ref: ModelRef) -> str:
        title = ids.title(ref)
        earlier = self._count(submissions, submissions.c.slug == ids.slug(title))
        candidates = (ids.submission_id(title, n, keep_tag=bool(ref.choice)) for n in count(earlier + 1))
        return next(candidate for candidate in candidates if not self._is_taken(candidate))

    def _is_taken(self, submission_id: str) -> bool:
        # Equal ids make equal service names, so one look-up rules out both collisions.
        name = ids.service_name(submission_id)
        clashes = (table.c.service_name == name for table in (submissions, deleted_submissions))
        return any(map(self._exists, clashes)) or self._exists(outside_models.c.key == submission_id)

    def _record(self, submission_id: str, generation: int, status: Status, actor: str, reason: str) -> None:
        change = {"generation": generation, "status": status, "actor": actor, "reason": reason}
        self._insert(status_changes, submission_id=submission_id, at=self._now, **change)
        self._logs.add(submission_id, f"Status {status}: {reason}", "ERROR" if status is Status.FAILED else "INFO")

    def _all(self, query: sa.Select[Any]) -> list[Submission]:
        return [
            Submission(
                **{
                    **row._asdict(),
                    "spec": SubmissionSpec.model_validate(row.spec),
                    "folder": row.folder and Path(row.folder),
                    "status": Status(row.status),
                    "hosted": row.hosted and Hosted.model_validate(row.hosted),
                }
            )
            for row in self._connection.execute(query)
        ]


def _of(developer_uid: str | None) -> list[Condition]:
    return [] if developer_uid is None else [submissions.c.developer_uid == developer_uid]
