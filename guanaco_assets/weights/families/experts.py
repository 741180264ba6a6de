"""What mixtures of experts share, Mixtral and Qwen3-MoE."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from guanaco_assets.weights.families.decoder import Decoder, Module
from guanaco_assets.weights.families.layout import Hyperparameter, Positive, Size, Weight

ExpertCount = Annotated[int, Field(gt=1, le=512)]
_EITHER_COUNT = AliasChoices("num_local_experts", "num_experts")
_USUAL_MATRICES = ("gate_proj", "up_proj", "down_proj")


def expert_weights(
    layer: int, module: str, experts: int, width: int, inner: int, matrices: tuple[str, str, str] = _USUAL_MATRICES
) -> Iterator[Weight]:
    shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    for name, (role, shape) in zip(matrices, shapes.items(), strict=True):
        target = f"blk.{layer}.ffn_{role}_exps.weight"
        for expert in range(experts):
            yield Weight(
                f"layers.{layer}.{module}.{expert}.{name}.weight", target, shape, expert=expert, experts=experts
            )


class Mixture(Decoder):
    # The module that holds the router and the experts, and its names for an expert's gate, up and down matrices.
    block: ClassVar[str] = "mlp"
    expert_matrices: ClassVar[tuple[str, str, str]] = _USUAL_MATRICES

    hidden_act: Literal["silu", "swish"] = "silu"
    num_experts_per_tok: Size

    @property
    @abstractmethod
    def experts(self) -> int: ...

    @model_validator(mode="after")
    def _has_the_experts_it_uses(self) -> Self:
        if self.num_experts_per_tok > self.experts:
            raise ValueError("num_experts_per_tok should not be above the number of experts")
        return self

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {
            **super().hyperparameters(),
            "expert_count": self.experts,
            "expert_used_count": self.num_experts_per_tok,
            "expert_feed_forward_length": self.inner_size,
        }

    def modules(self) -> list[Module]:
        return [module for module in super().modules() if not module.source.startswith("mlp.")]

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        width, inner = self.hidden_size, self.inner_size
        for layer in range(self.num_hidden_layers):
            block = f"layers.{layer}.{self.block}"
            router = f"blk.{layer}.ffn_gate_inp.weight"
            yield Weight(f"{block}.gate.weight", router, (self.experts, width), full_precision=True)
            yield from expert_weights(layer, f"{self.block}.experts", self.experts, width, inner, self.expert_matrices)


class Mixtral(Mixture):
    gguf_architecture = "llama"
    transformers_names = ("MixtralForCausalLM", "mixtral")
    rotates_pairs = True
    default_theta = 1_000_000.0
    block = "block_sparse_moe"
    expert_matrices = ("w1", "w3", "w2")

    num_key_value_heads: Size | None = 8
    max_position_embeddings: Size = 131_072
    rms_norm_eps: Positive = 1e-5
    sliding_window: Size | None = None
    num_local_experts: ExpertCount = Field(default=8, validation_alias=_EITHER_COUNT)
    num_experts_per_tok: Size = 2

    @property
    def experts(self) -> int:
        return self.num_local_experts

    @property
    def context_length(self) -> int:
        """The engine has no window here, which makes no difference to a text that fits in one."""
        return min(self.sliding_window or self.max_position_embeddings, self.max_position_embeddings)


class Qwen3Moe(Mixture):
    gguf_architecture = "qwen3moe"
    transformers_names = ("Qwen3MoeForCausalLM", "qwen3_moe")

    num_key_value_heads: Size | None = 4
    max_position_embeddings: Size = 32_768
    moe_intermediate_size: Size = 768
    num_experts: ExpertCount = Field(default=128, validation_alias=_EITHER_COUNT)
    num_experts_per_tok: Size = 8
    attention_bias: Literal[False] = False
    use_sliding_window: Literal[False] = False
    # The engine has experts in every layer, and always scales the chosen ones' shares to add up to 1.
    norm_topk_prob: Literal[True]
    decoder_sparse_step: Literal[1] = 1
    mlp_only_layers: Annotated[list[int], Field(max_length=0)] | None = None

    @property
    def experts(self) -> int:
        return self.num_experts

    @property
    def inner_size(self) -> int:
        return self.moe_intermediate_size

    def modules(self) -> list[Module]:
        return [*super().modules(), *self.head_norms()]
