"""Stores a submission that passed intake."""

from guanaco_assets.errors import QuotaError, RefusedError
from guanaco_assets.lifecycle.leases.capacity import live_claims
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.stages.intake import Intake
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.settings import Settings
from guanaco_assets.submission.spec import SubmissionRequest, parse_spec
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.values import ModelFacts

_TWINS_SOUGHT = 20


def submit(registry: Transaction, intake: Intake, submitter: Submitter, *, evaluate_only: bool) -> Submission:
    submission = registry.submissions.add(
        intake.spec,
        intake.facts.model_dump(mode="json"),
        submitter,
        folder=intake.ref.folder,
        evaluate_only=evaluate_only,
    )
    for warning in intake.warnings:
        registry.logs.add(submission.id, warning, "WARNING")
    return submission


def owner_of_copy(original: Submission, maker: Submitter) -> Submitter:
    """A copy belongs to the developer of its original, whoever makes it."""
    if original.developer_uid == maker.developer_uid:
        return maker
    return Submitter(original.developer_uid, original.by_admin)


def note_copy(registry: Transaction, copy: Submission, original: Submission, maker: Submitter) -> None:
    registry.logs.add(copy.id, f"{maker.developer_uid} made it from {original.id}.")


def twin_of(
    registry: Transaction, intake: Intake, submitter: Submitter, evaluate_only: bool, since: float
) -> Submission | None:
    """The same submission, made since that time and not ended, as the first half of a double click leaves it."""
    wanted = (intake.spec.model_dump(), intake.facts.commit, evaluate_only)
    for one in registry.submissions.newest(_TWINS_SOUGHT, [Status.PENDING, Status.DEPLOYED], submitter.developer_uid):
        if one.created_at >= since and (one.spec.model_dump(), one.facts.get("commit"), one.evaluate_only) == wanted:
            return one
    return None


def require_room_in_queue(registry: Transaction, settings: Settings, submitter: Submitter, more: int = 1) -> None:
    if submitter.is_admin:
        return
    pending = registry.submissions.counts(submitter.developer_uid)[Status.PENDING]
    if pending + more > settings.max_pending:
        raise QuotaError(
            f"You have {pending} pending submissions, and the limit is {settings.max_pending}. "
            "Wait for one to deploy, or deactivate one."
        )


def submit_in_foreground(attempt: Attempt, intake: Intake, submitter: Submitter, *, keep: bool) -> Step:
    """Stores a submission for `guanaco run`, claimed from its first moment so that the sensors never take it up."""
    with attempt.installation.registry.write(under=attempt.holder.lease) as registry:
        _require_live_place(registry, attempt.installation.settings)
        submission = submit(registry, intake, submitter, evaluate_only=not keep)
        return attempt.claim_within(registry, submission, Purpose.FOREGROUND)


def request_again(submission: Submission, token: str | None, quantization: str | None = None) -> SubmissionRequest:
    """Rebuilds a submission's request. A branch in it is pinned anew, to where it points now."""
    if not submission.has_weights:
        raise RefusedError(f"{submission.id} is a hosted competitor. `guanaco register` adds one under another name.")
    changes = {"hf_token": token, "quantization": quantization or submission.spec.quantization}
    request, facts = parse_spec(submission.spec.model_dump() | changes), ModelFacts.model_validate(submission.facts)
    refs = {
        "model_repo": submission.source,
        "base_repo": facts.base.ref if facts.base else None,
        "reward_repo": facts.reward.ref if facts.reward else None,
    }
    places = {field: ref for field, ref in refs.items() if ref and ref.private_place}
    return request.model_copy(update={"places": places, "earlier": submission.facts})


def _require_live_place(registry: Transaction, settings: Settings) -> None:
    holders = live_claims(registry.leases.unreleased()) | registry.aliases.being_restored()
    if len(holders) >= settings.max_live:
        raise RefusedError(
            f"No live place is free: {', '.join(sorted(holders))} hold{'s' * (len(holders) == 1)} them all. "
            "Free one with `guanaco teardown ID`, raise GUANACO_MAX_LIVE, or queue with `guanaco submit`."
        )
