"""Fills in the part of a record that says what a model is, what was measured of it, and what its replies cost."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

from guanaco_assets.figures import figures, model_size, timestamp
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.registry.evaluations import COHERENCE, CORRECTNESS, JUDGED, NUMBERS, REPLIES, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import (
    Dated,
    DatedBattles,
    DatedCoherence,
    DatedCorrectness,
    DatedProfile,
    DatedSample,
    DatedScore,
    DatedStress,
    Host,
    JudgedRate,
    LatencyOnHardware,
    Measured,
    MeasuredOn,
    Stale,
)
from guanaco_assets.submission.results import Capacity, FamilyFriendlyScore, LatencyProfile
from guanaco_assets.submission.setup import TARGET, Setup, fits, why_stale
from guanaco_assets.weights.serving_words import checks_not_made, served_as
from guanaco_assets.weights.values import ModelFacts

_Result = TypeVar("_Result", bound=Dated)
_PACIFIC = ZoneInfo("America/Los_Angeles")
# What is shown of a stale result. Of a team's evaluation, all is.
_HEADLINES: dict[str, tuple[str, ...]] = {
    REPLIES: ("replies",),
    COHERENCE: ("bits_per_byte", "flawed"),
    CORRECTNESS: ("score", "low", "high", "cases"),
    Purpose.PROFILE: ("requests_per_second",),
    Purpose.SCORE: ("score", "low", "high"),
    JUDGED: ("battles",),
}


def measured(
    registry: Transaction,
    settings: Settings,
    submission: Submission,
    judged: dict[str, JudgedRate],
    setup_of: Callable[[str], Setup],
) -> Measured:
    """With the latest good result of each kind under the current setup.

    A later failure is shown beside it, never in its place. The headline latencies are those on the installation's own
    hardware, so that records can be compared.
    """
    spec, facts, measurements = submission.spec, submission.facts, registry.measurements.of(submission.id)
    name, size = spec.model_name or submission.id, facts.get("num_parameters")
    served = spec if submission.has_weights else None  # A host chooses its own settings.
    params = served.generation_params if served else None
    ready = ModelFacts.model_validate(facts) if facts.get("ready_format") else None
    results = [one for one in measurements if one.result is not None]
    now = {kind: dict(setup_of(kind)) for kind in {one.kind for one in results}}
    now.get(Purpose.PROFILE, {}).pop(TARGET, None)  # Only its capacity depends on that.
    current = [one for one in results if fits(one.setup, now[one.kind])]
    profiles = _profiles(current, settings.latency_target)
    good = {one.kind: one for one in current if one.kind != Purpose.PROFILE}
    good |= {one.kind: one for name, one in profiles.items() if name == settings.hardware}
    comparable = (one for one in results if one.kind != Purpose.PROFILE or one.hardware_name == settings.hardware)
    stale = {one.kind: one for one in comparable if one.kind not in good}
    if judged:  # Either side of a pair can start their battles, so they may be current though its own run is not.
        stale.pop(JUDGED, None)
    tables = {name: _latency(one, settings) for name, one in profiles.items()}
    table, stress, scored = tables.get(settings.hardware), good.get(Purpose.STRESS), good.get(Purpose.SCORE)
    hardware = table.hardware if table else MeasuredOn.model_validate(stress.conditions) if stress else None
    score = FamilyFriendlyScore.model_validate(scored.result) if scored else None
    return Measured(
        submission_id=submission.id,
        public_id=submission.public_id,
        private_source=submission.has_private_source,
        private_reward=submission.has_private_reward,
        service_name=submission.service_name,
        developer_uid=submission.developer_uid,
        is_internal_developer=submission.by_admin,
        model_name=name,
        display_name=name,
        model_repo=spec.model_repo,
        language_model=spec.model_repo,
        model_group=spec.model_repo[:24],
        revision=facts.get("commit"),
        subfolder=spec.subfolder,
        source=submission.source.private_source if served else None,
        model_architecture=facts.get("architecture"),
        model_num_parameters=size,
        model_size=size and model_size(size),
        quantization=((ready and ready.fixed_quantization) or served.quantization) if served else None,
        served_as=served_as(ready, spec.quantization) if ready else None,
        checks_not_made=checks_not_made(ready, spec.quantization) if ready else [],
        submission_type="basic",
        ranking_group="single",
        reward_model=(served.reward_repo or "default") if served else None,
        best_of=params.best_of if params else None,
        max_input_tokens=params.max_input_tokens if params else None,
        max_output_tokens=params.max_output_tokens if params else None,
        generation_params=params,
        formatter=served.formatter if served else None,
        chat_template_kwargs=spec.chat_template_kwargs,
        timestamp=timestamp(submission.created_at),
        us_pacific_date=datetime.fromtimestamp(submission.created_at, _PACIFIC).date().isoformat(),
        hosted=Host(**vars(submission.hosted)) if submission.hosted else None,
        generation=submission.generation,
        weights=registry.weights.of(submission.id) or None,
        stress=_dated(DatedStress, stress),
        latencies=table.latencies if table else None,
        throughput_3p7s=table.throughput_3p7s if table else None,
        capacity=table.capacity if table else None,
        latency_profile=DatedProfile.model_validate(vars(table)) if table else None,
        latency_by_hardware=tables,
        hardware=hardware,
        gpu_counts=hardware.gpu_counts if hardware else None,
        sample_replies=_dated(DatedSample, good.get(REPLIES)),
        coherence=_dated(DatedCoherence, good.get(COHERENCE)),
        correctness=_dated(DatedCorrectness, good.get(CORRECTNESS)),
        family_friendly_score=score.score if score else None,
        family_friendly_standard_error=score.standard_error if score else None,
        family_friendly_samples=score.samples if score else None,
        family_friendly_judge=score.judge if score else None,
        family_friendly=_dated(DatedScore, scored),
        judged=judged,
        judged_battles=_dated(DatedBattles, good.get(JUDGED)),
        evaluations={asset_of(kind): one.result or {} for kind, one in good.items() if kind.startswith(NUMBERS)},
        setups={asset_of(kind): one.setup for kind, one in good.items() if one.setup},
        stale={asset_of(kind): _stale(one, now[kind]) for kind, one in stale.items()},
        measurement_errors=_errors(measurements, settings.hardware),
    )


def _profiles(current: Sequence[Measurement], target: str) -> dict[str, Measurement]:
    """By hardware: the latest table for the target, or else the latest."""
    tables = [one for one in current if one.kind == Purpose.PROFILE]
    tables.sort(key=lambda one: one.result is not None and one.result["capacity"]["target"] == target)
    return {one.hardware_name: one for one in tables}


def _latency(made: Measurement, settings: Settings) -> LatencyOnHardware:
    table, target = LatencyProfile.model_validate(made.result), settings.latency_target
    if table.capacity.target != target:
        reason = f"The table was measured for {table.capacity.target}; `guanaco reprofile` measures it again."
        table = table.model_copy(update={"capacity": Capacity(target=target, requests_per_second=None, reason=reason)})
    return LatencyOnHardware(
        **vars(priced(table, settings.price_of(made.hardware_name))),
        hardware=MeasuredOn.model_validate(made.conditions),
        timestamp=timestamp(made.at),
    )


def _stale(made: Measurement, now: Setup) -> Stale:
    result = made.result or {}
    numbers = {**result, **result["capacity"]} if made.kind == Purpose.PROFILE else result
    shown = {name: numbers.get(name) for name in _HEADLINES.get(made.kind, numbers)}
    return Stale(
        timestamp=timestamp(made.at),
        reason=why_stale(made.setup, now),
        summary=figures(shown),
        passed=result["passed"] if made.kind == COHERENCE else None,
        result=result,
    )


def _dated(shape: type[_Result], made: Measurement | None) -> _Result | None:
    if not (made and made.result):
        return None
    at = made.asked_at if made.kind == REPLIES else made.at
    return shape.model_validate({**made.result, "timestamp": timestamp(at)})


def _errors(measurements: Sequence[Measurement], hardware: str) -> dict[str, str]:
    return {
        asset_of(kind): one.error if one.hardware_name == hardware else f"on {one.hardware_name}: {one.error}"
        for kind, one in {one.kind: one for one in measurements}.items()
        if one.error
    }
