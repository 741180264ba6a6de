"""All that is known of some models side by side, as `guanaco compare --json` prints it."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from guanaco_assets.lifecycle.views.paired import Paired
from guanaco_assets.lifecycle.views.verdict import Verdict
from guanaco_assets.registry.battles import Tally
from guanaco_assets.submission.record import HeadToHead, JudgedRate, RankedByJudge, Rated, Record

Quality = Literal["judged", "people", "correctness"]


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


class Example(BaseModel):
    model_a: str
    model_b: str
    messages: list[dict[str, Any]]
    reply_a: str
    reply_b: str
    winner: str | None


class OnFrontier(BaseModel):
    name: str
    rating: float | None
    rating_low: float | None
    rating_high: float | None
    cost_per_1000: float | None
    cost_low: float | None
    cost_high: float | None
    unbeaten: bool | None
    beaten_by: str | None
    surely_beaten: bool | None


class Frontier(BaseModel):
    quality: Quality | None
    target: str
    hardware: str
    price_per_hour: float | None
    models: list[OnFrontier]  # Cheapest first, then those that have no cost, and last those that are not coherent.
    of_one_shape: list[list[str]] = Field([], exclude=True)
    may_be_beaten_by: dict[str, str] = Field({}, exclude=True)  # A better model, whose cost may be no higher.


class Conversations(BaseModel):
    name: str
    count: int
    version: str


class Comparison(BaseModel):
    """Pairs are in the order of the models, and each win rate is that of the pair's first."""

    names: dict[str, str]  # Of every model, by id.
    rated: dict[str, Rated] = Field(exclude=True)
    models: list[Record]  # An outside model has none.
    conversations: Conversations | None
    judge: str | None
    judged: list[JudgedRate]
    judged_tallies: dict[tuple[str, str], Tally] = Field(exclude=True)
    unreadable_battles: int
    judged_ratings: list[RankedByJudge]
    votes: list[HeadToHead]
    paired: list[Paired]
    mean_characters: dict[str, float]
    examples: list[Example]
    verdicts: list[Verdict] = []
    better: str | None = None
    conclusion: str = ""
    frontier: Frontier | None = None
