"""A model's lifecycle, as a command carries it out in its own process."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import dagster as dg

from guanaco_assets.defs import jobs
from guanaco_assets.defs.launching.comparing import prepare_battles
from guanaco_assets.defs.launching.loading import own_evaluations
from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import BUILT_IN, FOREGROUND_TAG, PRIORITY_TAG
from guanaco_assets.errors import GuanacoError, SkippedError
from guanaco_assets.lifecycle.evaluations import judged_battles, own
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.failures import fail_submission
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.leases.teardown import tear_down
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.status import Status

_RIVAL_TEARDOWN_SECONDS = 30


class Foreground(RunsHere):
    def run_lifecycle(self, step: Step, *, keep: bool, opponents: Sequence[str] = ()) -> list[str]:
        """Deploys, evaluates and tears down the submission that `step` holds. It meets `opponents`, and the usual.

        Returns those of them whose replies could not be made current.
        """
        submission_id, wanting = step.submission.id, []
        tags = {FOREGROUND_TAG: step.lease.id}
        failure = self.execute(jobs.deploy.name, submission_id, tags)
        tags[PRIORITY_TAG] = str(Priority.FIRST_EVALUATION.value)

        def evaluate(job: str, selection: list[dg.AssetKey] | None) -> dg.Failure | None:
            deployed = step.attempt.submission(submission_id).status is Status.DEPLOYED
            return self.execute(job, submission_id, tags, selection=selection) if deployed else None

        for job, selection in self._evaluations():
            if job == judged_battles.JOB and step.attempt.submission(submission_id).status is Status.DEPLOYED:
                wanting = prepare_battles(self, step, opponents, tags)
            if evaluate(job, selection):
                for key in self._not_reached(job, submission_id):
                    evaluate(job, [key])
        with step.write() as registry:
            submission = registry.submissions.get(submission_id)
            if submission.status is Status.PENDING and not keep:
                # Nobody would take it up: its place was taken, or its endpoint died and awaits a restart.
                lost = "it lost its live place or its endpoint before `guanaco run` had finished"
                fail_submission(registry, submission, self.actor, str(failure or lost))
        if not keep and submission.status is Status.DEPLOYED:
            self.tear_down(submission_id, "`guanaco run` finished")
        return wanting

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

    def _evaluations(self) -> Iterator[tuple[str, list[dg.AssetKey] | None]]:
        wanted = [one for one in BUILT_IN if not one.why_not(self.installation.settings)]
        yield from ((job, None) for job in dict.fromkeys(one.job for one in wanted if one.job))
        # A run for each, since a run in this process stops at its first failure.
        yield from ((own.JOB, [dg.AssetKey(name)]) for name in own_evaluations(self.definitions))

    def _not_reached(self, job: str, submission_id: str) -> list[dg.AssetKey]:
        """The built-in evaluations that a failed run stopped short of, though the replies that they read are there."""
        with self.installation.registry.read() as registry:
            tried = {one.kind for one in registry.measurements.of(submission_id)}
            sampled = registry.measurements.latest(submission_id, REPLIES, {})
        return [dg.AssetKey(one.name) for one in BUILT_IN if sampled and one.job == job and one.kind not in tried]
