"""A submission's record, as `guanaco show --json` prints it.

The JSON, the API's schema, the names that can be required, the DataFrames and what is public all come from here.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from guanaco_assets.redaction import redact
from guanaco_assets.submission import ids
from guanaco_assets.submission.fields import PUBLIC, MadeBy, Note, Part, Public, PublicAs, is_public
from guanaco_assets.submission.formatter import CUSTOM, FormatterChoice, name_of
from guanaco_assets.submission.results import (
    Capacity,
    Coherence,
    Correctness,
    JudgedBattles,
    LatencyProfile,
    LatencyRow,
    ProfileDetails,
    ReplySample,
    ScoreDetails,
    StressReport,
)
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets.submission.status import Status

_LATENCY, _SCORE, _BATTLES = MadeBy("latency_table"), MadeBy("family_friendly_score"), MadeBy("judged_battles")
Role = Literal["model", "reward", "source", "base_source", "reward_source"]


def _unless_the_source_is_private(instead: Callable[["Measured"], str | None]) -> PublicAs:
    return PublicAs(lambda model, value: instead(model) if model.private_source else value)


def _public_id(model: "Measured") -> str:
    return model.public_id or ids.PRIVATE


@lru_cache(maxsize=64)
def _unless_custom(formatter: FormatterChoice | None) -> FormatterChoice | None:
    return formatter if formatter and name_of(formatter) != CUSTOM else None


def _public_params(model: "Measured", params: GenerationParams | None) -> GenerationParams | None:
    """The words that end a custom template's turns are a part of it."""
    return (
        params.model_copy(update={"stopping_words": ()}) if params and not _unless_custom(model.formatter) else params
    )


@cache
def _public_assets() -> set[str]:
    """Those that give a public field its value. A team's own evaluation is none of them."""
    fields = filter(is_public, Measured.model_fields.values())
    return {mark.asset for field in fields for mark in field.metadata if isinstance(mark, MadeBy)}


_AS_ITS_ID = _unless_the_source_is_private(_public_id)
_AS_ITS_NAME = _unless_the_source_is_private(
    lambda it: ids.public_name(it.model_name, it.submission_id, _public_id(it))
)
_AS_PRIVATE, _AS_NULL = (
    _unless_the_source_is_private(lambda _: ids.PRIVATE),
    _unless_the_source_is_private(lambda _: None),
)
_OF_PUBLIC_ASSETS = PublicAs(lambda _, by_asset: {key: one for key, one in by_asset.items() if key in _public_assets()})


class Dated(Part):
    timestamp: Public[str]


class DatedStress(Dated, StressReport): ...


class DatedProfile(Dated, ProfileDetails): ...


class DatedSample(Dated, ReplySample): ...


class DatedCoherence(Dated, Coherence): ...


class DatedCorrectness(Dated, Correctness): ...


class DatedScore(Dated, ScoreDetails): ...


class DatedBattles(Dated, JudgedBattles): ...


class Costs(Part):
    cost_per_1000: Public[float | None]
    cost_per_million_tokens: Public[float | None] = Field(description="Of the output that users get, with thinking.")


class OutsideTarget(Costs):
    """The level with the most throughput, of a model that is too slow for the target."""

    batch_size: Public[int]
    latency_mean: Public[float]
    requests_per_second: Public[float]
    output_tokens_per_second: Public[float]


class PricedCapacity(Costs, Capacity):
    outside_target: Public[OutsideTarget | None]


class PricedProfile(LatencyProfile):
    capacity: Public[PricedCapacity]


class MeasuredOn(Part):
    name: Public[str]
    cpu: Public[str]
    cpu_count: Public[int | float]
    gpu_counts: Public[dict[str, int]]
    engine: Public[str]
    slots: Public[int]
    threads: Public[int]


class LatencyOnHardware(Dated, PricedProfile):
    hardware: Public[MeasuredOn]


class Weights(Part):
    key: str
    uri: str
    profile: str
    file_format: str
    format_version: int
    size_bytes: int
    fidelity_tokens: int | None = Field(None, description="With the next two, from the fidelity check.")
    top1_agreement: float | None = None
    kl_divergence: float | None = None


