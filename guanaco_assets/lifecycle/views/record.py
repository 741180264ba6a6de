"""Builds a submission's whole record. `viewer.py` says who may see what of it."""

from collections.abc import Sequence
from functools import cache

from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.competition.gate import why_kept_out
from guanaco_assets.lifecycle.competition.judged_rates import judged_win_rates
from guanaco_assets.lifecycle.competition.leaderboard import rated_now
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.measured import measured
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.lifecycle.setups import current_setup, settings_for
from guanaco_assets.registry.evaluations import JUDGED
from guanaco_assets.registry.logs import LogEntry
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.record import Change, LogLine, Record, Retired


def read_record(installation: Installation, submission_id: str) -> Record:
    with installation.registry.read() as registry:
        return records(installation, registry, [registry.submissions.get(submission_id)])[0]


def records(
    installation: Installation, registry: Transaction, submissions: Sequence[Submission], *, ranked: bool = False
) -> list[Record]:
    """Those that are `ranked` among all the others are always on the installation's own conversations."""
    settings, ids = installation.settings, [one.id for one in submissions]
    shown = cache(lambda kind: settings if ranked else settings_for(registry, settings, submissions, kind))
    leases, aliases = registry.leases.unreleased(), registry.aliases.by_member()
    rated, judged = rated_now(registry, ids), judged_win_rates(registry, shown(JUDGED), ids)
    setup_of = cache(lambda kind: current_setup(registry, shown(kind), kind))
    decisions = registry.retirements.during(registry.competitors.stints(ids))

    def record_of(one: Submission) -> Record:
        endpoint, decision = endpoint_of(leases, one.id), decisions[one.id][-1] if one.id in decisions else None
        return Record(
            **vars(measured(registry, settings, one, judged[one.id], setup_of)),
            **vars(rated[one.id]),
            status=one.status,
            # A page must not wait for a cluster's API. There, the reaper is the first to notice a dead endpoint.
            stage=stage_of(installation, registry, one, leases, probe=settings.backend.answers_at_once),
            failure_reason=one.failure_reason,
            teardown_error=one.teardown_error,
            endpoint_url=endpoint.url if endpoint and endpoint.holder_id is None else None,
            history=[Change(**vars(it), timestamp=timestamp(it.at)) for it in registry.submissions.history(one.id)],
            aliases=aliases.get(one.id, []),
            kept_out_of_arena=why_kept_out(registry, settings, one),
            retirement=Retired(**vars(decision), timestamp=timestamp(decision.at)) if decision else None,
        )

    return list(map(record_of, submissions))


def log_line(entry: LogEntry) -> LogLine:
    return LogLine(timestamp=timestamp(entry.at), level=entry.level, entry=entry.entry)
