"""Reads adapter_config.json."""

import math
import re
import time
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from guanaco_assets.errors import RefusedError
from guanaco_assets.validation import problems
from guanaco_assets.weights.families.layout import Size

ADAPTER_CONFIG_FILE = "adapter_config.json"
BASE_OPTION = "base_repo or --base"
NO_BASE = "Leave base_repo and --base out."
OTHER_BASE = f"If it was trained on another model, name that in {BASE_OPTION}."
MERGE_IT = "Merge it with peft's merge_and_unload(), and submit the result."

# Options with which the change to a matrix is not a plain product of two.
_NOT_COVERED = (
    *("lora_bias", "use_qalora", "use_bdlora", "layer_replication", "alora_invocation_tokens", "arrow_config"),
    *("kasa_config", "monteclora_config", "megatron_config", "enable_lora"),
)
# Options that matter only in training, or that the saved tensors tell better.
_HARMLESS = (
    *("auto_mapping", "task_type", "inference_mode", "target_modules", "exclude_modules", "lora_dropout", "bias"),
    *("fan_in_fan_out", "layers_to_transform", "layers_pattern", "megatron_core", "qalora_group_size", "eva_config"),
    *("velora_config", "runtime_config", "merge_weights", "loftq_config", "corda_config", "lora_ga_config"),
)
# Unsloth's, which are read only for stacks of experts.
_OF_STACKS = ("lora_B_layout", "unsloth_fused_expert_lora")
# The other initialisations, such as PiSSA and LoftQ, also change the base, and that change is not saved.
_LEAVE_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
# Older releases of peft took any word for the task, so only those that it knows tell of another kind of model.
_OTHER_TASKS = ("SEQ_CLS", "SEQ_2_SEQ_LM", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION")
_OF_MLX = {"lora_parameters", "fine_tune_type", "lora_layers"}
_MATCHING_SECONDS = 10

Alpha = Annotated[float, Field(gt=-1e9, lt=1e9)]
Rows = Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=100_000)]


class LoraConfig(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="allow")

    peft_type: Literal["LORA"]
    peft_version: str | None = Field(default=None, max_length=200)
    base_model_name_or_path: str | None = Field(default=None, max_length=1000)
    revision: str | None = Field(default=None, max_length=200)
    r: Size = 8
    lora_alpha: Alpha = 8
    use_rslora: bool = False
    use_dora: bool = False
    target_parameters: list[str] | None = Field(default=None, max_length=10_000)
    rank_pattern: dict[str, Size] | None = None
    alpha_pattern: dict[str, Alpha] | None = None
    init_lora_weights: bool | str = True
    modules_to_save: list[str] | None = None
    trainable_token_indices: Rows | dict[str, Rows] | None = None
    ensure_weight_tying: bool = False

    @field_validator("rank_pattern", "alpha_pattern")
    @classmethod
    def _quick_to_match(cls, patterns: dict[str, Any] | None) -> dict[str, Any] | None:
        """A stranger's regular expression could otherwise run for ever, and a match cannot be interrupted."""
        for pattern in patterns or ():
            repeats, groups = len(re.findall(r"[*+?{]", pattern.replace("(?:", "("))), pattern.count("(")
            if len(pattern) > 300 or repeats > 3 or groups > 3 or re.search(r"\)[*+{]|\(\?[^:]", pattern):
                raise ValueError(f"{pattern[:80]} is too intricate a pattern; name the modules more plainly")
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as error:
                raise ValueError(f"{pattern[:80]} is no regular expression: {error}") from None
        return patterns

    @property
    def unknown_options(self) -> list[str]:
        given = (name for name, value in (self.model_extra or {}).items() if value)
        return [name[:80] for name in given if name not in (*_HARMLESS, *_OF_STACKS)]

    def rank_and_scale(self, module: str, deadline: float) -> tuple[int, float]:
        """`module` is the whole name of a module or a parameter, which peft matches the patterns against."""
        rank = int(_first_match(self.rank_pattern, module, self.r, deadline))
        alpha = _first_match(self.alpha_pattern, module, self.lora_alpha, deadline)
        return rank, alpha / (math.sqrt(rank) if self.use_rslora else rank)


def matching_deadline() -> float:
    return time.monotonic() + _MATCHING_SECONDS


def _first_match(patterns: Mapping[str, float] | None, module: str, otherwise: float, deadline: float) -> float:
    for pattern, value in (patterns or {}).items():
        if time.monotonic() > deadline:
            raise RefusedError(f"The adapter's rank_pattern and alpha_pattern take too long to match. {MERGE_IT}")
        if re.match(rf"(.*\.)?({pattern})$", module[-200:]):
            return value
    return otherwise


def mlx_refusal(label: str) -> RefusedError:
    return RefusedError(
        f"The adapter {label} is in MLX's format, and only peft's is read. Merge it into its 16-bit base with "
        "mlx_lm.fuse, and submit the result."
    )


def read_lora_config(saved: Mapping[str, Any], label: str) -> LoraConfig:
    if "peft_type" not in saved and _OF_MLX.intersection(saved):
        raise mlx_refusal(label)
    uncovered = [name for name in _NOT_COVERED if saved.get(name)]
    for name, covered in (("init_lora_weights", _LEAVE_THE_BASE), ("peft_type", ["LORA"])):
        if saved.get(name) is not None and saved[name] not in covered:
            uncovered.append(f"{name} {str(saved[name])[:40]}")
    if (task := str(saved.get("task_type")).upper()) in _OTHER_TASKS:
        uncovered.append(f"task_type {task}")
    if uncovered:
        raise RefusedError(
            f"The adapter {label} uses {' and '.join(uncovered)}, which cannot be merged here. {MERGE_IT}"
        )
    try:
        # A null means unset, but to assume a rank or an alpha in its place would change the model.
        stated = {name: value for name, value in saved.items() if value is not None or name in ("r", "lora_alpha")}
        return LoraConfig.model_validate(stated)
    except ValidationError as error:
        faults = " ".join(problems(error, LoraConfig)[:10])
        raise RefusedError(
            f"{ADAPTER_CONFIG_FILE} in {label} cannot be used. {faults} Save the adapter again."
        ) from None
