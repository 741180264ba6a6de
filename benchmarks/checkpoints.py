"""Synthetic BF16 checkpoints of real sizes, filled with noise."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from guanaco_assets.weights.families import describe

_MISTRAL = {"architectures": ["MistralForCausalLM"], "vocab_size": 32768, "rope_theta": 1e6, "sliding_window": None}
_SMALL = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 13, "num_attention_heads": 32}
SIZES = {
    "0.7B": _SMALL,
    "0.7B-experts": _SMALL | {"architectures": ["MixtralForCausalLM"], "num_hidden_layers": 2},
    "3B": {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28, "num_attention_heads": 24},
    "7B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32},
}
_TENSORS_IN_A_SHARD = 45
_BF16_BYTES = 2
_RANK = 64


def write_checkpoint(folder: Path, size: str, *, sharded: bool = True) -> int:
    """Returns the number of parameters."""
    folder.mkdir()
    config = _MISTRAL | SIZES[size] | {"eos_token_id": 0}
    shapes = [(weight.source, weight.shape) for weight in describe(config, size)[1].weights]
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    documents: dict[str, object] = {
        "config.json": config,
        "tokenizer.json": {"model": {"type": "BPE", "byte_fallback": True, "vocab": vocab, "merges": []}},
    }
    shards = {"model.safetensors": shapes}
    if sharded:
        step = _TENSORS_IN_A_SHARD
        shards = {
            f"model-{first:05}.safetensors": shapes[first : first + step] for first in range(0, len(shapes), step)
        }
        places = {name: file for file, held in shards.items() for name, _ in held}
        documents["model.safetensors.index.json"] = {"weight_map": places}
    for name, held in shards.items():
        _write_noise(folder / name, dict(sorted(held)))  # Saved by name, as safetensors does it.
    for name, content in documents.items():
        (folder / name).write_text(json.dumps(content))
    return sum(math.prod(shape) for _, shape in shapes)


def write_adapter(folder: Path, base: Path) -> Path:
    """A LoRA of rank 64 on every linear layer."""
    folder.mkdir()
    shapes = {}
    for weight in describe(json.loads((base / "config.json").read_text()), base.name)[1].linear_weights:
        module, (rows, columns) = f"base_model.model.model.{weight.source.removesuffix('.weight')}", weight.shape
        shapes |= {f"{module}.lora_A.weight": (_RANK, columns), f"{module}.lora_B.weight": (rows, _RANK)}
    _write_noise(folder / "adapter_model.safetensors", shapes)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": _RANK, "lora_alpha": _RANK}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def _write_noise(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * _BF16_BYTES
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)
    noise, text = (values.view("<u4") >> 16).astype("<u2").tobytes(), json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for written in range(0, end, len(noise)):
            file.write(noise[: end - written])
