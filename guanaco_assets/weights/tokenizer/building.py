"""The parts of which a tokenizer.json is put together."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

Json = dict[str, Any]

TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
# Finding a token's merges takes the square of its length.
_MAX_TOKEN_LENGTH, _MAX_SQUARED_LENGTHS = 1000, 100_000_000


def split_by(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def byte_level_stages(patterns: Sequence[str]) -> dict[str, Json]:
    """Each pattern splits the words that the one before it left."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    steps = [*map(split_by, patterns), byte_level]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": byte_level}


def sentencepiece_stages(prefix: str) -> dict[str, Json]:
    """`prefix` says where a space is added.

    That is `never`; `first`, before a text that has none; `always`, also after a control token; or `legacy`, in both
    places and even before another space.
    """
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(prefix != "never"), "stop": 0},
    ]
    stages: dict[str, Json] = {"decoder": {"type": "Sequence", "decoders": decoders}}
    if prefix in ("first", "always"):
        stages["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prefix, "split": False}
    else:
        prepend = [{"type": "Prepend", "prepend": "▁"}] * (prefix == "legacy")
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        stages["normalizer"] = {"type": "Sequence", "normalizers": [*prepend, spaces]}
    return stages


def merges_by_rank(ranks: Mapping[str, float]) -> list[tuple[str, str]]:
    """For a file that lists no merges: any two tokens that spell a third may join, in the order of the third's rank."""
    if max(map(len, ranks)) > _MAX_TOKEN_LENGTH or sum(len(token) ** 2 for token in ranks) > _MAX_SQUARED_LENGTHS:
        raise ValueError
    return [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=lambda token: (ranks[token], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ranks and token[cut:] in ranks
    ]


def assemble(
    model: Json,
    added: Mapping[int, tuple[str, bool]],
    bos_id: int | None,
    stages: Mapping[str, Json],
    stripping: Collection[int] = (),
) -> bytes:
    """`added` has each token's text, and whether it is special. Those in `stripping` swallow the spaces after them."""
    whole: Json = dict(stages)
    if bos_id is not None and bos_id in added:
        name = added[bos_id][0]
        bos, text = {"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        whole["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [bos, text],
            "pair": [bos, text, bos, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {name: {"id": name, "ids": [bos_id], "tokens": [name]}},
        }
    # A fine-tune may have renamed a reserved token.
    vocab = {added.get(number, (text,))[0]: number for text, number in model["vocab"].items()}
    flags = dict.fromkeys(TOKEN_FLAGS, False)
    tokens = [
        {"id": number, "content": text, "special": special, **flags, "rstrip": number in stripping}
        for number, (text, special) in sorted(added.items())
    ]
    whole = {"version": "1.0", "added_tokens": tokens, **whole, "model": {"type": "BPE", **model, "vocab": vocab}}
    return json.dumps(whole, ensure_ascii=False).encode()