class Host(Part):
    url: Annotated[str, AfterValidator(redact)] | None  # Its query may hold a key.
    model: Annotated[str, PublicAs(lambda *_: ids.PRIVATE)]
    key_env: str | None
    max_tokens: Public[int]
    extra_body: dict[str, Any]
    arena: Public[bool]


class WinRate(Part):
    model_a: Public[str]
    model_b: Public[str]
    win_rate: Public[float] = Field(description="Of `model_a`, with its 95% interval in the next two.")
    low: Public[float]
    high: Public[float]
    battles: Public[int]


class JudgedRate(Part):
    """A win rate before the battle judge, and the conversations that are left out of it."""

    model_a: Public[str]
    model_b: Public[str]
    win_rate: Public[float | None] = Field(description="Of `model_a`, with its 95% interval. Null with no battles.")
    low: Public[float | None]
    high: Public[float | None]
    battles: Public[int]
    cut_off: Public[int] = 0
    failed: Public[int] = 0
    unreadable: Public[int] = Field(0, description="The judge gave no verdict that could be read.")
    blocked: Note[str | None] = Field(None, description="Why there is no verdict, if too many are left out.")


class Stale(Dated):
    """The latest result of an asset that has none under the current setup."""

    reason: Public[str]
    summary: Public[str]
    passed: Public[bool | None] = Field(description="Of a check. A failure stands until it is measured again.")
    result: dict[str, Any]


class HeadToHead(WinRate):
    wins: Public[int]
    losses: Public[int]
    ties: Public[int]


class Change(Dated):
    status: Public[Status]
    generation: Public[int]
    actor: str | None
    reason: str | None


class Retired(Dated):
    reason: Public[str]
    # A requirement is the operator's, and may be on the team's own numbers.
    explanation: Annotated[str, PublicAs(lambda it, text: text if it.is_by_battles else "")]
    evidence: Annotated[dict[str, Any], PublicAs(lambda it, figures: figures if it.is_by_battles else {})] = Field(
        description="The figures behind it, which differ by reason."
    )
    dry_run: Public[bool]

    @property
    def is_by_battles(self) -> bool:
        return "battles" in self.evidence


