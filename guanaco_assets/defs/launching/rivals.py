"""Gets the replies and results of the models that `guanaco run` holds a new one to. It cannot count on a daemon."""

from collections.abc import Collection, Iterable

from guanaco_assets.defs.launching.comparing import ensure_own_evaluations, ensure_replies
from guanaco_assets.defs.launching.run_plan import Planned
from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import OPPONENTS_TAG
from guanaco_assets.lifecycle.evaluations import judged_battles
from guanaco_assets.lifecycle.evaluations.opponents import references
from guanaco_assets.lifecycle.leases.steps import Sampling, Step
from guanaco_assets.lifecycle.stages.hosting import check_hosts
from guanaco_assets.lifecycle.views.paired import PairedReader, asset_of_measure
from guanaco_assets.lifecycle.views.release_gate import ReleaseGate
from guanaco_assets.submission.status import Status


class Rivals:
    def __init__(self, runs: RunsHere, step: Step, gate: ReleaseGate, assets: Collection[str]) -> None:
        """A rival gets none but the `assets` that the new model gets."""
        self._runs, self._step, self._gate, self._assets = runs, step, gate, assets
        self._asked = {step.submission.id}
        self.unavailable: list[str] = []

    def measure_baseline(self, planned: Planned) -> None:
        """After the new model's own result, which shows whether an evaluation scores cases at all."""
        baseline = self._gate.baseline
        assert baseline
        if planned.is_own:
            with self._step.read() as registry:
                measures = PairedReader(registry, self._step.settings).measures_of(self._step.submission.id)
            if planned.asset not in map(asset_of_measure, measures):
                return
        if planned.reads_replies:
            self._get_replies([baseline])
        if planned.is_own and baseline not in self.unavailable:
            self._step.show(f"evaluating {baseline}")
            ensure_own_evaluations(self._runs, [baseline], planned.asset)
            self._step.show("")

    def prepare_battles(self, tags: dict[str, str]) -> None:
        """Also judges those with rivals that the model would not usually meet."""
        with self._step.read() as registry:
            usual = [one.id for one in references(registry, self._step.settings) if one.status is not Status.PENDING]
        self._get_replies([*self._gate.rivals, *usual])
        if unusual := [name for name in self._gate.rivals if name not in usual]:
            self._runs.execute(judged_battles.JOB, self._step.submission.id, {**tags, OPPONENTS_TAG: ",".join(unusual)})

    def _get_replies(self, names: Iterable[str]) -> None:
        """A gate's hosted rivals are asked anew: a model can change behind its address and keep its name."""
        step = self._step
        with step.read() as registry:
            others = [registry.submissions.get(name) for name in dict.fromkeys(names) if name not in self._asked]
        check_hosts(self._runs.installation, others, step.log)
        for other in others:
            self._asked.add(other.id)
            step.show(f"getting the replies of {other.id}")
            anew = other.id in self._gate.rivals and not other.has_weights
            sampling, since = (Sampling.AGAIN, step.lease.requested_at) if anew else (Sampling.IN_TIME, 0)
            if fault := ensure_replies(self._runs, other.id, sampling, since, self._assets):
                step.log(f"{other.id} gave no replies to compare with: {fault}", "WARNING")
                self.unavailable.append(other.id)
        step.show("")
