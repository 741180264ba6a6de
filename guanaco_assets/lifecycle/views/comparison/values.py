"""All that is known of some models side by side, as `guanaco compare --json` prints it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from guanaco_assets.submission.record import HeadToHead, RankedByJudge, Rated, Record, WinRate

Quality = Literal["judged", "people"]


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
    models: list[OnFrontier]  # Cheapest first, and then those that have no cost.


class Comparison(BaseModel):
    """Pairs are in the order of the names, and each win rate is that of the pair's first.

    Beside an outside model it holds only what people's votes say.
    """

    rated: dict[str, Rated] = Field(exclude=True)  # Every model, by name.
    models: list[Record] = []
    judge: str | None = None
    judged: list[WinRate] = []
    unreadable_battles: int = 0
    judged_ratings: list[RankedByJudge] = []
    votes: list[HeadToHead]
    mean_characters: dict[str, float] = {}
    examples: list[Example] = []
    better: str | None = None
    conclusion: str = ""
    frontier: Frontier | None = None
