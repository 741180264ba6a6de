"""Whatever a GGUF file holds, it is refused in words, or gives a tokenizer that loads."""

import os
import struct
import tracemalloc
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from gguf import GGUFEndian
from hypothesis import given, settings
from hypothesis import strategies as st

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.weights.gguf.reading import read_gguf
from guanaco_assets.weights.model import read_model
from guanaco_assets_tests.weights.tiny_gguf import ready_of, vocabulary, write_gguf

fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)))
TOKENIZERS = {kind: vocabulary(["▁a", "▁", "a"], ["▁ a"], kind) for kind in ("gpt2", "llama", "gemma4")}
SOME_TOKENS = TOKENIZERS["gpt2"]["tokenizer.ggml.tokens"]
KEYS = [
    *TOKENIZERS["llama"] | TOKENIZERS["gpt2"],
    *(f"tokenizer.ggml.{key}" for key in ("add_bos_token", "add_space_prefix", "metaspace.prepend_scheme")),
    *(f"general.{key}" for key in ("file_type", "type", "alignment", "sampling.temp", "sampling.top_k")),
    *(f".attention.{key}" for key in ("head_count", "head_count_kv", "key_length", "shared_kv_layers", "causal")),
    *(".attention.sliding_window_pattern", ".block_count", ".nextn_predict_layers", ".context_length", "split.count"),
    "tokenizer.chat_template",
]
SCALARS = st.sampled_from([0, 1, 2, 3, 2**31 - 1, -1.0, 0.5, float("nan"), float("inf"), True, "", " ", "\x1b[2J"])
VALUES = st.none() | SCALARS | st.builds(lambda one, count: [one] * count, SCALARS, st.sampled_from([1, 2, 263]))


class InMemory:
    """One file. Its size may be larger than its data, and zeros follow then."""

    label, names = "memory", ("m.gguf",)

    def __init__(self, data, size=None):
        self.data, self.size = data, len(data) if size is None else size

    def read(self, name, start, length):
        return self.data[start : start + length].ljust(min(length, self.size - start), b"\0"), self.size


@cache
def sound(kind="gpt2"):
    with TemporaryDirectory() as folder:
        return write_gguf(Path(folder) / "m.gguf", TOKENIZERS[kind]).read_bytes()


def patched(after, skip, layout, *values):
    """The sound file, with other numbers `skip` bytes after a text in it."""
    data = bytearray(sound())
    struct.pack_into(f"<{layout}", data, data.index(after) + len(after) + skip, *values)
    return bytes(data)


MATRIX = b"blk.0.attn_q.weight"
LIES = {
    "is empty": lambda: b"",
    "does not begin with GGUF": lambda: b"<html>Sign in</html>",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "version 1 of GGUF": lambda: patched(b"GGUF", 0, "I", 1),
    "version 4 of GGUF": lambda: patched(b"GGUF", 0, "I", 4),
    "truncated.*the header runs to byte": lambda: sound()[:2000],
    "truncated.*its header describes": lambda: sound()[:-1],
    "damaged: its header describes": lambda: sound() + bytes(64),
    "claims 1,099,511,627,776 tensors": lambda: patched(b"GGUF", 4, "Q", 2**40),
    "claims 1,099,511,627,776 keys": lambda: patched(b"GGUF", 12, "Q", 2**40),
    "entries in tokenizer.ggml.tokens": lambda: patched(b"ggml.tokens", 8, "Q", 2**63),
    "runs to byte 4,611,686": lambda: patched(b"general.architecture", 4, "Q", 2**62),
    "not UTF-8": lambda: patched(b"general.architecture", 4, "Q", 2**20) + b"\xff" * 2**20,
    "has the type 13, which no value may have": lambda: patched(b"general.architecture", 0, "I", 13),
    "has the type 9, which no value may have": lambda: patched(b"ggml.tokens", 4, "I", 9),
    "the key 'tokenizer.ggml.bos_token_id' twice": lambda: sound().replace(b"eos_token_id", b"bos_token_id"),
    "the tensor blk.0.attn_k.weight twice": lambda: sound().replace(b"0.attn_v", b"0.attn_k"),
    "has 5 dimensions": lambda: patched(MATRIX, 0, "I", 5),
    "attn_output.weight overlaps blk.0.attn_q.weight": lambda: patched(MATRIX, 4, "QQ", 2**40, 2**40),
    "leaves a gap after blk.0.attn_q.weight": lambda: patched(MATRIX, 20, "I", 1),
    "attn_q.weight overlaps": lambda: patched(MATRIX, 24, "Q", 0),
    "which Q4_K cannot hold": lambda: patched(MATRIX, 20, "I", 12),
    "the type 31, which the bundled llama.cpp does not have": lambda: patched(MATRIX, 20, "I", 31),
}


