"""The terms in which a family describes itself."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

Size = Annotated[int, Field(gt=0, lt=2**31)]
LayerCount = Annotated[int, Field(gt=0, le=512)]  # llama.cpp's own limit
HeadSize = Annotated[int, Field(gt=0, le=4096)]
Positive = Annotated[float, Field(gt=1e-30, lt=1e30)]  # GGUF keeps these as float32

MOST_GPUS = 16

Hyperparameter = int | float | str | list[bool] | list[int]

# Names in GGUF.
EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"
# Names in a checkpoint.
OUTPUT_HEAD = "lm_head.weight"
SCORE_HEAD = "score.weight"


@dataclass(frozen=True)
class Tiling:
    """Transformers keeps together the value heads that share a key head. GGUF has each group's first, then each
    one's second, and so on.
    """

    groups: int
    heads_in_group: int
    head_size: int = 1
    # The rows or columns before this one stay where they are.
    first: int = 0

    def order(self) -> NDArray[np.intp]:
        """For each place in GGUF, the place in the checkpoint."""
        grouped = np.arange(self.groups * self.heads_in_group * self.head_size).reshape(self.groups, -1, self.head_size)
        return np.concatenate([np.arange(self.first), self.first + grouped.swapaxes(0, 1).ravel()])


@dataclass(frozen=True)
class Weight:
    """One tensor: its name in the checkpoint, its name in GGUF, and its shape in the checkpoint."""

    source: str
    target: str
    shape: tuple[int, ...]
    transposed: bool = False
    # Transformers rotates the two halves of each head, GGUF neighbouring pairs, so the rows are interleaved.
    rotary_head_size: int | None = None
    tiled_rows: Tiling | None = None
    tiled_columns: Tiling | None = None
    full_precision: bool = False
    # llama.cpp rounds what it multiplies an F16 matrix by to F16, and these inputs can pass its range.
    large_inputs: bool = False
    # The engine is given (value + plus) * times, where a logarithm's value is its exponential.
    is_logarithm: bool = False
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
        if self.transposed:
            return self.shape[::-1]
        # A convolution is saved with an axis of one in the middle.
        return (self.rows_per_target, math.prod(self.shape[1:]))[: len(self.shape)]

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
    # The keys of config.json that transformers needs, to build the same network. None if it is converted only to GGUF.
    transformers_config: Mapping[str, Any] | None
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
    # The recurrent state of one sequence, whatever its length.
    state_bytes_per_slot: int = 0
    # Tensors that come from the config, not from the checkpoint.
    computed: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # Tokens that the family's own tokenizer has beyond the embedding.
    tokens_without_rows: tuple[str, ...] = ()
    # llama.cpp's name for the family's kind of SentencePiece BPE, if it has one of its own.
    own_tokenizer: str | None = None
    # Special tokens that mark the parts of a reply, so the engine must write them out.
    reply_markup: tuple[str, ...] = ()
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


def text_part(config: dict[str, Any]) -> dict[str, Any]:
    """A model that also sees images nests its config, but the outer one says whether the embeddings are tied."""
    if not isinstance(text := config.get("text_config"), dict):
        return config
    return text | {key: config[key] for key in config.keys() & {"tie_word_embeddings"}}


def without_vision(layout: Layout, modules: str = "vision_tower|multi_modal_projector") -> Layout:
    """For a checkpoint that may hold the text model beside `modules` for images or sound."""
    return replace(
        layout,
        optional_prefix=r"(model\.|language_model\.)+",
        unused=rf"{layout.unused}|\b({modules})\.",
    )


def group_size(*columns: int) -> int:
    """How many 4-bit weights share a scale. 128 is usual, but rounds worse, and few GPU counts divide it evenly."""
    return math.gcd(64, *columns)


class Family(BaseModel):
    """The keys of config.json that matter. A `Literal` refuses the variants that would convert wrongly."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @abstractmethod
    def layout(self) -> Layout: ...
