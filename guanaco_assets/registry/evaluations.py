"""Which evaluations every deployed model is to get, for processes that do not load the Dagster definitions."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.tables import evaluations, versions
from guanaco_assets.submission.setup import Setup

# A measurement's kind is its name in the registry. Kinds with this prefix give named numbers, which the record shows
# under `evaluations`. The others have fields of their own.
NUMBERS = "evaluations."
REPLIES = "sample_replies"
COHERENCE = "coherence"
CORRECTNESS = "correctness"
JUDGED = "judged_battles"
# Among a sample's conditions, which stay the same when it is filed again.
ASKED_AT, CHANGED_AT = "asked_at", "changed_at"
_ASSETS: dict[str, str] = {
    Purpose.STRESS: "stress_report",
    Purpose.PROFILE: "latency_table",
    Purpose.SCORE: "family_friendly_score",
}


def asset_of(kind: str) -> str:
    return _ASSETS.get(kind, kind.removeprefix(NUMBERS))


def is_measurement(purpose: str) -> bool:
    """Whether a step with this purpose ends in a measurement, whose kind is then the purpose."""
    return purpose in (*_ASSETS, REPLIES, COHERENCE, CORRECTNESS, JUDGED) or purpose.startswith(NUMBERS)


class Expected(NamedTuple):
    kind: str
    reads_replies: bool
    for_hosted: bool = False
    setup: Setup = MappingProxyType({})  # Under another, it is due again.


class Evaluations(Queries):
    def expected(self) -> list[Expected]:
        query = sa.select(*(evaluations.c[name] for name in Expected._fields)).order_by(evaluations.c.position)
        return [Expected(*row) for row in self._connection.execute(query)]

    def expected_of(self, submission: Submission) -> list[Expected]:
        return [one for one in self.expected() if one.for_hosted or submission.has_weights]

    def expect(self, wanted: Sequence[Expected]) -> None:
        self._delete(evaluations)
        rows = [
            {"position": position, **one._asdict(), "setup": dict(one.setup)} for position, one in enumerate(wanted)
        ]
        self._connection.execute(evaluations.insert(), rows)

    def version_of(self, name: str) -> str | None:
        return self._connection.execute(sa.select(versions.c.version).where(versions.c.name == name)).scalar()

    def note_version(self, name: str, version: str | None) -> None:
        if version:
            self._replace(versions, name=name, version=version)
