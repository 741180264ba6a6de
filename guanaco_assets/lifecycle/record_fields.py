"""The fields of a record that say what a model is and what was measured of it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.measurement.cost import priced
from guanaco_assets.measurement.stored_capacity import capacity_for
from guanaco_assets.registry.evaluations import COHERENCE, JUDGED, NUMBERS, SETUP, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings

Record = dict[str, Any]
_UP_TO_A_HOST = (
    *("quantization", "reward_model", "best_of", "max_input_tokens", "max_output_tokens"),
    *("generation_params", "formatter"),
)


def model_size(parameters: int) -> str:
    millions = round(parameters / 1e6)
    if millions >= 1000:
        return f"{round(parameters / 1e9)}B"
    return f"{millions}M" if millions else f"{round(parameters / 1e3)}K"


def identity_fields(submission: Submission) -> Record:
    spec, facts, params = submission.spec, submission.facts, submission.spec.generation_params
    name, size = spec.model_name or submission.id, facts.get("num_parameters")
    fields = {
        "submission_id": submission.id,
        "service_name": submission.service_name,
        "developer_uid": submission.developer_uid,
        "is_internal_developer": submission.by_admin,
        "model_name": name,
        "display_name": name,
        "model_repo": spec.model_repo,
        "language_model": spec.model_repo,
        "model_group": spec.model_repo[:24],
        "revision": facts.get("commit"),
        "subfolder": spec.subfolder,
        "source": str(submission.folder) if submission.folder else facts.get("url"),
        "model_architecture": facts.get("architecture"),
        "model_num_parameters": size,
        "model_size": size and model_size(size),
        "quantization": spec.quantization,
        "submission_type": "basic",
        "ranking_group": "single",
        "reward_model": spec.reward_repo or "default",
        "best_of": params.best_of,
        "max_input_tokens": params.max_input_tokens,
        "max_output_tokens": params.max_output_tokens,
        "generation_params": params.model_dump(mode="json"),
        "formatter": spec.model_dump(mode="json", include={"formatter"})["formatter"],
        "timestamp": timestamp(submission.created_at),
        "us_pacific_date": datetime.fromtimestamp(submission.created_at, ZoneInfo("America/Los_Angeles"))
        .date()
        .isoformat(),
        "hosted": submission.hosted and submission.hosted.model_dump(),
    }
    return fields | dict.fromkeys(_UP_TO_A_HOST) if submission.hosted else fields


def result_fields(measurements: Sequence[Measurement], settings: Settings) -> Record:
    """The latest good result of each kind. A later failure is shown beside it, never in its place.

    The headline latencies are those on the installation's own hardware, so that records can be compared.
    """
    hardware, tables = settings.hardware, [one for one in measurements if one.kind == Purpose.PROFILE and one.result]
    profiles = {one.hardware_name: one for one in tables}
    capacities = {name: _capacity(tables, name, settings) for name in profiles}
    latest = {one.kind: one for one in measurements}
    good = {one.kind: one for one in measurements if one.result is not None and one.kind != Purpose.PROFILE}
    if hardware in profiles:
        good[Purpose.PROFILE] = profiles[hardware]
    stress, profile, score = (_dated(good.get(kind)) for kind in (Purpose.STRESS, Purpose.PROFILE, Purpose.SCORE))
    measured = good.get(Purpose.PROFILE) or good.get(Purpose.STRESS)
    profile.pop("capacity", None)
    return {
        "stress": stress or None,
        "latencies": profile.pop("latencies", None),
        "throughput_3p7s": profile.pop("throughput_3p7s", None),
        "capacity": capacities.get(hardware),
        "latency_profile": profile or None,
        "latency_by_hardware": {
            name: {**_dated(one), "capacity": capacities[name], "hardware": _hardware(one)}
            for name, one in profiles.items()
        },
        "hardware": measured and _hardware(measured),
        "gpu_counts": measured and measured.conditions["gpu_counts"],
        "coherence": _dated(good.get(COHERENCE)) or None,
        "family_friendly_score": score.pop("score", None),
        "family_friendly_standard_error": score.pop("standard_error", None),
        "family_friendly_samples": score.pop("samples", None),
        "family_friendly_judge": score.pop("judge", None),
        "family_friendly": score or None,
        "judged_battles": _dated(good.get(JUDGED)) or None,
        "evaluations": {asset_of(kind): one.result for kind, one in good.items() if kind.startswith(NUMBERS)},
        "measurement_errors": {asset_of(kind): _error(one, hardware) for kind, one in latest.items() if one.error},
    }


def _capacity(tables: Sequence[Measurement], hardware: str, settings: Settings) -> Record:
    results = [one.result or {} for one in tables if one.hardware_name == hardware]
    return priced(capacity_for(settings.latency_target, results), settings.price_of(hardware))


def _hardware(measurement: Measurement) -> Record:
    return {key: value for key, value in measurement.conditions.items() if key != SETUP}


def _error(failure: Measurement, hardware: str) -> str | None:
    return failure.error if failure.hardware_name == hardware else f"on {failure.hardware_name}: {failure.error}"


def _dated(measurement: Measurement | None) -> Record:
    return {**(measurement.result or {}), "timestamp": timestamp(measurement.at)} if measurement else {}
