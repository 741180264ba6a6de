"""Gives every model a tokenizer.json: its own, or one built from SentencePiece's or Tekken's file."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import MetadataReader
from guanaco_assets.weights.tokenizer.sentencepiece_file import BPE, PieceKind, parse_model
from guanaco_assets.weights.values import TOKENIZER_FILE

Json = dict[str, Any]

SETTINGS_FILE = "tokenizer_config.json"
_SENTENCEPIECE_FILE = "tokenizer.model"
_TEKKEN_FILE = "tekken.json"
_ADDED_TOKENS_FILE = "added_tokens.json"
TOKENIZER_FILES = (TOKENIZER_FILE, _SENTENCEPIECE_FILE, _TEKKEN_FILE)
# The first Tekken files do not list their control tokens.
_TEKKEN_CONTROLS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_MAX_TEKKEN_CONTROLS = 100_000
_MAX_TOKEN_LENGTH = 1000  # Finding a token's merges takes the square of its length.
# Byte-level BPE spells a byte as itself if that is visible, and otherwise as the next character from U+0100 on.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_SPELLING = {byte: 256 + place for place, byte in enumerate(_INVISIBLE_BYTES)}


def tokenizer_json(files: MetadataReader) -> bytes:
    """The model's tokenizer.json, in UTF-8 with no byte-order mark."""
    name = next((name for name in TOKENIZER_FILES if name in files.source.names), None)
    if name is None:
        raise RefusedError(
            f"{files.source.label} has no {' or '.join(TOKENIZER_FILES)}. Load its tokenizer with AutoTokenizer "
            "and call save_pretrained() to write one."
        )
    try:
        return _READERS[name](files)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise RefusedError(
            f"{name} in {files.source.label} is malformed. Save the tokenizer again with save_pretrained()."
        ) from None


def _as_saved(files: MetadataReader) -> bytes:
    content = files.read(TOKENIZER_FILE)
    return content.decode(json.detect_encoding(content)).encode()


def _from_sentencepiece(files: MetadataReader) -> bytes:
    model = parse_model(files.read(_SENTENCEPIECE_FILE))
    trainer, normalizer = model.trainer, model.normalizer
    rewrites_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    if trainer.model_type != BPE or not trainer.byte_fallback or rewrites_text:
        raise RefusedError(
            f"{_SENTENCEPIECE_FILE} in {files.source.label} is not of Llama's kind (BPE with byte fallback, and no "
            f"normalization). Load it with AutoTokenizer and call save_pretrained() to write a {TOKENIZER_FILE}."
        )
    settings, pieces = files.read_object(SETTINGS_FILE), list(enumerate(model.pieces))
    vocab = {piece.text: number for number, piece in pieces}
    added = {
        number: (piece.text, piece.kind != PieceKind.USER_DEFINED)
        for number, piece in pieces
        if piece.kind in (PieceKind.UNKNOWN, PieceKind.CONTROL, PieceKind.USER_DEFINED)
    }
    added |= {number: (text, True) for text, number in files.read_object(_ADDED_TOKENS_FILE).items()}
    for number, token in (settings.get("added_tokens_decoder") or {}).items():
        added[int(number)] = token["content"], bool(token.get("special"))
    scores = {piece.text: -piece.score for _, piece in pieces if piece.kind == PieceKind.NORMAL}
    prefixed = normalizer.add_dummy_prefix and settings.get("add_prefix_space") is not False
    stages: dict[str, Json] = {}
    if prefixed and settings.get("legacy") is False:  # A space before the text, but none after a control token.
        stages["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    else:
        prefix = [{"type": "Prepend", "prepend": "▁"}] * prefixed
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        stages["normalizer"] = {"type": "Sequence", "normalizers": [*prefix, spaces]}
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(prefixed), "stop": 0},
    ]
    return _assemble(
        {"vocab": vocab, "merges": _merges(scores), "byte_fallback": True},
        added,
        trainer.bos_id if settings.get("add_bos_token", True) else None,
        decoder={"type": "Sequence", "decoders": decoders},
        **stages,
    )


def _from_tekken(files: MetadataReader) -> bytes:
    tekken = files.read_object(_TEKKEN_FILE)
    config = tekken["config"]
    reserved = config["default_num_special_tokens"]
    if not 0 < reserved <= _MAX_TEKKEN_CONTROLS:
        raise ValueError(reserved)
    named = {token["rank"]: token["token_str"] for token in tekken.get("special_tokens") or []}
    named = named or dict(enumerate(_TEKKEN_CONTROLS))
    controls = {number: named.get(number, f"<SPECIAL_{number}>") for number in range(reserved)}
    ranks = {
        base64.b64decode(token["token_bytes"]).decode("latin-1").translate(_BYTE_SPELLING): token["rank"]
        for token in tekken["vocab"][: config["default_vocab_size"] - reserved]
    }
    vocab = {text: number for number, text in controls.items()} | {text: reserved + n for text, n in ranks.items()}
    split = {"type": "Split", "pattern": {"Regex": config["pattern"]}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    return _assemble(
        {"vocab": vocab, "merges": _merges(ranks), "ignore_merges": True},
        {number: (text, True) for number, text in controls.items()},
        vocab.get("<s>"),
        pre_tokenizer={"type": "Sequence", "pretokenizers": [split, byte_level]},
        decoder=byte_level,
    )


def _merges(ranks: Mapping[str, float]) -> list[tuple[str, str]]:
    """Neither file lists merges: any two tokens that spell a third may join, in the order of the third's rank."""
    if max(map(len, ranks)) > _MAX_TOKEN_LENGTH:
        raise ValueError
    return [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=lambda token: (ranks[token], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ranks and token[cut:] in ranks
    ]


def _assemble(model: Json, added: Mapping[int, tuple[str, bool]], bos_id: int | None, **stages: Json) -> bytes:
    if bos_id is not None and bos_id in added:
        name = added[bos_id][0]
        bos, text = {"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        stages["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [bos, text],
            "pair": [bos, text, bos, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {name: {"id": name, "ids": [bos_id], "tokens": [name]}},
        }
    # A fine-tune may have renamed a reserved token.
    vocab = {added.get(number, (text,))[0]: number for text, number in model["vocab"].items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokens = [{"id": n, "content": text, "special": special, **flags} for n, (text, special) in sorted(added.items())]
    whole = {"version": "1.0", "added_tokens": tokens, **stages, "model": {"type": "BPE", **model, "vocab": vocab}}
    return json.dumps(whole, ensure_ascii=False).encode()


_READERS: dict[str, Callable[[MetadataReader], bytes]] = {
    TOKENIZER_FILE: _as_saved,
    _SENTENCEPIECE_FILE: _from_sentencepiece,
    _TEKKEN_FILE: _from_tekken,
}