class Measured(Part):
    """What a model is, and what was measured of it: all that it can be held to before it enters the arena."""

    submission_id: Annotated[str, _AS_ITS_ID]
    public_id: Public[str | None] = Field(None, description="What others call it. Null until it has been in the arena.")
    private_source: Public[bool] = Field(False, description="A private or gated repo, a folder, a bucket or a host.")
    private_reward: Public[bool] = Field(False, description="The same of its reward model.")
    service_name: Annotated[str, _AS_ITS_ID]
    developer_uid: Public[str]
    is_internal_developer: Public[bool]
    model_name: Annotated[str, _AS_ITS_NAME]
    display_name: Annotated[str, _AS_ITS_NAME]
    model_repo: Annotated[str, _AS_PRIVATE]
    language_model: Annotated[str, _AS_PRIVATE]
    model_group: Annotated[str, _AS_PRIVATE]
    revision: Annotated[str | None, _AS_NULL] = Field(description="The commit that was pinned.")
    subfolder: Annotated[str | None, _AS_NULL]
    source: str | None = Field(description="The folder or the address that it came from, if not the hub.")
    model_architecture: Public[str | None]
    model_num_parameters: Public[int | None]
    model_size: Public[str | None]
    quantization: Public[str | None] = Field(description="The profile, or what weights that came quantized hold.")
    served_as: Public[str | None] = Field(None, description="What the engine runs, if Guanaco did not convert it.")
    checks_not_made: Public[list[str]] = Field([], description="Of such weights.")
    submission_type: Public[str]
    ranking_group: Public[str]
    reward_model: Annotated[str | None, PublicAs(lambda it, repo: ids.PRIVATE if it.private_reward else repo)]
    best_of: Public[int | None]
    max_input_tokens: Public[int | None]
    max_output_tokens: Public[int | None]
    generation_params: Annotated[GenerationParams | None, PublicAs(_public_params)]
    formatter: Annotated[FormatterChoice | None, PublicAs(lambda _, formatter: _unless_custom(formatter))]
    chat_template_kwargs: dict[str, Any] | None
    timestamp: Public[str]
    us_pacific_date: Public[str]
    hosted: Public[Host | None] = Field(description="Of a hosted competitor.")
    generation: Public[int]
    weights: dict[Role, Weights] | None = Field(description="By role, such as `model` or `reward`.")
    stress: Public[DatedStress | None]
    latencies: Annotated[list[LatencyRow] | None, PUBLIC, _LATENCY]
    throughput_3p7s: Annotated[float | None, PUBLIC, _LATENCY]
    capacity: Annotated[PricedCapacity | None, PUBLIC, _LATENCY]
    latency_profile: Annotated[DatedProfile | None, PUBLIC, _LATENCY]
    latency_by_hardware: Annotated[dict[str, LatencyOnHardware], PUBLIC, _LATENCY]
    hardware: Annotated[MeasuredOn | None, PUBLIC, _LATENCY]
    gpu_counts: Annotated[dict[str, int] | None, PUBLIC, _LATENCY]
    sample_replies: Annotated[DatedSample | None, PUBLIC, MadeBy("sample_replies")]
    coherence: Annotated[DatedCoherence | None, PUBLIC, MadeBy("coherence")]
    correctness: Annotated[DatedCorrectness | None, MadeBy("correctness")]
    family_friendly_score: Annotated[float | None, PUBLIC, _SCORE]
    family_friendly_standard_error: Annotated[float | None, PUBLIC, _SCORE]
    family_friendly_samples: Annotated[int | None, PUBLIC, _SCORE]
    family_friendly_judge: Annotated[str | None, PUBLIC, _SCORE]
    family_friendly: Annotated[DatedScore | None, PUBLIC, _SCORE]
    judged: Annotated[dict[str, JudgedRate], PUBLIC, _BATTLES] = Field(description="By opponent.")
    judged_battles: Annotated[DatedBattles | None, PUBLIC, _BATTLES]
    evaluations: dict[str, dict[str, float | None]] = Field(description="A team's own, by name.")
    setups: dict[str, dict[str, str]] = Field(description="What each asset's result was measured on.")
    stale: Annotated[dict[str, Stale], _OF_PUBLIC_ASSETS] = Field(
        description="By asset. These are missing from the fields above."
    )
    measurement_errors: dict[str, str] = Field(description="By asset.")


class Rated(Part):
    """Where battles put a model, which may be one that Guanaco does not serve."""

    celo_rating: Public[float | None] = Field(description="With its 95% interval in the next two.")
    celo_rating_low: Public[float | None]
    celo_rating_high: Public[float | None]
    connected: Public[bool | None] = Field(description="False if no chain of battles links it to the rest.")
    num_battles: Public[int]
    num_wins: Public[int | float] = Field(description="A tie is half a win.")
    win_ratio: Public[float | None]
    pinned: Public[bool]
    rank_best: Public[int | None]
    rank_worst: Public[int | None]


class Record(Rated, Measured):
    status: Public[Status]
    stage: str | None = Field(description="What is happening to it, or what it waits for.")
    failure_reason: str | None
    teardown_error: str | None
    endpoint_url: str | None
    history: Public[list[Change]]
    aliases: list[str] | None
    kept_out_of_arena: Annotated[str | None, PublicAs(lambda _, why: why and "it is not open to voters at present")]
    retirement: Public[Retired | None]

    @property
    def takes_chats(self) -> bool:
        return self.endpoint_url is not None or (self.hosted is not None and self.status is Status.DEPLOYED)


class Named(Part):
    rank: Public[int | None]
    name: Public[str]
    status: Public[Status | Literal["outside"]]


class Ranked(Rated, Named):
    """A row of the leaderboard."""

    celo_rating: Public[float] = Field(description="With its 95% interval in the next two.")
    celo_rating_low: Public[float]
    celo_rating_high: Public[float]
    win_ratio: Public[float]
    model_name: Public[str]


class RankedByJudge(Ranked):
    mean_characters: Public[int]
    people_rating: Public[float | None]
    judge: Public[str]


class LogLine(Dated):
    level: str
    entry: str
