"""Finds in a checkpoint each tensor that its config calls for, under whichever name it was saved."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.families import AlreadyQuantizedError
from guanaco_assets.weights.families.layout import OUTPUT_HEAD, Layout, Weight
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.blocks import row_blocks
from guanaco_assets.weights.tensors.reading import RowReader

# What DDP, torch.compile, FSDP, activation checkpointing, Lightning and peft put into the names of what they wrap.
_WRAPPERS = re.compile(
    r"^((module|_orig_mod|_fsdp_wrapped_module|_forward_module|base_model\.model)\.)+"
    r"|\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
# What GPTQ, AWQ, EXL2, bitsandbytes and FP8 keep beside, or in place of, a matrix.
_OF_QUANTIZERS = (".qweight", ".q_weight", ".scales", ".absmax", ".SCB", ".weight_scale", ".weight_scale_inv")
# Each read may be a request to the hub.
_ROWS_COMPARED_AT_ONCE = 1024
_STACKS = {"gate": ("gate_up_proj", 0, 2), "up": ("gate_up_proj", 1, 2), "down": ("down_proj", 0, 1)}


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def by_plain_name(tensors: Mapping[str, SourceTensor], layout: Layout, label: str) -> dict[str, SourceTensor]:
    """The tensors that writing text needs, named as the layout names them."""
    found: dict[str, SourceTensor] = {}
    for name, tensor in tensors.items():
        if re.search(layout.unused, unwrapped(name)):
            continue
        plain = re.sub(f"^{layout.optional_prefix}", "", unwrapped(name))
        if (other := found.setdefault(plain, tensor)) is not tensor:
            raise RefusedError(
                f"{label} holds one tensor under two names, {other.name[:80]} and {name[:80]}. Save it again with one."
            )
    return found


def require_unquantized(names: Iterable[str], label: str) -> None:
    if packed := next((name for name in names if name.endswith(_OF_QUANTIZERS)), None):
        raise AlreadyQuantizedError(f"{label} is already quantized: it holds {packed[:80]}.")


def model_tensors(tensors: Mapping[str, SourceTensor], layout: Layout, label: str) -> dict[str, SourceTensor]:
    """A whole model's tensors by their plain names, with a matrix for each expert."""
    found = by_plain_name(tensors, layout, label)
    require_unquantized(found, label)
    if adapter := next((name for name in found if ".lora_" in name), None):
        raise RefusedError(
            f"{label} holds an unmerged LoRA adapter, such as {adapter[:80]}. Save the adapter alone with "
            "save_pretrained(), or call merge_and_unload() first."
        )
    for saved, name, tensor in list(_experts_as_loaded(found, layout)):
        found.pop(saved, None)
        found[name] = tensor
    return found


def _experts_as_loaded(found: Mapping[str, SourceTensor], layout: Layout) -> Iterator[tuple[str, str, SourceTensor]]:
    """Transformers 5 stacks a layer's experts in memory, and trainers that save its state keep them so."""
    for weight in layout.weights:
        if weight.source in found or not (
            part := re.fullmatch(r"blk\.(\d+)\.ffn_(\w+)_(exps|inp)\.weight", weight.target)
        ):
            continue
        if part[3] == "inp":
            if router := found.get(saved := f"layers.{part[1]}.mlp.gate.weight"):
                yield saved, weight.source, router
            continue
        kind, place, joined = _STACKS[part[2]]
        module = weight.source.rsplit(".", 3)[0].replace("block_sparse_moe", "mlp")
        stack = found.get(saved := f"{module}.{kind}")
        rows, columns = weight.shape
        if stack and stack.dtype in FLOAT_BYTES and stack.shape == (weight.experts, joined * rows, columns):
            offset = stack.offset + (weight.expert * joined + place) * rows * columns * FLOAT_BYTES[stack.dtype]
            yield saved, weight.source, replace(stack, name=weight.source, shape=weight.shape, offset=offset)


def same_matrix(first: SourceTensor, second: SourceTensor, read: RowReader, *, whole: bool) -> bool:
    """Unless `whole`, only the first, middle and last rows are compared."""
    if replace(first, name=second.name) == second:
        return True
    plain = all(type(one) is SourceTensor and one.dtype in FLOAT_BYTES for one in (first, second))
    if not plain or first.shape != second.shape or len(first.shape) != 2 or not math.prod(first.shape):
        return False
    count = first.shape[0]
    blocks = (
        row_blocks(first.shape, _ROWS_COMPARED_AT_ONCE)
        if whole
        else [range(row, row + 1) for row in (0, count // 2, count - 1)]
    )
    return all(np.array_equal(read(first, rows)(), read(second, rows)(), equal_nan=True) for rows in blocks)


def match_tensors(layout: Layout, tensors: Mapping[str, SourceTensor], label: str) -> list[tuple[Weight, SourceTensor]]:
    """A score head comes last."""
    found, matched = dict(tensors), []
    for weight in filter(None, (*layout.weights, layout.score_head)):
        tensor = found.pop(weight.source, None)
        if tensor is None and weight.source == OUTPUT_HEAD:
            raise RefusedError(
                f"{label} has no output head ({OUTPUT_HEAD}), and its embeddings are not tied. "
                "Save it as a causal language model, or set tie_word_embeddings if they are tied."
            )
        if tensor is None:
            raise RefusedError(
                f"{label} lacks the tensor {weight.source}, which config.json calls for. Save the model again."
            )
        require_floats(tensor, label)
        if tensor.shape != weight.shape:
            raise RefusedError(
                f"{tensor.name} in {label} has the shape {list(tensor.shape)}, but config.json calls for "
                f"{list(weight.shape)}. Mend the config, or save the model again."
            )
        matched.append((weight, tensor))
    if found:
        raise RefusedError(
            f"{label} holds tensors that config.json has no place for, such as {min(found)[:80]}. "
            "Mend the config, or save the model without them."
        )
    return matched


def require_floats(tensor: SourceTensor, label: str) -> None:
    if tensor.dtype not in FLOAT_BYTES:
        raise RefusedError(f"{tensor.name} in {label} is of type {tensor.dtype[:20]}. Save it as BF16, F16 or F32.")
