"""The leaderboard as it was last fitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import leaderboard, standings


@dataclass(frozen=True)
class Fit:
    """What the standings were made from. The defaults stand for the time before the first fit."""

    battles: int = 0
    anchor_model: str | None = None
    anchor_rating: float | None = None
    published: bool = False  # The `leaderboard` asset shows it.
    at: float = 0
    corrections: int = 0
    voter_cap: int | None = None


class Standing(NamedTuple):
    name: str
    rating: float
    low: float
    high: float
    battles: int
    wins: float
    connected: bool
    # Kept with the rating, so that a retirement rests on one view of the battles. Each voter is held to the cap.
    stint: int
    stint_wins: int
    stint_losses: int
    stint_ties: int
    capped_rating: float | None = None
    rank_best: int | None = None
    rank_worst: int | None = None


class Leaderboard(Queries):
    def fit(self) -> Fit:
        row = self._connection.execute(leaderboard.select()).first()
        return Fit(*row) if row else Fit()

    def store(self, fit: Fit, rows: Sequence[Standing]) -> None:
        """A slow fit never replaces a later one."""
        stored = self.fit()
        if (fit.corrections, fit.battles) < (stored.corrections, stored.battles):
            return
        self._delete(leaderboard)
        self._insert(leaderboard, **vars(fit) | {"at": self._now})
        self._delete(standings)
        if rows:
            self._connection.execute(standings.insert(), [row._asdict() for row in rows])

    def mark_published(self, seen: Fit) -> None:
        same = (leaderboard.c.battles == seen.battles) & (leaderboard.c.corrections == seen.corrections)
        self._update(leaderboard, same, published=True)

    def note_change_of(self, name: str) -> None:
        """The `leaderboard` asset shows each rated model's status and pin, so it is now out of date."""
        self._update(leaderboard, sa.exists().where(standings.c.name == name), published=False)

    def standings(self) -> list[Standing]:
        """Best first. Ratings with no link to the main group cannot be compared with it, and come last."""
        query = standings.select().order_by(standings.c.connected.desc(), standings.c.rating.desc(), standings.c.name)
        return [Standing(*row) for row in self._connection.execute(query)]

    def of(self, names: Iterable[str]) -> dict[str, Standing]:
        query = standings.select().where(standings.c.name.in_(KEYS))
        return {row.name: Standing(*row) for row in look_up(self._connection, query, names)}
