"""Keeps the leaderboard fresh for readers, without letting them take the server."""

import json
import threading
import time
from datetime import datetime
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread

from guanaco_assets.lifecycle.competition.leaderboard import is_behind, refit
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import ranking_basis
from guanaco_assets.lifecycle.views.quality_and_cost import Cost, Plot, leaderboard_plot, measured_costs
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.registry import Transaction

# A fit's time grows with the cube of the field. A larger one is left to the `new_battles` sensor.
_FITTED_ON_READING = 200
_TRACED_FITTED_ON_READING = 20_000  # Votes that name a voter are read one by one.
_CHEAP_RECORDS = 200
_KEPT_FOR_TIMES_ITS_COST = 10
_RECORDS_A_TRANSACTION = 500


class Entry(NamedTuple):
    submitted_at: float
    json_member: bytes


class Board:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._fitting = threading.Lock()
        self._listing = CapacityLimiter(1)  # Other readers wait their turn without holding a thread.
        self._entries: list[Entry] = []
        self._listed_at = self._kept_until = 0.0
        self._plotting = threading.Lock()
        self._costs: dict[str, Cost] = {}
        self._plot: Plot | None = None
        self._plotted: tuple[object, object] = (None, None)  # Of which measurements, and which fit.

    def catch_up(self) -> None:
        """Refits a small field that has new votes. Until a new fit is stored, readers get the last one."""
        with self._installation.registry.read() as registry:
            if not is_behind(registry, self._installation.settings) or not _is_quick_to_fit(registry):
                return
        if self._fitting.acquire(blocking=False):
            try:
                refit(self._installation)
            except RegistryUnavailableError:
                pass  # A full disk can still be read. /health tells of it.
            finally:
                self._fitting.release()

    def plot(self) -> Plot | None:
        """Ratings against cost. It is kept until either changes, and while it is made again others get the last."""
        settings = self._installation.settings
        if settings.price_of(settings.hardware) is not None and self._plotting.acquire(blocking=False):
            try:
                with self._installation.registry.read() as registry:
                    tables = registry.ranking.cost_version(), ranking_basis(registry, settings)
                    now = tables, registry.leaderboard.fit()
                    if now[0] != self._plotted[0]:
                        self._costs = measured_costs(registry, settings)
                    if now != self._plotted:
                        self._plot, self._plotted = leaderboard_plot(registry, settings, self._costs), now
            finally:
                self._plotting.release()
        return self._plot

    async def public_records(self, since: float, before: float) -> tuple[bytes, float]:
        """A JSON object of records by id, and when they were read. A list that was costly to make is kept a while."""
        return await to_thread.run_sync(self._public_records, since, before, limiter=self._listing)

    def _public_records(self, since: float, before: float) -> tuple[bytes, float]:
        if time.monotonic() >= self._kept_until:
            self.catch_up()
            started, self._listed_at = time.monotonic(), time.time()
            self._entries = self._read_entries()
            cost = time.monotonic() - started
            self._kept_until = started + cost * _KEPT_FOR_TIMES_ITS_COST * (len(self._entries) > _CHEAP_RECORDS)
        members = b",".join(entry.json_member for entry in self._entries if since <= entry.submitted_at < before)
        return b"{" + members + b"}", self._listed_at

    def _read_entries(self) -> list[Entry]:
        with self._installation.registry.read() as registry:
            ids = registry.submissions.ever_deployed_or_rated()
        entries = []
        for start in range(0, len(ids), _RECORDS_A_TRANSACTION):
            with self._installation.registry.read() as registry:
                some = registry.submissions.among(ids[start : start + _RECORDS_A_TRANSACTION])
                for record in records(self._installation, registry, some, ranked=True):
                    member = json.dumps({record.submission_id: record.public().model_dump(mode="json")})[1:-1]
                    entries.append(Entry(datetime.fromisoformat(record.timestamp).timestamp(), member.encode()))
        return sorted(entries)


def _is_quick_to_fit(registry: Transaction) -> bool:
    many_models = registry.battles.has_more_models_than(_FITTED_ON_READING)
    return not (many_models or registry.votes.has_more_traced_than(_TRACED_FITTED_ON_READING))
