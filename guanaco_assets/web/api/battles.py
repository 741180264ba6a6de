"""Votes in bulk from an operator's own app, and the routes that list, void and export them. All are for admins."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, RootModel

from guanaco_assets.arena.votes.vote import Vote, identifier, parse_vote, vote_text
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.voiding import VoidSummary, void_votes
from guanaco_assets.lifecycle.competition.vote_import import post_votes
from guanaco_assets.lifecycle.views.vote_export import Format, counted_rows, export_lines
from guanaco_assets.lifecycle.views.votes import TEXT, as_stored, vote_row, vote_summary
from guanaco_assets.registry.battles import Source
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.web.access import Developer, require_admin
from guanaco_assets.web.api.shapes import Votes, VoteSummary, gives
from guanaco_assets.web.bodies import Receipt, ignored_fields, parse_json, read_body, read_bytes, span, takes, validated
from guanaco_assets.web.state import State

router = APIRouter(tags=["Votes"])
MAX_BYTES = 16_000_000
_SMALL_BYTES = 10_000
_MAX_IMPORT = 2**31 - 1
_LINES_AT_ONCE = 1000
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson", "dpo": "application/x-ndjson"}


class PostedBattle(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model_a: str
    model_b: str
    winner: str = Field(description="`model_a`, `model_b`, `tie`, or the winner's name.")
    battle_id: str | None = Field(None, description="The same id counts once.")
    timestamp: str | None = Field(None, description="ISO 8601, or seconds since 1970.")
    # The rest never refuse a vote: one that cannot be read is named in `ignored_fields`.
    voter: Any = Field(None, description="Who cast it, as text or a number. Also read from `user_id`.")
    user_id: Any = None
    conversation_id: Any = None
    messages: Any = Field(None, description="What the models answered: OpenAI's messages, or text. Also `prompt`.")
    prompt: Any = None
    reply_a: Any = None
    reply_b: Any = None


class Counted(Receipt):
    added: int
    repeated_ids: int


class Voiding(BaseModel):
    """One of `voter`, `import_id` and `id`."""

    model_config = ConfigDict(coerce_numbers_to_str=True, extra="forbid")

    voter: str | None = None
    import_id: int | None = Field(None, ge=1, le=_MAX_IMPORT)
    id: str | None = None
    undo: bool = False
    erase: bool = Field(False, description="Also remove the voter's id and text, for good.")

    @property
    def chosen(self) -> Chosen:
        return Chosen(voter=self.voter and (identifier(self.voter) or ""), import_id=self.import_id, id=self.id)


def _chosen(
    state: State,
    caller: Developer,
    model: str | None = None,
    voter: str | None = None,
    source: Source | None = None,
    import_id: Annotated[int | None, Query(ge=1, le=_MAX_IMPORT)] = None,
    since: Annotated[str | None, Query(description="Cast at this date or time, or later, in UTC.")] = None,
    before: Annotated[str | None, Query(description="Cast before this date or time, in UTC.")] = None,
) -> Chosen:
    require_admin(caller)
    dates = span("since", since)[0] if since else None, span("before", before)[0] if before else None
    with state.registry.read() as registry:
        return as_stored(registry, Chosen(model, voter, source, import_id, *dates))


Choosing = Annotated[Chosen, Depends(_chosen)]


@router.post("/battles", openapi_extra=takes(RootModel[list[PostedBattle]]))
async def post_battles(request: Request, state: State, caller: Developer) -> Counted:
    """Stores all of the battles or none, before it answers. Admins only; up to 16 MB."""
    require_admin(caller)
    body = await read_bytes(request, MAX_BYTES)
    if len(body) <= _SMALL_BYTES:
        votes, ignored = _votes(body)
        added = await state.record_post(votes)
    else:
        votes, ignored = await to_thread.run_sync(_votes, body, limiter=state.import_threads)
        added = await to_thread.run_sync(
            post_votes, state.installation, votes, caller.developer_uid, limiter=state.import_threads
        )
    return Counted(added=added, repeated_ids=len(votes) - added, ignored_fields=ignored)


@router.get("/battles", responses=gives(Votes))
def list_battles(
    state: State,
    chosen: Choosing,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many of the newest to skip.")] = 0,
) -> dict[str, Any]:
    """The newest votes, void ones too. Admins only."""
    with state.registry.read() as registry:
        newest = registry.votes.newest(chosen, limit, offset)
        return {"total": registry.votes.count(chosen), "battles": list(map(vote_row, newest))}


@router.get("/battles/summary", responses=gives(VoteSummary))
def summarize_battles(state: State, chosen: Choosing) -> dict[str, list[dict[str, Any]]]:
    """The sources, the busiest voters and the imports. Admins only."""
    with state.registry.read() as registry:
        return vote_summary(registry, chosen)


@router.post("/battles/void", openapi_extra=takes(Voiding))
async def void_battles(request: Request, state: State, caller: Developer) -> VoidSummary:
    """Takes votes out of the ratings or puts them back, as `guanaco battles void` does. Admins only."""
    require_admin(caller)
    asked = await read_body(request, Voiding)
    chosen = asked.chosen
    work = partial(void_votes, state.installation, chosen, caller.developer_uid, undo=asked.undo, erase=asked.erase)
    return await to_thread.run_sync(work, limiter=state.import_threads)


@router.get("/battles/export", responses={200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}})
def export_battles(
    state: State, chosen: Choosing, form: Annotated[Format, Query(alias="format")] = "csv", judged: bool = False
) -> StreamingResponse:
    """The votes that count, or the battle judge's battles, as `guanaco battles export` gives them. Admins only."""
    lines = export_lines(*counted_rows(state.installation, chosen, judged=judged), form, Counter())
    pieces: Iterator[str] = iter(lambda: "".join(islice(lines, _LINES_AT_ONCE)), "")
    return StreamingResponse(pieces, media_type=_MEDIA_TYPES[form])


def _votes(body: bytes) -> tuple[list[Vote], list[str]]:
    """And the fields that were not used."""
    if not isinstance(given := parse_json(body, bulk=True), list):
        raise RefusedError('The body should be a list, like [{"model_a": "…", "model_b": "…", "winner": "model_a"}].')
    votes, unused = [], set[str]()
    for number, item in enumerate(given, 1):
        try:
            votes.append(_vote(validated(item, PostedBattle, "It"), unused))
        except RefusedError as refusal:
            raise RefusedError(f"Battle {number}: {refusal} Nothing was stored.") from None
    unknown = ignored_fields((name for item in given for name in item), PostedBattle.model_fields)
    return votes, sorted({*unused, *unknown})


def _vote(one: PostedBattle, unused: set[str]) -> Vote:
    given = {name: value for name, value in vars(one).items() if value is not None}
    voter_field = "voter" if "voter" in given else "user_id"
    messages_field = "messages" if "messages" in given else "prompt"
    ids = {name: str(given[name]) for name in (voter_field, "conversation_id") if type(given.get(name)) in (str, int)}
    text = vote_text(given.get(messages_field), one.reply_a, one.reply_b)
    parts = json.loads(text) if text else {}
    kept = {messages_field if part == "messages" else part for part in TEXT if parts.get(part) is not None}
    unused.update(given.keys() - {"model_a", "model_b", "winner", "battle_id", "timestamp", *ids, *kept})
    named = (one.battle_id, one.timestamp, ids.get(voter_field), ids.get("conversation_id"))
    battle_id, timestamp, voter, conversation_id = (value or "" for value in named)
    return parse_vote(one.model_a, one.model_b, one.winner, battle_id, timestamp, voter, conversation_id, text)
