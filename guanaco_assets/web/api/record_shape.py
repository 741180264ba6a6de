"""The shape of a submission's record, for the OpenAPI document. A test holds it to the real one."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from guanaco_assets.measurement import results
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets.submission.status import Status
from guanaco_assets.web.api.shapes import Rated, WinRate

Object = dict[str, Any]


class StatusChange(BaseModel):
    timestamp: str
    status: Status
    generation: int
    actor: str | None
    reason: str | None


class Retirement(BaseModel):
    reason: str
    explanation: str
    evidence: Object
    dry_run: bool
    timestamp: str


class DatedStress(results.StressReport):
    timestamp: str


class DatedCoherence(results.Coherence):
    timestamp: str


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
    hosted: Object | None = Field(description="`url`, `model`, `key_env` and `arena`, of a hosted competitor.")


class Record(Rated, Identity):
    status: Status
    stage: str | None = Field(description="What is happening to it, or what it waits for.")
    generation: int
    failure_reason: str | None
    teardown_error: str | None
    endpoint_url: str | None
    weights: dict[str, Object] | None = Field(description="By role: `model`, `reward`.")
    history: list[StatusChange]
    stress: DatedStress | None
    latencies: list[results.LatencyRow] | None
    throughput_3p7s: float | None
    capacity: Object | None = Field(description="`requests_per_second` within the `target`, and `cost_per_1000`.")
    latency_profile: Object | None = Field(description="The latency table's workload, and why it ended.")
    latency_by_hardware: dict[str, Object]
    hardware: Object | None
    gpu_counts: dict[str, int] | None
    coherence: DatedCoherence | None
    family_friendly_score: float | None
    family_friendly_standard_error: float | None
    family_friendly_samples: int | None
    family_friendly_judge: str | None
    family_friendly: Object | None = Field(description="The score's `low` and `high`, and the `lowest` replies.")
    judged_battles: Object | None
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
