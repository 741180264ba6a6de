"""Sorts and filters the leaderboard in memory. Each request reads only what has changed since the last."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.viewer import Listed, Viewer
from guanaco_assets.registry.leaderboard import Fit, Standing
from guanaco_assets.registry.ranking import OUTSIDE, Basis, Entrant
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.status import RETIRED, Status

_ANY_RETIRED = "retired"  # In a selection, in place of two statuses.
_FIELDS_KEPT = 20


class Order(StrEnum):
    RATING = "rating"
    NAME = "name"
    BATTLES = "battles"
    WON = "won"
    THROUGHPUT = "throughput"
    FRIENDLY = "friendly"


@dataclass(frozen=True)
class Selection:
    """Unless `reverse`, names run from A and numbers from the highest."""

    words: str = ""
    status: str = ""
    order: Order = Order.RATING
    reverse: bool = False


class Place(NamedTuple):
    """A deployed model that has no battles yet has only a name and a status."""

    name: str
    status: str
    rank: int | None = None
    rating: float | None = None
    low: float | None = None
    high: float | None = None
    battles: int | None = None
    wins: float | None = None
    rank_best: int | None = None
    rank_worst: int | None = None


_FIGURES = attrgetter(*Place._fields[3:])  # Of a standing.


class Overview(NamedTuple):
    """Of a whole leaderboard, whatever part of it is shown."""

    counts: Mapping[str, int]  # By status.
    ratings: tuple[float, float]  # The lowest and the highest of the ranked models.
    intervals: tuple[float, float]  # The lowest and the highest end.


def overview_of(places: Sequence[Place]) -> Overview:
    ranked = [one for one in places if one.rank] or [Place("", "")]
    ratings = [one.rating or 0 for one in ranked]
    ends = min(one.low or 0 for one in ranked), max(one.high or 0 for one in ranked)
    return Overview(Counter(one.status for one in places), (min(ratings), max(ratings)), ends)


class _Field(NamedTuple):
    """The leaderboard as some viewers see it. Its places keep their models' own ids."""

    places: list[Place]
    overview: Overview
    orders: dict[tuple[Order, bool, Basis], list[Place]]


