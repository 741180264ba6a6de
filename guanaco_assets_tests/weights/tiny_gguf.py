"""Tiny GGUF files, written by the `gguf` package."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType, GGUFWriter, TokenType

from guanaco_assets.weights.gguf.reading import read_gguf
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.tokenizer.files import BYTE_SPELLING

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>assistant:"
CONTROLS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WIDTH = 32


def spelt(data):
    return data.decode("latin-1").translate(BYTE_SPELLING)


def vocabulary(pieces=("Ġa",), merges=("Ġ a",), model="gpt2", user_defined=("<think>",), byte_level=None, **more):
    """The keys of a tokenizer that has the control tokens, the single bytes, and then these."""
    byte_level = model == "gpt2" if byte_level is None else byte_level
    kinds = dict.fromkeys(CONTROLS, TokenType.CONTROL)
    if byte_level:
        kinds |= {spelt(bytes([byte])): TokenType.NORMAL for byte in range(256)}
    else:
        kinds |= dict.fromkeys(BYTES, TokenType.BYTE)
    kinds |= dict.fromkeys(pieces, TokenType.NORMAL) | dict.fromkeys(user_defined, TokenType.USER_DEFINED)
    keys = {"model": model, "pre": "gpt-2", "tokens": list(kinds), "token_type": [int(kind) for kind in kinds.values()]}
    keys |= {"bos_token_id": 1, "eos_token_id": 2}
    keys |= {"scores": [-float(n) for n in range(len(kinds))]} if model == "llama" else {"merges": list(merges)}
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | more).items()}


def write_gguf(path, keys=None, tensors=None, *, architecture="llama", layers=2, **options):
    """None in `keys` or `tensors` removes one. A tensor is a shape, or a shape and a type. `options` are the writer's.

    A key that begins with a dot is the architecture's.
    """
    keys = {
        ".context_length": 2048,
        ".embedding_length": WIDTH,
        ".block_count": layers,
        ".feed_forward_length": WIDTH,
        ".attention.head_count": 4,
        ".attention.head_count_kv": 2,
        ".attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.chat_template": TEMPLATE,
        **vocabulary(),
        **(keys or {}),
    }
    shapes = {"token_embd.weight": (len(keys["tokenizer.ggml.tokens"] or "a"), WIDTH), "output_norm.weight": (WIDTH,)}
    for layer in range(layers):
        own = dict.fromkeys(("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH))
        own |= dict.fromkeys(("attn_k", "attn_v"), (WIDTH // 2, WIDTH))
        own |= dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,))
        shapes |= {f"blk.{layer}.{name}.weight": shape for name, shape in own.items()}

    path.parent.mkdir(parents=True, exist_ok=True)
    writer, random = GGUFWriter(path, architecture, **options), np.random.default_rng(0)
    for key, value in keys.items():
        if value is not None:
            kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
            writer.add_key_value(architecture + key if key.startswith(".") else key, value, kind)
    for name, shape in (shapes | (tensors or {})).items():
        if shape and isinstance(shape[-1], str):
            kind = GGMLQuantizationType[shape[-1]]
            values, size = GGML_QUANT_SIZES[kind]
            writer.add_tensor(name, np.zeros((shape[0], shape[1] // values * size), np.uint8), raw_dtype=kind)
        elif shape:
            writer.add_tensor(name, random.normal(0, 0.2, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def source_of(folder):
    return LocalSource("models", {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.*")})


def ready_of(path):
    return read_gguf(source_of(path.parent), path.name)
