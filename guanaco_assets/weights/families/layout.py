"""The terms in which a family describes itself."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Size = Annotated[int, Field(gt=0, lt=2**31)]
LayerCount = Annotated[int, Field(gt=0, le=512)]  # llama.cpp's own limit
HeadSize = Annotated[int, Field(gt=0, le=4096)]
Positive = Annotated[float, Field(gt=1e-30, lt=1e30)]  # GGUF keeps these as float32

MOST_GPUS = 16

Hyperparameter = int | float | str | list[bool]

# Names in GGUF.
EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"
# Names in a checkpoint.
OUTPUT_HEAD = "lm_head.weight"
SCORE_HEAD = "score.weight"


@dataclass(frozen=True)
class Weight:
    """One tensor: its name in the checkpoint, its name in GGUF, and its shape in the checkpoint."""

    source: str
    target: str
    shape: tuple[int, ...]
    transposed: bool = False
    # Transformers rotates the two halves of each head, GGUF neighbouring pairs, so the rows are interleaved.
    rotary_head_size: int | None = None
    full_precision: bool = False
    # llama.cpp rounds what it multiplies an F16 matrix by to F16, and these inputs can pass its range.
    large_inputs: bool = False
    # The engine is given (value + plus) * times.
    plus: float = 0
    times: float = 1
    # GGUF stacks the matrices of a layer's experts into one tensor.
    expert: int = 0
    experts: int = 0
    # Where GGUF keeps a fused matrix as two, its name for the second half of the rows.
    second_half: str | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, self.second_half) if self.second_half else (self.target,)

    @property
    def rows_per_target(self) -> int:
        return self.shape[0] // len(self.targets)

    @property
    def target_shape(self) -> tuple[int, ...]:
        if self.experts:
            return self.experts, *self.shape
        return self.shape[::-1] if self.transposed else (self.rows_per_target, *self.shape[1:])

    @property
    def is_linear(self) -> bool:
        """Whether compressed-tensors can hold it: not an embedding, a head, a router or GPT-2's Conv1D."""
        in_a_layer = len(self.shape) == 2 and self.target.startswith("blk.")
        return in_a_layer and not (self.transposed or self.full_precision)


@dataclass(frozen=True)
class Layout:
    gguf_architecture: str
    # GGUF's keys, without the architecture in front.
    hyperparameters: Mapping[str, Hyperparameter]
    weights: Sequence[Weight]
    # The keys of config.json that transformers needs, to build the same network.
    transformers_config: Mapping[str, Any]
    # What transformers puts in front of each name but the head's.
    prefix: str
    # A pattern for what checkpoints may or may not put in front of each name.
    optional_prefix: str
    # A pattern found in the names of tensors that writing text does not need.
    unused: str
    vocab_size: int
    width: int
    layers: int
    context_length: int
    kv_heads: int
    kv_values_per_token: int
    # Tensors that come from the config, not from the checkpoint.
    computed: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # Tokens that the family's own tokenizer has beyond the embedding.
    tokens_without_rows: tuple[str, ...] = ()
    # The 16-bit type that the family needs. Otherwise it is the checkpoint's, or BF16.
    half_type: str | None = None
    # The numbers of GPUs among which each layer can be divided.
    gpu_splits: tuple[int, ...] = (1,)
    score_head: Weight | None = None
    warnings: tuple[str, ...] = ()

    @cached_property
    def head(self) -> str:
        """GGUF's name for the matrix that gives the logits."""
        return OUTPUT if any(weight.target == OUTPUT for weight in self.weights) else EMBEDDING

    @property
    def embedding_source(self) -> str:
        return next(weight.source for weight in self.weights if weight.target == EMBEDDING)

    @cached_property
    def linear_weights(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.is_linear]

    @property
    def group_size(self) -> int:
        return group_size(*(weight.shape[1] for weight in self.linear_weights))


def without_vision(layout: Layout) -> Layout:
    """For a checkpoint that may hold the text model beside one that sees images."""
    return replace(
        layout,
        optional_prefix=r"(model\.|language_model\.)+",
        unused=rf"{layout.unused}|\b(vision_tower|multi_modal_projector)\.",
    )


def group_size(*columns: int) -> int:
    """How many 4-bit weights share a scale. 128 is usual, but rounds worse, and few GPU counts divide it evenly."""
    return math.gcd(64, *columns)


class Family(BaseModel):
    """The keys of config.json that matter. A `Literal` refuses the variants that would convert wrongly."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @abstractmethod
    def layout(self) -> Layout: ...
