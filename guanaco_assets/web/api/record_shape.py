"""The shape of a submission's record, for the OpenAPI document. A test holds it to the real one."""

from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from guanaco_assets.measurement import results
from guanaco_assets.serving.backend import Hardware
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets.submission.status import Status
from guanaco_assets.web.api.shapes import Rated, WinRate


def _rest_of(result: type[results.Result], *at_the_top: str) -> Any:
    """A result, less the fields that the record holds at its top."""
    kept: dict[str, Any] = {
        name: (field.annotation, field) for name, field in result.model_fields.items() if name not in at_the_top
    }
    return create_model(result.__name__, **kept)


class DatedProfile(_rest_of(results.LatencyProfile, "latencies", "throughput_3p7s", "capacity")):  # type: ignore[misc]
    timestamp: str


class DatedScore(_rest_of(results.FamilyFriendlyScore, "score", "standard_error", "samples", "judge")):  # type: ignore[misc]
    timestamp: str


class StatusChange(BaseModel):
    timestamp: str
    status: Status
    generation: int
    actor: str | None
    reason: str | None


class Retirement(BaseModel):
    reason: str
    explanation: str
    evidence: dict[str, Any] = Field(description="The figures behind it, which differ by reason.")
    dry_run: bool
    timestamp: str


class DatedStress(results.StressReport):
    timestamp: str


class DatedCoherence(results.Coherence):
    timestamp: str


class DatedBattles(results.JudgedBattles):
    timestamp: str


class PricedCapacity(results.Capacity):
    cost_per_1000: float | None


class MeasuredOn(Hardware):
    engine: str
    slots: int
    threads: int
    site: str | None = None
    placed_at: float | None = None


class LatencyOnHardware(results.LatencyProfile):
    capacity: PricedCapacity
    hardware: MeasuredOn
    timestamp: str


class Weights(BaseModel):
    key: str
    uri: str
    profile: str
    file_format: str
    format_version: int
    size_bytes: int
    fidelity_tokens: int | None = Field(None, description="With the next two, from the fidelity check.")
    top1_agreement: float | None = None
    kl_divergence: float | None = None


class Host(BaseModel):
    url: str | None
    model: str
    key_env: str | None
    arena: bool


class Identity(BaseModel):
    submission_id: str
    service_name: str
    developer_uid: str
    is_internal_developer: bool
    model_name: str
    display_name: str
    model_repo: str
    language_model: str
    model_group: str
    revision: str | None = Field(description="The commit that was pinned.")
    subfolder: str | None
    source: str | None = Field(description="The folder or the address that it came from, if not the hub.")
    model_architecture: str | None
    model_num_parameters: int | None
    model_size: str | None
    quantization: str | None
    submission_type: str
    ranking_group: str
    reward_model: str | None
    best_of: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    generation_params: GenerationParams | None
    formatter: Formatter | Literal["auto"] | None
    timestamp: str
    us_pacific_date: str
    hosted: Host | None = Field(description="Of a hosted competitor.")


class Record(Rated, Identity):
    status: Status
    stage: str | None = Field(description="What is happening to it, or what it waits for.")
    generation: int
    failure_reason: str | None
    teardown_error: str | None
    endpoint_url: str | None
    weights: dict[str, Weights] | None = Field(description="By role, such as `model` or `reward`.")
    history: list[StatusChange]
    stress: DatedStress | None
    latencies: list[results.LatencyRow] | None
    throughput_3p7s: float | None
    capacity: PricedCapacity | None
    latency_profile: DatedProfile | None
    latency_by_hardware: dict[str, LatencyOnHardware]
    hardware: MeasuredOn | None
    gpu_counts: dict[str, int] | None
    coherence: DatedCoherence | None
    family_friendly_score: float | None
    family_friendly_standard_error: float | None
    family_friendly_samples: int | None
    family_friendly_judge: str | None
    family_friendly: DatedScore | None
    judged_battles: DatedBattles | None
    judged: dict[str, WinRate] = Field(description="By opponent.")
    evaluations: dict[str, dict[str, float | None]] = Field(description="A team's own, by name.")
    measurement_errors: dict[str, str] = Field(description="By asset.")
    aliases: list[str] | None
    kept_out_of_arena: str | None
    retirement: Retirement | None


class LogLine(BaseModel):
    timestamp: str
    level: str
    entry: str


class RecordWithLogs(Record):
    logs: list[LogLine]


class Records(BaseModel):
    records: list[Record]
    total: int


class LatestLeaderboard(BaseModel):
    timestamp: str
    leaderboard_dict: dict[str, Record]
