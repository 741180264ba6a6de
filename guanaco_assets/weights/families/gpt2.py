"""GPT-2."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import model_validator

from guanaco_assets.weights.families.layout import (
    EMBEDDING,
    OUTPUT,
    OUTPUT_HEAD,
    Family,
    LayerCount,
    Layout,
    Positive,
    Size,
    Weight,
)


class Gpt2(Family):
    vocab_size: Size = 50257
    n_positions: Size = 1024
    n_embd: Size = 768
    n_layer: LayerCount = 12
    n_head: Size = 12
    n_inner: Size | None = None
    layer_norm_epsilon: Positive = 1e-5
    tie_word_embeddings: bool = True
    activation_function: Literal["gelu_new", "gelu_fast", "gelu_pytorch_tanh"] = "gelu_new"
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError("n_embd should be a multiple of n_head")
        return self

    @property
    def inner(self) -> int:
        return self.n_inner or 4 * self.n_embd

    def layout(self) -> Layout:
        return Layout(
            gguf_architecture="gpt2",
            hyperparameters={
                "context_length": self.n_positions,
                "embedding_length": self.n_embd,
                "feed_forward_length": self.inner,
                "block_count": self.n_layer,
                "attention.head_count": self.n_head,
                "attention.layer_norm_epsilon": self.layer_norm_epsilon,
            },
            weights=list(self._weights()),
            transformers_config={"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2", **self.model_dump()},
            half_type="F16",  # Its logits lie near -100, where BF16 has steps of a half.
            prefix="transformer.",
            optional_prefix=r"transformer\.",
            unused=r"\.attn\.(masked_)?bias$",
            vocab_size=self.vocab_size,
            width=self.n_embd,
            layers=self.n_layer,
            context_length=self.n_positions,
            kv_heads=self.n_head,
            kv_values_per_token=2 * self.n_layer * self.n_embd,
        )

    def _weights(self) -> Iterator[Weight]:
        width = self.n_embd
        yield Weight("wte.weight", EMBEDDING, (self.vocab_size, width))
        yield Weight("wpe.weight", "position_embd.weight", (self.n_positions, width), full_precision=True)
        for layer in range(self.n_layer):
            for source, target, shape in (
                ("ln_1", "attn_norm", (width,)),
                ("attn.c_attn", "attn_qkv", (width, 3 * width)),
                ("attn.c_proj", "attn_output", (width, width)),
                ("ln_2", "ffn_norm", (width,)),
                ("mlp.c_fc", "ffn_up", (width, self.inner)),
                ("mlp.c_proj", "ffn_down", (self.inner, width)),
            ):
                source, target = f"h.{layer}.{source}", f"blk.{layer}.{target}"
                # GPT-2's Conv1D keeps its matrix as inputs by outputs.
                yield Weight(f"{source}.weight", f"{target}.weight", shape, transposed=len(shape) == 2)
                yield Weight(f"{source}.bias", f"{target}.bias", shape[-1:])
        yield Weight("ln_f.weight", "output_norm.weight", (width,))
        yield Weight("ln_f.bias", "output_norm.bias", (width,))
        if not self.tie_word_embeddings:
            yield Weight(OUTPUT_HEAD, OUTPUT, (self.vocab_size, width))
