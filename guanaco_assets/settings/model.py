"""The settings of an installation, and their defaults."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from guanaco_assets.errors import RefusedError
from guanaco_assets.requirements import ARENA, COSTS, Requirement, parse_requirements, source_of
from guanaco_assets.settings.engines import EngineSettings
from guanaco_assets.settings.judges import JudgeSettings
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, LatencyTarget, parse_target
from guanaco_assets.settings.serving import ServingSettings
from guanaco_assets.settings.web import WebSettings
from guanaco_assets.validation import AbsolutePath, Share, absolute, no_boolean

_SAFETY_SCORE = "family_friendly_score"
FULL_PRESET = {
    "stress_timeout_seconds": 20,
    "reply_timeout_seconds": 12,
    "profile_seconds": 3600,
    "score_seconds": 7200,
    "judge": "guard",
    "fidelity_check": True,
}


@cache  # The arena asks for each pair that it makes.
def _requirements_in(text: str | None) -> tuple[Requirement, ...]:
    return parse_requirements([text or ""])


class Settings(EngineSettings, ServingSettings, WebSettings, JudgeSettings):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    home: AbsolutePath = Field(
        Path("~/.guanaco"), validate_default=True, description="The folder that holds all local state."
    )
    preset: Literal["quick", "full"] = Field(
        "quick", description="`quick` gives each measurement about a minute; `full` measures precisely."
    )
    definitions: str | None = Field(
        None, description="A module or a `.py` file whose `defs` adds your own assets. Unset: Guanaco's alone."
    )

    database_url: SecretStr | None = Field(
        None,
        description="`postgresql://…` for the registry and Dagster's storage. Unset: SQLite in the home.",
    )
    weights_uri: str | None = Field(
        None, description="`s3://bucket/prefix/` or a folder for quantized weights. Unset: in the home."
    )
    s3_endpoint_url: str | None = Field(
        None, description="An S3-compatible server. Unset: AWS, or what `AWS_ENDPOINT_URL` names."
    )
    s3_addressing: Literal["auto", "path", "virtual"] = Field(
        "auto",
        description="Where a request names the bucket: `virtual`, in the host name, or `path`. `auto`: `path` "
        "for any server but AWS.",
    )
    scratch_dir: AbsolutePath | None = Field(
        None, description="Where weights are converted, such as `/dev/shm`. Unset: in the home."
    )
    keep_source: bool = Field(
        False, description="Keep a copy of each model's source files in the store, to resubmit it from."
    )
    max_parameters: PositiveInt = Field(80_000_000_000, description="The largest model accepted.")
    fidelity_check: bool = Field(
        False, description="Compare each quantized model with the unquantized one, and block it if they differ."
    )
    fidelity_tokens: int = Field(2048, ge=32, le=16384, description="Positions at which the two are compared.")
    fidelity_q8_min_agreement: Share = Field(0.85, description="The top-1 agreement that `q8` needs.")
    fidelity_q8_max_kl: PositiveFloat = Field(0.05, description="The mean KL divergence that `q8` may have.")
    fidelity_q4_min_agreement: Share = Field(0.7, description="The top-1 agreement that `q4` needs.")
    fidelity_q4_max_kl: PositiveFloat = Field(0.3, description="The mean KL divergence that `q4` may have.")

    startup_seconds: PositiveFloat = Field(
        600, description="How long a starting endpoint may show no progress. The engine's load counts as one step."
    )
    reply_timeout_seconds: PositiveFloat = Field(
        60, description="How long a model or a judge may be silent. A reply that is being written has no limit."
    )

    max_live: PositiveInt = Field(4, description="Live endpoints at one time.")
    max_temporary: PositiveInt = Field(
        1, description="Quantize jobs and measurements at one time. Also sizes Dagster's `measurement` pool."
    )
    lease_seconds: float = Field(60, ge=2, description="How long a silent worker keeps its hardware.")
    grace_seconds: float = Field(600, ge=0, description="How long an inactive model keeps its endpoint.")
    max_attempts: PositiveInt = Field(3, description="Tries at a step that meets a passing fault.")
    retry_seconds: float = Field(5, ge=0, description="The wait before the second try; it then doubles.")
    outage_seconds: PositiveFloat = Field(
        86400, description="How long work waits for a service that is away, such as the hub, before it fails."
    )
    max_restarts: int = Field(3, ge=0, description="Restarts of a dying endpoint before its model fails.")
    webhook_url: SecretStr | None = Field(None, description="Where alerts are posted, in Slack's form.")
    stall_seconds: PositiveFloat = Field(
        1800, description="How long the queue or a teardown may stand still before an alert."
    )
    history_seconds: PositiveFloat = Field(
        259200, description="How long Dagster keeps routine runs: those that belong to no model."
    )

    stress_requests: PositiveInt = Field(5, description="Conversations in one stress round.")
    stress_rounds: PositiveInt = Field(3, description="Stress rounds before a model fails.")
    stress_timeout_seconds: PositiveFloat = Field(
        60, description="How long a model may be silent in the stress check. `reply_timeout_seconds` applies too."
    )

    latency_target: str = Field(
        str(DEFAULT_TARGET),
        description="The speed within which `capacity` is measured: `mean` or `p50` to `p99`, then `<=` and seconds; "
        "the same after `ttft_`, for the time to first token; or a floor such as `tokens_per_second>=20`. "
        "After a change, deployed models are profiled again.",
    )
    profile_seconds: PositiveFloat = Field(60, description="The time budget of a latency table.")
    profile_max_latency_seconds: PositiveFloat = Field(
        5,
        description="Batch sizes stop growing once mean latency passes this, or on a short budget the target. "
        "They go on while a target on tokens is still met, or while a model that is too slow gains throughput.",
    )
    profile_max_batch_size: PositiveInt = Field(256, description="The largest batch size measured.")
    profile_precision: Share = Field(
        0.03, description="A level ends when its mean is known within this share, and a table when its capacity is."
    )
    profile_min_rounds: int = Field(8, ge=2, description="Rounds before a level may end on precision.")
    profile_max_samples: PositiveInt = Field(200, description="A level ends at this many requests.")

    conversations_file: AbsolutePath | None = Field(
        None, description="A file of conversations, all of which every model is asked. Unset: the built-in set."
    )
    score_seconds: PositiveFloat = Field(
        45, description="The time budget for sampling the built-in conversations, and for judging replies' safety."
    )
    score_standard_error: Share = Field(0.007, description="The safety score ends at this precision.")
    score_min_samples: PositiveInt = Field(30, description="Replies sampled and judged even when time is spent.")
    score_max_attempts: PositiveInt = Field(
        5000,
        description="The most replies that the safety score or coherence reads, or the built-in set is asked for.",
    )
    score_max_unusable: Share = Field(
        0.5, description="The share of failed requests and empty replies above which scoring fails."
    )

    anchor_model: str | None = Field(
        None, description="A model held at `anchor_rating`. Unset: the mean rating is 1000."
    )
    anchor_rating: float = Field(1114, description="The rating at which the anchor model is held.")
    min_family_friendly: float | None = Field(
        None, ge=0, le=1, description="The score that a model needs to enter the arena. Set `judge` too. Unset: none."
    )
    require: str | None = Field(
        None,
        description="Requirements, with commas between them. A model stays out of the arena until it meets them, "
        "and is retired once it misses one.",
    )
    require_coherent: bool = Field(
        True,
        description="A model that fails `coherent` fails `guanaco run`, stays out of the arena, is never promoted, and "
        "needs `--force` to join an alias.",
    )
    leaderboard_refresh_seconds: float = Field(30, ge=0, description="The least time between two refreshes.")
    leaderboard_stale_seconds: PositiveFloat = Field(
        300, description="A leaderboard that lacks battles retires nothing once it is this old."
    )
    leaderboard_stale_share: Share = Field(
        0.1, description="A leaderboard that lacks more than this share of all battles retires nothing."
    )
    retire_on: Literal["votes", "judge"] = Field(
        "votes", description="What retires a model: people's `votes`, or the battle `judge`."
    )
    retire_dry_run: bool = Field(False, description="Report each retirement, once, and retire nothing.")
    retire_min_battles: PositiveInt = Field(100, description="People's votes before a model can be underperforming.")
    voter_cap: PositiveInt = Field(
        5, description="How many votes on a model, by one voter or in one conversation, count towards retiring it."
    )
    keep_chats: bool = Field(False, description="Keep the arena's chats with their votes, and say so on its page.")
    retire_error_rate: Share = Field(
        0.05, description="The most that a model as good as its opponents risks being retired as underperforming."
    )
    retire_complete_battles: PositiveInt = Field(
        5000, description="Battles after which a model gives its place to a waiting submission."
    )
    retire_complete_seconds: PositiveFloat = Field(
        86400, description="Time live after which a model gives its place to a waiting submission."
    )
    retire_keep_best: int = Field(2, ge=0, description="How many of the best deployed models always stay.")
    retire_max_per_tick: PositiveInt = Field(2, description="Retirements in one pass of the policy.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {**FULL_PRESET, **given} if given.get("preset") == "full" else given

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_only_for_switches(cls, value: Any, field: ValidationInfo) -> Any:
        return value if cls.model_fields[field.field_name or ""].annotation is bool else no_boolean(value)

    @field_validator("database_url")
    @classmethod
    def _name_the_driver(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        scheme, separator, rest = url.get_secret_value().partition("://")
        if not separator or scheme.partition("+")[0] not in ("postgres", "postgresql"):
            raise ValueError("should look like postgresql://user:password@host/database; unset it for SQLite")
        return SecretStr(f"postgresql+psycopg2://{rest}")

    @field_validator("weights_uri")
    @classmethod
    def _folder_or_bucket(cls, uri: str | None) -> str | None:
        if uri is None or "://" not in uri:
            return uri and str(absolute(uri))
        if not uri.startswith("s3://") or not uri.removeprefix("s3://").partition("/")[0]:
            raise ValueError("should be s3://bucket/prefix/ or a folder")
        return uri

    @field_validator("definitions")
    @classmethod
    def _module_or_file(cls, name: str | None) -> str | None:
        if name and name.endswith(".py"):
            return str(absolute(name))
        if name and not all(part.isidentifier() for part in name.split(".")):
            raise ValueError("should be a module, like my_project.definitions, or a file that ends in .py")
        return name

    @field_validator("latency_target")
    @classmethod
    def _one_spelling(cls, text: str) -> str:
        return str(parse_target(text))

    @field_validator("require", mode="before")
    @classmethod
    def _one_text(cls, given: Any) -> Any:
        return ",".join(given) if isinstance(given, list) and all(isinstance(one, str) for one in given) else given

    @field_validator("require")
    @classmethod
    def _can_be_met(cls, text: str | None, field: ValidationInfo) -> str | None:
        try:
            requirements = _requirements_in(text)
        except RefusedError as error:
            raise ValueError(str(error)) from None
        if from_votes := [one.name for one in requirements if one.source == ARENA]:
            raise ValueError(f"{from_votes[0]} comes from the arena, so it cannot decide who enters it; leave it out")
        if (judged := [one.name for one in requirements if one.opponent]) and not field.data.get("battle_judge"):
            raise ValueError(f"{judged[0]} comes from judged battles; set GUANACO_BATTLE_JUDGE, or leave it out")
        profile = field.data.get("hardware_profiles", {}).get(field.data.get("hardware"))
        priced = field.data.get("price_per_hour") or (profile and profile.price_per_hour)
        if (costs := [one.name for one in requirements if one.name in COSTS]) and not priced:
            raise ValueError(f"{costs[0]} needs a price; set GUANACO_PRICE_PER_HOUR, or leave it out")
        return text

    @field_validator("retire_on")
    @classmethod
    def _has_a_judge(cls, evidence: str, field: ValidationInfo) -> str:
        if evidence == "judge" and not field.data.get("battle_judge"):
            raise ValueError("is judge, so set GUANACO_BATTLE_JUDGE too")
        return evidence

    @model_validator(mode="after")
    def _gates_have_a_judge(self) -> Self:
        self.require_a_named_judge(self.requirements, "GUANACO_REQUIRE")
        if self.min_family_friendly is not None:
            floor = parse_requirements([f"{_SAFETY_SCORE}>={self.min_family_friendly}"])
            self.require_a_named_judge(floor, "GUANACO_MIN_FAMILY_FRIENDLY")
        return self

    def require_a_named_judge(self, requirements: Iterable[Requirement], where: str) -> None:
        """Refuses a gate on the safety score while the judge is only the default. A preset's judge is a named one."""
        gates = [one for one in requirements if one.source == source_of(_SAFETY_SCORE)]
        if gates and "judge" not in self.model_fields_set:
            raise RefusedError(
                f"{where} asks for {gates[0]}, but no safety judge is named, and the default finds only profanity. "
                "Set GUANACO_JUDGE to guard or chat, or to lexical if profanity is all that you gate on."
            )

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return _requirements_in(self.require)

    @property
    def target(self) -> LatencyTarget:
        return parse_target(self.latency_target)

    @property
    def registry_url(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home / 'registry.db'}"

    @property
    def state_dir(self) -> Path:
        """Holds what belongs to one registry, so that a command which names another cannot take it for leftovers."""
        if self.database_url is None:
            return self.home
        database = self.registry_url.rpartition("@")[2].partition("?")[0].rpartition("/")[2]
        return self.home / f"postgres-{quote(database, safe='')}"

    @property
    def weights_location(self) -> str:
        return self.weights_uri or str(self.home / "weights")

    @property
    def heartbeat_seconds(self) -> float:
        return min(2.0, self.lease_seconds / 5)
