"""The plain values that go into the arena's rules and come out of them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

UNDERPERFORMING = "auto deactivation removed underperforming models"
EVALUATION_COMPLETE = "evaluation complete"
MISSED_A_REQUIREMENT = "missed a requirement"
VOTER_CAP = 5  # The default for how many of one voter's votes on a model count towards retiring it.


class PairTotals(NamedTuple):
    """How the battles between two models ended."""

    a: str
    b: str
    wins_a: int
    wins_b: int
    ties: int


class TracedVote(NamedTuple):
    """A vote that names its voter or its conversation, and so is not independent of the others that do."""

    model_a: str
    model_b: str
    score_a: float
    voter: str | None
    conversation_id: str | None
    at: float = 0


class Meeting(NamedTuple):
    """One judged battle. Battles on one conversation are not independent."""

    model_a: str
    model_b: str
    conversation: str
    score_a: float
    length_a: int
    length_b: int


@dataclass(frozen=True)
class Rating:
    """A model's standing, with a 95% interval from `low` to `high`."""

    name: str
    rating: float
    low: float
    high: float
    battles: int
    wins: float  # A tie is half a win.
    connected: bool  # False when no chain of battles links it to the main group.
    # One more than the models that are surely better, and the last place but for those that are surely worse.
    rank_best: int | None = None
    rank_worst: int | None = None


class Lead(NamedTuple):
    """What the judge's battles say of a model against one opponent or several."""

    difference: float  # In points, at equal length.
    margin: float  # Half the width of its 95% interval.
    # Their battles with each other, where those on one conversation share one count.
    conversations: int = 0
    wins: float = 0
    losses: float = 0
    longer: float = 0  # The share of those battles in which its reply is the longer, less that in which it is shorter.


@dataclass(frozen=True, kw_only=True)
class JudgedRating(Rating):
    """A rating at equal length."""

    group: int  # The same for models that a chain of battles links.
    leads: dict[str, Lead]  # Over each opponent that it has met.
    overall: Lead  # Over its opponents together, in the battles that count towards retiring it.


@dataclass(frozen=True)
class JudgedGap:
    """How far the judge rates one model above another at equal length, in points, with a 95% interval.

    `length` is found when one of them surely wins their battles, but the difference in length could explain it.
    """

    difference: float
    low: float
    high: float
    finding: Literal["better", "worse", "close", "length"]


@dataclass(frozen=True)
class Anchor:
    """A model held at a set rating, so that the scale stays put as the field changes."""

    name: str
    rating: float


@dataclass(frozen=True)
class Contender:
    """A deployed model. `battles`, `wins` and `losses` count since its latest deployment; a tie is only a battle.

    Votes beyond the cap on a voter are in neither those nor `rating`. Before a judge, all its battles on one
    conversation share one count.
    """

    id: str
    battles: int
    wins: float
    losses: float
    total_battles: int
    rating: float | None
    pinned: bool
    measured: bool
    live_seconds: float


@dataclass(frozen=True)
class Policy:
    """When a deployed model is retired."""

    min_battles: int = 100
    error_rate: float = 0.05
    complete_battles: int = 5000
    complete_seconds: float = 86400
    keep_best: int = 2
    max_per_tick: int = 2
    judged: bool = False  # The battles are a judge's, not people's.


@dataclass(frozen=True)
class Retirement:
    """A decision to retire a model, and the numbers behind it."""

    id: str
    reason: str  # UNDERPERFORMING, EVALUATION_COMPLETE or MISSED_A_REQUIREMENT
    evidence: dict[str, float | int | None]
    explanation: str
