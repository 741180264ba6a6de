"""Each alias's state, traffic and errors, as this server sees them. Anyone may read them, so they name no model."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.aliases.routing import Outcome, Serving, Split, Trouble, find_formers, find_split
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.aliases import Action
from guanaco_assets.web.state import ServerState

_STATES = ("up", "degraded", "on_former", "down", "starting")


class AliasNow(NamedTuple):
    split: Split
    formers: Serving
    follows: bool
    has_fallen_back: bool


def read_aliases(installation: Installation) -> list[AliasNow]:
    """Empty while the registry cannot be read."""
    with suppress(TransientError):
        with installation.registry.read() as registry:
            aliases = registry.aliases.in_use()
            actions = {change.id: change.action for one in aliases for change in registry.aliases.history(one.name)}
        return [
            AliasNow(
                split,
                find_formers(installation, one.name),
                follows=bool(one.follows),
                has_fallen_back=actions.get(one.move_id or 0) == Action.FALL_BACK,
            )
            for one in aliases
            if (split := find_split(installation, one.name))
        ]
    return []


class AliasMetrics(Collector):
    def __init__(self, state: ServerState, aliases: list[AliasNow]) -> None:
        self._chats, self._router, self._aliases = state.chats, state.aliases, aliases

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"guanaco_alias_{name}", meaning, labels=["alias", *labels])

        states = gauge("state", "1 for the state that the alias is in.", "state")
        members = gauge("members", "Members, and the former ones that could stand in.", "kind")
        follows = gauge("follows", "1 if it follows the votes or the judge.")
        fallen = gauge("fallen_back", "1 if its latest move was a fallback.")
        for one in self._aliases:
            name, shares, serving = one.split
            working, formers = self._working(serving), self._working(one.formers)
            for state in _STATES:
                states.add_metric([name, state], state == _state(len(shares), working, formers))
            for kind, count in {"working": working, "not_working": len(shares) - working, "former": formers}.items():
                members.add_metric([name, kind], count)
            follows.add_metric([name], one.follows)
            fallen.add_metric([name], one.has_fallen_back)
        yield from (states, members, follows, fallen)
        yield from self._counters()

    def _counters(self) -> Iterator[Metric]:
        chats = CounterMetricFamily("guanaco_alias_chats", "Chats, by how they ended.", labels=["alias", "outcome"])
        errors = CounterMetricFamily("guanaco_alias_errors", "Faults of the models asked.", labels=["alias", "kind"])
        for name in sorted({one.split.alias for one in self._aliases} | {name for name, _ in self._router.outcomes}):
            for outcome in Outcome:
                chats.add_metric([name, outcome], self._router.outcomes[name, outcome])
            for trouble in Trouble:
                errors.add_metric([name, trouble], self._router.troubles[name, trouble])
        yield from (chats, errors)

    def _working(self, names: Iterable[str]) -> int:
        return sum(self._chats.pulse(name).is_working for name in names)


def _state(members: int, working: int, formers: int) -> str:
    if not members:
        return "starting"
    if working:
        return "up" if working == members else "degraded"
    return "on_former" if formers else "down"
