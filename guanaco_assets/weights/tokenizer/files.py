"""Gives every model a tokenizer.json: its own, or one built from SentencePiece's, Tekken's or GPT-2's files."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gguf import TokenType

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import MetadataReader
from guanaco_assets.weights.tokenizer.building import (
    Json,
    assemble,
    byte_level_stages,
    merges_by_rank,
    sentencepiece_stages,
    split_by,
)
from guanaco_assets.weights.tokenizer.sentencepiece_file import BPE, parse_model
from guanaco_assets.weights.tokenizer.word_patterns import QWEN_WORDS
from guanaco_assets.weights.values import TOKENIZER_FILE

SETTINGS_FILE = "tokenizer_config.json"
_SENTENCEPIECE_FILE = "tokenizer.model"
_TEKKEN_FILE = "tekken.json"
_VOCAB_FILE = "vocab.json"
MERGES_FILE = "merges.txt"
ADDED_TOKENS_FILE = "added_tokens.json"
TOKENIZER_FILES = (TOKENIZER_FILE, _SENTENCEPIECE_FILE, _TEKKEN_FILE, _VOCAB_FILE)
# The first Tekken files do not list their control tokens.
_TEKKEN_CONTROLS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_MAX_TEKKEN_CONTROLS = 100_000
# Byte-level BPE spells a byte as itself if that is visible, and otherwise as the next character from U+0100 on.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
BYTE_SPELLING = {byte: 256 + place for place, byte in enumerate(_INVISIBLE_BYTES)}


def tokenizer_json(files: MetadataReader) -> bytes:
    """The model's tokenizer.json, in UTF-8 with no byte-order mark."""
    name = next((name for name in TOKENIZER_FILES if name in files.source.names), None)
    if name is None:
        raise RefusedError(
            f"{files.source.label} has no {' or '.join(TOKENIZER_FILES)}. Load its tokenizer with AutoTokenizer "
            "and call save_pretrained() to write one."
        )
    with refusing_malformed(files.source.label, name):
        return _READERS[name](files)


@contextmanager
def refusing_malformed(label: str, name: str | None = None) -> Iterator[None]:
    """For a block that takes the shape of a tokenizer's files for granted. `name` is the file to blame."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        subject = f"{name} in {label} is" if name else f"The tokenizer files in {label} are"
        raise RefusedError(f"{subject} malformed. Save the tokenizer again with save_pretrained().") from None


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
        number: (piece.text, piece.kind != TokenType.USER_DEFINED)
        for number, piece in pieces
        if piece.kind in (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
    }
    added |= _added_tokens(files)
    scores = {piece.text: -piece.score for _, piece in pieces if piece.kind == TokenType.NORMAL}
    prefixed = normalizer.add_dummy_prefix and settings.get("add_prefix_space") is not False
    prefix = "first" if settings.get("legacy") is False else "legacy"
    return assemble(
        {"vocab": vocab, "merges": merges_by_rank(scores), "byte_fallback": True},
        added,
        trainer.bos_id if settings.get("add_bos_token", True) else None,
        sentencepiece_stages(prefix if prefixed else "never"),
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
        base64.b64decode(token["token_bytes"]).decode("latin-1").translate(BYTE_SPELLING): token["rank"]
        for token in tekken["vocab"][: config["default_vocab_size"] - reserved]
    }
    vocab = {text: number for number, text in controls.items()} | {text: reserved + n for text, n in ranks.items()}
    return assemble(
        {"vocab": vocab, "merges": merges_by_rank(ranks), "ignore_merges": True},
        {number: (text, True) for number, text in controls.items()},
        vocab.get("<s>"),
        byte_level_stages([config["pattern"]]),
    )


def _from_vocab_and_merges(files: MetadataReader) -> bytes:
    """These two files do not say how text is split into words. The tokenizer's class does, or else the model's."""
    label, settings = files.source.label, files.read_object(SETTINGS_FILE)
    if MERGES_FILE not in files.source.names:
        raise RefusedError(f"{label} has {_VOCAB_FILE}, but no {MERGES_FILE}. Add that file.")
    config = files.read_object("config.json")
    kind = str(settings.get("tokenizer_class") or config.get("model_type") or config["architectures"][0])
    if not kind.lower().startswith(("gpt2", "qwen2", "qwen3")):
        raise RefusedError(
            f"{label} has only {_VOCAB_FILE} and {MERGES_FILE}, and how {kind[:80]} splits text is not known. "
            f"Load the tokenizer with AutoTokenizer and call save_pretrained() to write a {TOKENIZER_FILE}."
        )
    vocab, content = files.read_object(_VOCAB_FILE), files.read(MERGES_FILE)
    lines = [line.split() for line in content.decode(json.detect_encoding(content)).splitlines()]
    merges = [pair for pair in lines if pair and not pair[0].startswith("#version")]
    if any(len(pair) != 2 or not {*pair, "".join(pair)} <= vocab.keys() for pair in merges):
        raise RefusedError(f"{MERGES_FILE} in {label} does not fit {_VOCAB_FILE}. Save the tokenizer again.")
    named = (settings.get(f"{role}_token") or "<|endoftext|>" for role in ("bos", "eos", "unk", "pad"))
    texts = [token if isinstance(token, str) else token["content"] for token in named]
    added = {vocab[text]: (text, True) for text in texts if text in vocab} | _added_tokens(files)
    spaced = bool(settings.get("add_prefix_space"))
    byte_level = {"type": "ByteLevel", "add_prefix_space": spaced, "trim_offsets": True, "use_regex": True}
    stages: dict[str, Json] = {"pre_tokenizer": byte_level, "decoder": byte_level}
    if kind.lower().startswith("qwen"):
        steps = [split_by(QWEN_WORDS), byte_level | {"use_regex": False}]
        stages |= {"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    bos_id = vocab.get(texts[0]) if settings.get("add_bos_token") else None
    return assemble({"vocab": vocab, "merges": merges}, added, bos_id, stages)


def _added_tokens(files: MetadataReader) -> dict[int, tuple[str, bool]]:
    """The text of each, and whether it is special."""
    added = {number: (text, True) for text, number in files.read_object(ADDED_TOKENS_FILE).items()}
    for number, token in (files.read_object(SETTINGS_FILE).get("added_tokens_decoder") or {}).items():
        added[int(number)] = token["content"], bool(token.get("special"))
    return added


_READERS: dict[str, Callable[[MetadataReader], bytes]] = {
    TOKENIZER_FILE: _as_saved,
    _SENTENCEPIECE_FILE: _from_sentencepiece,
    _TEKKEN_FILE: _from_tekken,
    _VOCAB_FILE: _from_vocab_and_merges,
}
