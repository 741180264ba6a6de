"""Fills in the part of a record that says what a model is, what was measured of it, and what its replies cost."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from guanaco_assets.figures import model_size, timestamp
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.registry.evaluations import COHERENCE, JUDGED, NUMBERS, REPLIES, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import (
    Dated,
    DatedBattles,
    DatedCoherence,
    DatedProfile,
    DatedSample,
    DatedScore,
    DatedStress,
    Host,
    LatencyOnHardware,
    Measured,
    MeasuredOn,
    PricedCapacity,
    WinRate,
)
from guanaco_assets.submission.results import Capacity, FamilyFriendlyScore, LatencyProfile

_Result = TypeVar("_Result", bound=Dated)
_PACIFIC = ZoneInfo("America/Los_Angeles")


def measured(registry: Transaction, settings: Settings, submission: Submission, judged: dict[str, WinRate]) -> Measured:
    """With the latest good result of each kind. A later failure is shown beside it, never in its place.

    The headline latencies are those on the installation's own hardware, so that records can be compared.
    """
    spec, facts, measurements = submission.spec, submission.facts, registry.measurements.of(submission.id)
    name, size = spec.model_name or submission.id, facts.get("num_parameters")
    served = spec if submission.has_weights else None  # A host chooses its own settings.
    params = served.generation_params if served else None
    good = {one.kind: one for one in measurements if one.result is not None}
    tables = _latency_by_hardware(measurements, settings)
    table, stress, scored = tables.get(settings.hardware), good.get(Purpose.STRESS), good.get(Purpose.SCORE)
    hardware = table.hardware if table else MeasuredOn.model_validate(stress.conditions) if stress else None
    score = FamilyFriendlyScore.model_validate(scored.result) if scored else None
    return Measured(
        submission_id=submission.id,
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
        source=submission.source.private_place if served else None,
        model_architecture=facts.get("architecture"),
        model_num_parameters=size,
        model_size=size and model_size(size),
        quantization=served.quantization if served else None,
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
        family_friendly_score=score.score if score else None,
        family_friendly_standard_error=score.standard_error if score else None,
        family_friendly_samples=score.samples if score else None,
        family_friendly_judge=score.judge if score else None,
        family_friendly=_dated(DatedScore, scored),
        judged=judged,
        judged_battles=_dated(DatedBattles, good.get(JUDGED)),
        evaluations={asset_of(kind): one.result or {} for kind, one in good.items() if kind.startswith(NUMBERS)},
        measurement_errors=_errors(measurements, settings.hardware),
    )


def _latency_by_hardware(measurements: Sequence[Measurement], settings: Settings) -> dict[str, LatencyOnHardware]:
    tables, found = [(one, one.result) for one in measurements if one.kind == Purpose.PROFILE and one.result], {}
    for name, (latest, table) in {one.hardware_name: (one, table) for one, table in tables}.items():
        own = [table for one, table in tables if one.hardware_name == name]
        found[name] = LatencyOnHardware(
            **{**table, "capacity": _capacity_for(settings.latency_target, own, settings.price_of(name))},
            hardware=MeasuredOn.model_validate(latest.conditions),
            timestamp=timestamp(latest.at),
        )
    return found


def _dated(shape: type[_Result], made: Measurement | None) -> _Result | None:
    return shape.model_validate({**made.result, "timestamp": timestamp(made.at)}) if made and made.result else None


def _errors(measurements: Sequence[Measurement], hardware: str) -> dict[str, str]:
    return {
        asset_of(kind): one.error if one.hardware_name == hardware else f"on {one.hardware_name}: {one.error}"
        for kind, one in {one.kind: one for one in measurements}.items()
        if one.error
    }


def table_for(target: str, tables: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """The latest stored table that was measured for `target`. `tables` is oldest first."""
    return next((table for table in reversed(tables) if table["capacity"]["target"] == target), None)


def _capacity_for(target: str, tables: Sequence[Mapping[str, Any]], price_per_hour: float | None) -> PricedCapacity:
    """Priced by the workload of the table that it comes from, which need not be the latest."""
    reason = f"The table was measured for {tables[-1]['capacity']['target']}; `guanaco reprofile` measures it again."
    unknown = {**tables[-1], "capacity": Capacity(target=target, requests_per_second=None, reason=reason)}
    return priced(LatencyProfile.model_validate(table_for(target, tables) or unknown), price_per_hour).capacity
