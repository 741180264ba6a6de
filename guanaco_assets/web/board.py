"""Keeps the leaderboard fresh for readers, without letting them take the server."""

import json
import threading
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread

from guanaco_assets.lifecycle.competition.leaderboard import is_behind, refit
from guanaco_assets.lifecycle.competition.publishing import publish_entrants
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import ranking_basis
from guanaco_assets.lifecycle.views.quality_and_cost import Cost, Plot, leaderboard_plot, measured_costs
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.viewer import Viewer
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.ids import ANONYMOUS_ID

# A fit's time grows with the cube of the field. A larger one is left to the `new_battles` sensor.
_FITTED_ON_READING = 200
_TRACED_FITTED_ON_READING = 20_000  # Votes that name a voter are read one by one.
_CHEAP_RECORDS = 200
_KEPT_FOR_TIMES_ITS_COST = 10
_RECORDS_A_TRANSACTION = 500
_PLOTS_KEPT = 50
_PUBLISHING_SECONDS = 0.1  # Behind a locked registry, only one reader waits longer.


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
        self._costs_of: object = None  # Which measurements.
        self._plots: dict[frozenset[str], tuple[object, Plot | None]] = {}  # By the rated models that are left out.
        self._publishing = threading.Lock()

    def catch_up(self) -> None:
        """Publishes newcomers, and refits a small field that has new votes. Meanwhile readers get the last fit."""
        if self._publishing.acquire(timeout=_PUBLISHING_SECONDS):
            try:
                with suppress(RegistryUnavailableError):
                    publish_entrants(self._installation)
            finally:
                self._publishing.release()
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

    def plot(self, viewer: Viewer) -> Plot | None:
        """Ratings against cost. It is kept until either changes, and while it is made again others get the last."""
        settings, hidden = self._installation.settings, viewer.hidden_ranked
        if settings.price_of(settings.hardware) is not None and self._plotting.acquire(blocking=False):
            try:
                with self._installation.registry.read() as registry:
                    tables = registry.ranking.cost_version(), ranking_basis(registry, settings)
                    now = tables, registry.leaderboard.fit()
                    if tables != self._costs_of:
                        self._costs, self._costs_of = measured_costs(registry, settings), tables
                    if now != self._plots.get(hidden, (None, None))[0]:
                        kept = self._plots if len(self._plots) < _PLOTS_KEPT else {}
                        self._plots = kept | {hidden: (now, leaderboard_plot(registry, settings, self._costs, hidden))}
            finally:
                self._plotting.release()
        return self._plots.get(hidden, (None, None))[1]

    async def public_records(self, caller: Submitter | None, since: float, before: float) -> tuple[bytes, float]:
        """A JSON object of records by id, and when they were read. A list that was costly to make is kept a while."""
        return await to_thread.run_sync(self._public_records, caller, since, before, limiter=self._listing)

    def _public_records(self, caller: Submitter | None, since: float, before: float) -> tuple[bytes, float]:
        if time.monotonic() >= self._kept_until:
            self.catch_up()
            started, self._listed_at = time.monotonic(), time.time()
            self._entries = self._read_entries()
            cost = time.monotonic() - started
            self._kept_until = started + cost * _KEPT_FOR_TIMES_ITS_COST * (len(self._entries) > _CHEAP_RECORDS)
        members = b",".join(entry.json_member for entry in self._entries if since <= entry.submitted_at < before)
        return b"{" + (self._with_own_ids(members, caller) if caller else members) + b"}", self._listed_at

    def _with_own_ids(self, listed: bytes, caller: Submitter) -> bytes:
        """One list is kept for everyone, and an owner looks their model up by the id that they were given."""
        with self._installation.registry.read() as registry:
            stranger, owner = (Viewer(registry, self._installation.settings, who).renamed for who in (None, caller))
        own = {public_id.encode(): name.encode() for name, public_id in stranger.items() if name not in owner}
        return ANONYMOUS_ID.sub(lambda found: own.get(found[0], found[0]), listed) if own else listed

    def _read_entries(self) -> list[Entry]:
        with self._installation.registry.read() as registry:
            ids = registry.submissions.public_with_weights()
        entries = []
        for start in range(0, len(ids), _RECORDS_A_TRANSACTION):
            with self._installation.registry.read() as registry:
                some = registry.submissions.among(ids[start : start + _RECORDS_A_TRANSACTION])
                viewer = Viewer(registry, self._installation.settings, None)
                for record in map(viewer.record, records(self._installation, registry, some, ranked=True)):
                    member = json.dumps({record.submission_id: record.model_dump(mode="json")})[1:-1]
                    entries.append(Entry(datetime.fromisoformat(record.timestamp).timestamp(), member.encode()))
        return sorted(entries)


def _is_quick_to_fit(registry: Transaction) -> bool:
    many_models = registry.battles.has_more_models_than(_FITTED_ON_READING)
    return not (many_models or registry.votes.has_more_traced_than(_TRACED_FITTED_ON_READING))
