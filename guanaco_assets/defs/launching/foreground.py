"""A model's lifecycle, as a command carries it out in its own process."""

import time
from contextlib import suppress
from typing import NamedTuple

import dagster as dg

from guanaco_assets.defs import jobs
from guanaco_assets.defs.launching.rivals import Rivals
from guanaco_assets.defs.launching.run_plan import RunPlan
from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import FOREGROUND_TAG, PRIORITY_TAG
from guanaco_assets.errors import GuanacoError, SkippedError
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.failures import fail_submission
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.leases.teardown import tear_down
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.evaluations import JUDGED, REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.status import Status

_RIVAL_TEARDOWN_SECONDS = 30


class Ending(NamedTuple):
    not_made: list[str]  # The assets that it stopped short of.
    unavailable: list[str]  # The gate's rivals whose replies could not be made current.


class Foreground(RunsHere):
    def run_lifecycle(self, step: Step, plan: RunPlan, *, keep: bool) -> Ending:
        """Deploys, evaluates and tears down the submission that `step` holds."""
        submission_id, tags = step.submission.id, {FOREGROUND_TAG: step.lease.id}
        failure = self.execute(jobs.deploy.name, submission_id, tags)
        ending = self._evaluate(step, plan, {**tags, PRIORITY_TAG: str(Priority.FIRST_EVALUATION.value)})
        with step.write() as registry:
            submission = registry.submissions.get(submission_id)
            if submission.status is Status.PENDING and not keep:
                # Nobody would take it up: its place was taken, or its endpoint died and awaits a restart.
                lost = "it lost its live place or its endpoint before `guanaco run` had finished"
                fail_submission(registry, submission, self.actor, str(failure or lost))
        if not keep and submission.status is Status.DEPLOYED:
            self.tear_down(submission_id, "`guanaco run` finished")
        return ending

    def _evaluate(self, step: Step, plan: RunPlan, tags: dict[str, str]) -> Ending:
        """A run for each asset, so that the gate is asked in between, and one's failure costs no other its turn."""
        model, gate = step.submission.id, plan.gate
        due, rivals = [one.asset for one in plan.steps], Rivals(self, step, gate, [one.asset for one in plan.steps])
        has_replies = True
        for one in plan.steps:
            is_deployed = step.attempt.submission(model).status is Status.DEPLOYED
            if not is_deployed or gate.standing(self.installation, model, due, rivals.unavailable).has_failed:
                break
            if has_replies or not one.reads_replies:
                if one.asset == JUDGED:
                    rivals.prepare_battles(tags)
                failure = self.execute(one.job, model, tags, selection=[dg.AssetKey(one.asset)])
                has_replies = has_replies and not (failure and one.asset == REPLIES)
                if not failure and one.asset in gate.compared:
                    rivals.measure_baseline(one)
            due.remove(one.asset)
        return Ending(due, rivals.unavailable)

    def tear_down(self, submission_id: str, reason: str, *, force: bool = False) -> None:
        ops = {"remove_endpoint": {"config": {"reason": reason, "force": force}}}
        if failure := self.execute(jobs.teardown.name, submission_id, {}, ops):
            raise GuanacoError(f"The teardown of {submission_id} failed: {failure}")
        # The job skips if another run is already tearing it down.
        deadline = time.monotonic() + _RIVAL_TEARDOWN_SECONDS
        while self.is_at_work(submission_id, Purpose.TEARDOWN) and time.monotonic() < deadline:
            time.sleep(0.2)

    def abandon(self, step: Step) -> None:
        """Leaves no process behind, wherever an interrupt or a fault cut the runs short."""
        serving = self.installation.serving
        try:
            self.cancel()
            with suppress(SkippedError):
                tear_down(Attempt(step.holder), step.submission.id, "`guanaco run` was interrupted")
        except RegistryUnavailableError:
            for name in serving.names():
                if name.rpartition("-")[0] == f"{step.submission.service_name}-{Purpose.LIVE}":
                    serving.remove(name)
            raise
