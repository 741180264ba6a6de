"""Each decision to retire a model, with its evidence. Those of a dry run are kept too."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from guanaco_assets.registry.competitors import Stint
from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import retirements


@dataclass(frozen=True)
class Decision:
    submission_id: str
    stint: int
    reason: str
    explanation: str
    evidence: dict[str, Any]
    dry_run: bool
    at: float


class Retirements(Queries):
    def add(self, decision: Decision) -> None:
        self._insert(retirements, **vars(decision))

    def withdraw(self, decision: Decision) -> None:
        same = (retirements.c.submission_id == decision.submission_id) & (retirements.c.stint == decision.stint)
        self._update(retirements, same, retirements.c.withdrawn_at.is_(None), withdrawn_at=self._now)

    def during(self, stints: Mapping[str, Stint]) -> dict[str, list[Decision]]:
        """Oldest first. A submission that has none in that stint is left out."""
        query = sa.select(*(retirements.c[field.name] for field in fields(Decision)))
        query = query.where(retirements.c.submission_id.in_(KEYS), retirements.c.withdrawn_at.is_(None))
        query = query.order_by(retirements.c.id)
        found = defaultdict(list)
        for row in look_up(self._connection, query, stints):
            if row.stint == stints[row.submission_id].generation:
                found[row.submission_id].append(Decision(*row))
        return dict(found)
