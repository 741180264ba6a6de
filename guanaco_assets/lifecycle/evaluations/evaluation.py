"""What every evaluation has in common, built in or a team's own: how it is described, claimed and filed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from guanaco_assets.errors import SkippedError
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.lifecycle.stages.endpoints import require_not_failed, require_ours
from guanaco_assets.registry.evaluations import Expected, asset_of
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import Cases
from guanaco_assets.submission.setup import CONVERSATIONS, EXPECTED, REFERENCES, Setup
from guanaco_assets.submission.status import Status


class Outcome(NamedTuple):
    result: Mapping[str, Any]  # Stored as JSON.
    conditions: Mapping[str, Any]  # What it was measured on. `name` is the hardware's.
    setup: Setup
    cases: Cases | None = None


class Check(NamedTuple):
    """A verdict that stops no later asset. The evaluation's result gives it, as `passed` and `reason`."""

    name: str
    passes_when: str


@dataclass(frozen=True)
class Evaluation:
    """Something that is measured for each model. Each becomes a partitioned asset."""

    kind: str
    description: str
    measure: Callable[[Step], Outcome]
    job: str | None = None  # The job in which the sensors run it for each new model.
    reads_replies: bool = False
    # A `shared` endpoint is the live one, or else a temporary one that the evaluations of a run use in turn.
    endpoint: Literal["shared", "own"] | None = None
    code_version: str | None = "1"
    check: Check | None = None
    for_hosted: bool = False  # Hosted competitors get it too.
    why_not: Callable[[Settings], str | None] = lambda _: None  # What the operator has yet to set up for it.
    # What makes it due again, besides a change of its setup.
    due_by: Callable[[Transaction, Settings], Setup] = lambda *_: {}

    @property
    def name(self) -> str:
        return asset_of(self.kind)

    def expected(self, registry: Transaction, settings: Settings) -> Expected:
        setup = {**current_setup(registry, settings, self.kind), **self.due_by(registry, settings)}
        return Expected(self.kind, self.reads_replies, self.for_hosted, setup)


def evaluate(
    attempt: Attempt,
    evaluation: Evaluation,
    submission_id: str,
    endpoint_wanted_later: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Measures one model, and files the result in the registry."""
    keep_endpoint = False
    try:
        submission = attempt.submission(submission_id)
        if not evaluation.for_hosted:
            require_ours(submission)
        require_not_failed(submission)
        if submission.status is Status.PENDING and evaluation.endpoint != "own":
            raise SkippedError(f"{submission_id} has not passed its stress check yet.")
        step = attempt.claim(submission, evaluation.kind)
        outcome = evaluation.measure(step)
        file_outcome(step, evaluation.kind, outcome)
        step.finish()
        keep_endpoint = bool(attempt.holder.endpoints) and endpoint_wanted_later()
        return outcome
    finally:
        if not keep_endpoint:
            release_endpoint(attempt.holder)


def stored_fault(attempt: Attempt, evaluation: Evaluation, submission_id: str) -> str | None:
    """Why a model's latest result fails the evaluation's check. None if it passes."""
    with attempt.installation.registry.read() as registry:
        setup = current_setup(registry, attempt.installation.settings, evaluation.kind)
        made = registry.measurements.latest(submission_id, evaluation.kind, setup)
    return made.result["reason"] if made and made.result else f"It has no {evaluation.name} yet."


def file_outcome(step: Step, kind: str, outcome: Outcome) -> None:
    with step.write() as registry:
        hardware = outcome.conditions.get("name", step.settings.hardware)
        registry.measurements.add(
            step.submission, kind, hardware, outcome.conditions, outcome.result, outcome.setup, outcome.cases
        )
        # For a server that lacks the installation's file. One that only a command named is not that.
        if step.submission.conversations_file != str(step.settings.conversations_file):
            for part in (CONVERSATIONS, REFERENCES, EXPECTED):
                registry.evaluations.note_version(part, outcome.setup.get(part))


def saved_progress(step: Step, conditions: Mapping[str, Any]) -> Any:
    """What an earlier try at this evaluation saved under the same conditions and in the same deployment, or None."""
    with step.read() as registry:
        return registry.measurements.progress(step.submission.id, step.lease.purpose, _in_deployment(step, conditions))


def save_progress(step: Step, conditions: Mapping[str, Any], state: Any) -> None:
    with step.write() as registry:
        registry.measurements.save_progress(
            step.submission.id, step.lease.purpose, _in_deployment(step, conditions), state
        )


def _in_deployment(step: Step, conditions: Mapping[str, Any]) -> dict[str, Any]:
    return {**conditions, "generation": step.submission.generation}