class Ranking:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._lock = threading.Lock()
        self._fit: Fit | None = None
        self._standings: list[Standing] = []
        self._places: list[Place] = []
        self._fields: dict[object, _Field] = {}  # By what is kept from their viewers.
        self._forget_submissions()

    def _forget_submissions(self) -> None:
        self._entrants: dict[str, Entrant] = {}
        self._last_change = self._replaced = 0
        self._figures: dict[tuple[Order, Basis], tuple[dict[str, float | None], int]] = {}

    def select(self, selection: Selection, basis: Basis, who: Submitter | None) -> tuple[list[Place], Overview, Viewer]:
        with self._lock:
            with self._installation.registry.read() as registry:
                self._catch_up(registry)
                figures = self._figures_for(registry, selection.order, basis)
                # Last, so that it knows of every model that was read.
                viewer = Viewer(registry, self._installation.settings, who)
            field = self._field_of(viewer)
            if (order := (selection.order, selection.reverse, basis)) not in field.orders:
                field.orders[order] = self._sorted(field.places, selection, figures, viewer)
            return self._filtered(field.orders[order], selection, viewer), field.overview, viewer

    def _field_of(self, viewer: Viewer) -> _Field:
        if (key := (viewer.hidden, frozenset(viewer.renamed))) not in self._fields:
            places = [one for one in self._places if one.name not in viewer.hidden]
            for number, one in enumerate(places) if viewer.hidden_ranked else ():
                rank, best, worst = viewer.ranks(one.rank, one.rank_best, one.rank_worst)
                places[number] = one._replace(rank=rank, rank_best=best, rank_worst=worst)
            places.sort(key=lambda place: viewer.id_of(place.name))
            if len(self._fields) >= _FIELDS_KEPT:
                self._fields = {}
            self._fields[key] = _Field(places, overview_of(places), {})
        return self._fields[key]

    def _catch_up(self, registry: Transaction) -> None:
        changed = self._read_entrants(registry)
        if (fit := registry.leaderboard.fit()) != self._fit:
            self._fit, self._standings, changed = fit, registry.leaderboard.standings(), True
        if not changed:
            return
        statuses = {name: one.status for name, one in self._entrants.items()}
        rated = [
            Place(one.name, statuses.pop(one.name, OUTSIDE), rank if one.connected else None, *_FIGURES(one))
            for rank, one in enumerate(self._standings, 1)
        ]
        unrated = [Place(name, status) for name, status in statuses.items() if status == Status.DEPLOYED]
        self._places, self._fields = rated + unrated, {}

    def _read_entrants(self, registry: Transaction) -> bool:
        """Whether any has changed."""
        news, last_change = registry.ranking.entrants(self._last_change)
        replaced = any(self._entrants.get(one.id, one).created_at != one.created_at for one in news)
        self._entrants.update((one.id, one) for one in news)
        # A deletion leaves no change behind, and frees the numbers of its measurements for others.
        if deleted := replaced or len(self._entrants) != registry.ranking.submissions():
            self._forget_submissions()
            news, last_change = registry.ranking.entrants(0)
            self._entrants.update((one.id, one) for one in news)
        self._last_change = last_change
        return bool(news or deleted)

    def _figures_for(self, registry: Transaction, order: Order, basis: Basis) -> Mapping[str, float | None]:
        if order not in (Order.THROUGHPUT, Order.FRIENDLY):
            return {}
        if (replaced := registry.ranking.replaced()) != self._replaced:
            self._replaced, self._figures, self._fields = replaced, {}, {}
        figures, last = self._figures.get((order, basis), ({}, 0))
        ranking = registry.ranking
        news, last = ranking.throughputs(last, basis) if order is Order.THROUGHPUT else ranking.scores(last, basis)
        if news:
            figures.update(news)
            self._fields = {}
        self._figures[order, basis] = figures, last
        return figures

    def _filtered(self, places: list[Place], selection: Selection, viewer: Viewer) -> list[Place]:
        if selection.status:
            statuses = RETIRED if selection.status == _ANY_RETIRED else (selection.status,)
            places = [place for place in places if place.status in statuses]
        if words := selection.words.casefold().split():
            described = ((place, self._description(place.name, viewer)) for place in places)
            places = [place for place, text in described if all(word in text for word in words)]
        return places

    def _listed(self, name: str, viewer: Viewer) -> Listed:
        one = self._entrants.get(name)
        return viewer.listed(name, one.model_name, one.model_repo) if one else Listed(name, name, "")

    def _description(self, name: str, viewer: Viewer) -> str:
        one = self._entrants.get(name)
        return " ".join([*self._listed(name, viewer), one.developer_uid if one else ""]).casefold()

    def _sorted(
        self, places: list[Place], selection: Selection, figures: Mapping[str, float | None], viewer: Viewer
    ) -> list[Place]:
        """Those with no figure come last in either direction, and equals stay in the order of their ids."""
        if selection.order is Order.NAME:
            return sorted(
                places, key=lambda one: self._listed(one.name, viewer).name.casefold(), reverse=selection.reverse
            )
        sign = 1 if selection.reverse else -1

        def key(place: Place) -> tuple[bool, bool, float]:
            match selection.order:
                case Order.RATING:  # A rating with no link to the rest cannot be compared with it.
                    return place.rating is None, place.rank is None, sign * (place.rating or 0)
                case Order.BATTLES:
                    figure: float | None = place.battles
                case Order.WON:
                    figure = (place.wins or 0) / place.battles if place.battles else None
                case _:
                    figure = figures.get(place.name)
            return figure is None, False, sign * (figure or 0)

        return sorted(places, key=key)
