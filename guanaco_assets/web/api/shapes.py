"""The shapes of the replies that routes build as plain dictionaries, for the OpenAPI document.

Nothing is passed through them. A test holds them to the real replies.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field

from guanaco_assets.submission.alias_requests import Evidence
from guanaco_assets.submission.status import Status


def gives(shape: Any, *other_media_types: str) -> dict[int | str, dict[str, Any]]:
    """A route's reply, as its `responses`."""
    return {200: {"model": shape, "content": {kind: {} for kind in other_media_types}}}


class Vote(BaseModel):
    id: str
    battle_id: str | None
    timestamp: str
    model_a: str
    model_b: str
    winner: Literal["model_a", "model_b", "tie"]
    voter: str | None
    conversation_id: str | None
    source: Literal["arena", "api", "import", "unknown"]
    import_id: int | None
    void: bool
    messages: list[dict[str, str]] | None
    reply_a: str | None
    reply_b: str | None


class Votes(BaseModel):
    total: int
    battles: list[Vote]


class VoteCount(BaseModel):
    votes: int
    void: int


class SourceCount(VoteCount):
    source: str


class VoterCount(VoteCount):
    voter: str
    first: str
    last: str


class ImportCount(SourceCount):
    import_id: int
    actor: str
    timestamp: str


class VoteSummary(BaseModel):
    sources: list[SourceCount]
    voters: list[VoterCount]
    imports: list[ImportCount]


class Member(BaseModel):
    in_arena: bool
    submission_id: str
    share: float
    status: Status
    stage: str | None


class Approval(BaseModel):
    submission_id: str
    thumbs_up: int
    thumbs_down: int
    users: int
    approval: float | None
    low: float | None
    high: float | None
    lead: float | None = Field(description="Over the member with the largest share.")
    lead_low: float | None
    lead_high: float | None


class Challenger(BaseModel):
    challenger: str
    wins: float
    losses: float
    ties: float
    battles: float
    p_value: float
    p_value_needed: float
    battles_needed: int


class AliasChange(BaseModel):
    timestamp: str
    action: Literal["set", "rollback", "promote", "fall_back", "remove", "follow", "unfollow"]
    state: Literal["done", "waiting", "cancelled", "dry_run"]
    members: dict[str, float]
    arena: bool
    actor: str
    reason: str
    failure: str | None
    evidence: dict[str, Any] | None
    feedback: list[Approval] | None


class Alias(BaseModel):
    name: str
    members: list[Member]
    moving_to: list[Member] | None
    feedback: list[Approval]
    follows: Evidence | None
    dry_run: bool
    arena: bool
    challengers: list[Challenger]
    warnings: list[str]
    history: list[AliasChange]


class ListedModel(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(BaseModel):
    object: Literal["list"]
    data: list[ListedModel]


class CompletionMessage(BaseModel):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class CompletionChoice(BaseModel):
    index: int
    message: CompletionMessage
    logprobs: dict[str, Any] | None = None
    finish_reason: str | None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[CompletionChoice] = Field(description="With `stream`, each event has a `delta` for its `message`.")
    usage: Usage


class TextChoice(BaseModel):
    index: int
    text: str
    logprobs: dict[str, Any] | None = None
    finish_reason: str | None


class TextCompletion(BaseModel):
    id: str
    object: Literal["text_completion"]
    created: int
    model: str
    choices: list[TextChoice]
    usage: Usage


class Healthy(BaseModel):
    healthy: bool
