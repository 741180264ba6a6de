"""Builds a submission's record: its settings, status, results and rating, as `guanaco show --json` prints them."""

from collections.abc import Sequence

from guanaco_assets.lifecycle.competition.standing import standings_of
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.lifecycle.record_fields import Record, identity_fields, result_fields
from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.registry.leases import Lease
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission


def read_record(installation: Installation, submission_id: str) -> Record:
    with installation.registry.read() as registry:
        return records(installation, registry, [registry.submissions.get(submission_id)])[0]


def records(installation: Installation, registry: Transaction, submissions: Sequence[Submission]) -> list[Record]:
    leases = registry.leases.unreleased()
    standings = standings_of(registry, installation.settings, submissions)
    return [
        {
            **identity_fields(submission),
            **_state(installation, registry, submission, leases),
            **result_fields(registry.measurements.of(submission.id), installation.settings),
            **standings[submission.id],
        }
        for submission in submissions
    ]


def _state(
    installation: Installation, registry: Transaction, submission: Submission, leases: Sequence[Lease]
) -> Record:
    endpoint = endpoint_of(leases, submission.id)
    return {
        "status": submission.status.value,
        # A page must not wait for a cluster's API. There, the reaper is the first to notice a dead endpoint.
        "stage": stage_of(installation, registry, submission, leases, probe=not installation.settings.on_cluster),
        "generation": submission.generation,
        "failure_reason": submission.failure_reason,
        "teardown_error": submission.teardown_error,
        "endpoint_url": endpoint.url if endpoint and endpoint.holder_id is None else None,
        "weights": registry.weights.of(submission.id) or None,
        "history": [
            {
                "timestamp": timestamp(change.at),
                "status": change.status.value,
                "generation": change.generation,
                "actor": change.actor,
                "reason": change.reason,
            }
            for change in registry.submissions.history(submission.id)
        ],
    }
