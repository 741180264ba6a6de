"""Runs jobs in a command's own process. They need no daemon, and show in Dagster's UI like any other."""

import time
import uuid
from collections.abc import Callable, Sequence

import dagster as dg

from guanaco_assets.defs.build import build_definitions
from guanaco_assets.defs.faults import RaceLostError
from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.defs.names import ACTOR_TAG, PARTITIONS
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import being_worked_on
from guanaco_assets.lifecycle.reaper import reap, reap_now
from guanaco_assets.registry.leases import Purpose

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}  # The submission's own log is shown instead.
_INTERRUPTED = "cancelled by an interrupt"
_POLL_SECONDS = 1


class RunsHere:
    def __init__(self, installation: Installation, actor: str, definitions: dg.Definitions | None = None) -> None:
        self.definitions = definitions or build_definitions()
        self.installation = installation
        self.actor = actor
        self._instance = open_instance(installation.settings)
        self._run_ids: list[str] = []

    def reap(self) -> list[str]:
        runs = OwnRuns(self._instance)
        return reap_now(self.installation, runs.cancelled(self.installation)) + runs.fail_lost(self.installation)

    def in_turn(
        self,
        job: str,
        submission_id: str,
        tags: dict[str, str],
        rivals: Sequence[str],
        selection: Callable[[], list[dg.AssetKey] | None] = lambda: None,
        is_done: Callable[[], bool] = lambda: False,
    ) -> str | None:
        """Executes once no other run holds a step in `rivals`, which this run would only skip."""
        while not is_done():
            if self.is_at_work(submission_id, *rivals, Purpose.FOREGROUND, Purpose.TEARDOWN):
                time.sleep(_POLL_SECONDS)
                self.reap()
            elif not isinstance(failure := self.execute(job, submission_id, tags, None, selection()), RaceLostError):
                return failure.description if failure else None
        return None

    def execute(
        self,
        job: str,
        submission_id: str | None,
        tags: dict[str, str],
        ops: object = None,
        selection: list[dg.AssetKey] | None = None,
    ) -> dg.Failure | None:
        """Returns why the run failed, if it did."""
        if submission_id:
            self._instance.add_dynamic_partitions(PARTITIONS, [submission_id])
        self._run_ids.append(str(uuid.uuid4()))
        definition = self.definitions.resolve_job_def(job)
        try:
            definition.execute_in_process(
                run_config={"loggers": _QUIET if "console" in definition.loggers else {}, "ops": ops or {}},
                asset_selection=selection,
                instance=self._instance,
                partition_key=submission_id,
                run_id=self._run_ids[-1],
                tags={ACTOR_TAG: self.actor, **tags},
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.Failure as failure:
            return failure
        except dg.DagsterResourceFunctionError as error:
            raise error.user_exception from None
        except Exception:
            if not (submission_id and (reason := OwnRuns(self._instance).failed_check(self._run_ids[-1]))):
                raise
            with self.installation.registry.write() as registry:
                return dg.Failure(registry.logs.add(submission_id, f"The job {job} was stopped: {reason}", "ERROR"))
        return None

    def is_at_work(self, submission_id: str, *purposes: str) -> bool:
        with self.installation.registry.read() as registry:
            return submission_id in being_worked_on(registry.leases.unreleased(), *purposes)

    def cancel(self) -> None:
        """After an interrupt: frees what the runs hold, and ends them in Dagster."""
        reap(self.installation, trust_expiry=False, cancelled_runs=dict.fromkeys(self._run_ids, _INTERRUPTED))
        for run_id in self._run_ids:
            if (run := self._instance.get_run_by_id(run_id)) and not run.is_finished:
                self._instance.report_run_canceled(run)
