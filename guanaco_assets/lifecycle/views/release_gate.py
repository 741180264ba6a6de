"""What `guanaco run` holds a model to, and how the model stands on the results so far."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from guanaco_assets.arena.rules.baseline import Held, hold_to_baseline
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.paired import JUDGED, Paired, PairedReader, asset_of_measure
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.registry import evaluations
from guanaco_assets.requirements import Requirement, Shortfall, shortfalls
from guanaco_assets.submission.record import Record

NOTHING_TO_COMPARE = (
    "Give the conversations `expected` answers, set GUANACO_BATTLE_JUDGE, or add an evaluation with a score for each "
    "case."
)


class Standing(NamedTuple):
    record: Record
    shortfalls: list[Shortfall]
    held: list[tuple[Paired, Held]]  # Against the baseline.
    faults: list[str]  # Whatever else fails it.

    @property
    def has_failed(self) -> bool:
        missed = any(one.missed for one in self.shortfalls)
        return missed or bool(self.faults) or any(held.outcome != "passed" for _, held in self.held)


@dataclass(frozen=True)
class ReleaseGate:
    requirements: Sequence[Requirement] = ()
    opponents: Mapping[str, str] = field(default_factory=dict)  # The id of each name that the requirements have.
    must_be_coherent: bool = False
    baseline: str | None = None
    margin: float | None = None
    compared: Collection[str] = ()  # The assets that may give a measure to compare with the baseline on.
    beyond_baseline: Collection[str] = ()  # Those that a hosted baseline cannot have, since they need an endpoint.

    @property
    def rivals(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.baseline, *self.opponents.values()])))

    def depends_on(self, asset: str) -> bool:
        return asset in self.compared or any(one.source == asset for one in self.requirements)

    def standing(
        self, installation: Installation, model: str, due: Collection[str], unavailable: Collection[str]
    ) -> Standing:
        """The assets in `due` are not made yet, and the `unavailable` rivals have no current replies."""
        with installation.registry.read() as registry:
            [record] = records(installation, registry, [registry.submissions.get(model)])
            made = [asset for asset in self.compared if asset not in due]
            held, faults = self._against(PairedReader(registry, installation.settings), record, made, unavailable)
        # Battles that a fault cut short must not pass a model, and nor must a host's old replies.
        rates = {} if evaluations.JUDGED in record.measurement_errors else record.judged
        judged = {given: rates[one] for given, one in self.opponents.items() if one in rates and one not in unavailable}
        if self.must_be_coherent and evaluations.COHERENCE not in due and not _is_coherent(record):
            found = "is not coherent" if record.coherence else "has no coherence result"
            faults.append(f"{model} {found}, so the run fails. GUANACO_REQUIRE_COHERENT=false lets it pass.")
        unmet = shortfalls(self.requirements, record.model_copy(update={"judged": judged}), due)
        return Standing(record, unmet, held, faults)

    def _against(
        self, reader: PairedReader, record: Record, made: Sequence[str], unavailable: Collection[str]
    ) -> tuple[list[tuple[Paired, Held]], list[str]]:
        if not (made and (baseline := self.baseline)):
            return [], []
        if baseline in unavailable:
            return [], [f"{baseline} gave no current replies to compare with. `guanaco logs {baseline}` says why."]
        model = record.submission_id
        failed = [asset for asset in made if asset in record.measurement_errors]
        sound = {*made} - {*failed}
        pairs = [
            one for one in reader.between(model, baseline, with_cases=True) if asset_of_measure(one.measure) in sound
        ]
        faults = [f"Its {asset} failed, so it cannot be held to {baseline} on that." for asset in failed]
        faults += [one.blocked for one in pairs if one.blocked]
        always = [evaluations.CORRECTNESS, JUDGED]
        faults += [
            f"{model} and {baseline} have no case of {measure} in common. `guanaco show` gives their failures."
            for measure in dict.fromkeys([*always, *reader.measures_of(model), *reader.measures_of(baseline)])
            if asset_of_measure(measure) in sound and measure not in {one.measure for one in pairs}
        ]
        if not (pairs or faults or len(made) < len(self.compared)):
            faults.append(f"There is no measure to compare with {baseline} on. {NOTHING_TO_COMPARE}")
        # Each asset that is still to come will be one more chance to look worse by luck.
        measures = len(pairs) + len(self.compared) - len(made)
        held = [
            (one, hold_to_baseline(one.found, measures, self.margin, one.left_out)) for one in pairs if not one.blocked
        ]
        return held, faults


def _is_coherent(record: Record) -> bool:
    return bool(record.coherence and record.coherence.passed)