@pytest.mark.parametrize("words", LIES)
def test_a_file_that_is_not_as_its_header_says_is_refused(words):
    with pytest.raises(RefusedError, match=words):
        read_gguf(InMemory(LIES[words]()), None)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("big-endian", {"endianess": GGUFEndian.BIG}),
        ("alignment, 48, is not a power of two", {"keys": {"general.alignment": 48}}),
        ("is an adapter", {"keys": {"general.type": "adapter"}}),
        ("an embedding model", {"architecture": "nomic-bert"}),
        ("an embedding model", {"architecture": "qwen3", "keys": {".pooling_type": 3}}),
        ("an embedding model", {"keys": {".attention.causal": False}}),
        ("projector", {"architecture": "clip"}),
        (
            "only a model's draft layers",
            {
                "layers": 0,
                "keys": {".block_count": 3, ".nextn_predict_layers": 1},
                "tensors": {"blk.2.nextn.enorm.weight": (32,)},
            },
        ),
        ("holds no tensors", {"layers": 0, "tensors": {"token_embd.weight": None, "output_norm.weight": None}}),
        (
            "261 tokens and a width of 32, but token_embd.weight is 260 by 32",
            {"tensors": {"token_embd.weight": (260, 32)}},
        ),
        ("claims 3 layers, and it has tensors for 2", {"keys": {".block_count": 3}}),
        ("claims 1 layers, and it has tensors for 2", {"keys": {".block_count": 1}}),
        ("block_count is not a count", {"keys": {".block_count": "2"}}),
        ("context_length is missing", {"keys": {".context_length": None}}),
        ("head_count_kv has 1 entries, where 2 are needed", {"keys": {".attention.head_count_kv": [2]}}),
        ("has '<s>' twice", {"keys": {"tokenizer.ggml.tokens": [*SOME_TOKENS[:260], "<s>"]}}),
        ("no end-of-text token", {"keys": {"tokenizer.ggml.eos_token_id": 999}}),
        ("far longer than any model's", {"keys": vocabulary(["a" * n for n in range(1, 800)], model="llama")}),
    ],
)
def test_a_file_that_holds_no_sound_language_model_is_refused(tmp_path, words, options):
    with pytest.raises(RefusedError, match=words):
        ready_of(write_gguf(tmp_path / "m.gguf", **options))


@pytest.mark.parametrize(("after", "skip"), [(b"general.architecture", 4), (b"ggml.token_type", 8)])
def test_a_false_length_that_fits_in_a_large_file_takes_no_memory(after, skip):
    source = InMemory(patched(after, skip, "Q", 10**9), size=10**11)
    tracemalloc.start()
    try:
        with pytest.raises(RefusedError, match="its header claims"):
            read_gguf(source, None)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def is_refused_or_usable(data):
    try:
        ready = read_model(InMemory(data), None, None, reward=False, adapted=False, at_hand=True)
    except RefusedError as error:
        return len(str(error)) < 1000
    ready.facts.model_dump_json()
    tokenizer = PromptTokenizer(ready.companions["tokenizer.json"], ready.facts.bos_token_id)
    return tokenizer.count("a é\n") > 0 and ready.facts.kv_bytes_per_token >= 0


@fuzzing
@given(st.sampled_from(list(TOKENIZERS)), st.data())
def test_any_bytes_in_a_header(kind, data):
    content = bytearray(sound(kind))
    # Most of a header is its vocabulary, so half of the changes go just after a name.
    names = [at + 7 for at in range(12_000) if content[at : at + 7] in (b".weight", b"_length", b"k_count", b".tokens")]
    places = st.integers(0, 10_000) | st.builds(int.__add__, st.sampled_from(names), st.integers(0, 30))
    for place, change in data.draw(st.lists(st.tuples(places, st.binary(min_size=1, max_size=8)), max_size=3)):
        content[place : place + len(change)] = change
    assert is_refused_or_usable(bytes(content))


@fuzzing
@given(st.sampled_from(list(TOKENIZERS)), st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
def test_any_values_in_a_header(kind, changes):
    if not isinstance(changes.get("tokenizer.ggml.tokens"), list | None):
        changes["tokenizer.ggml.tokens"] = "text"
    with TemporaryDirectory() as folder:
        assert is_refused_or_usable(write_gguf(Path(folder) / "m.gguf", TOKENIZERS[kind] | changes).read_bytes())
