"""Reads from tokenizer.json what the engine needs to turn ids into text and to know when to stop."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gguf import TokenType

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.tokenizer.files import refusing_malformed

Json = Mapping[str, Any]

# GGUF has no list of end tokens, but llama.cpp stops at a token in any of these roles.
END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_PADDING = re.compile(r"<pad>|<\|pad\|>|\[pad\]", re.IGNORECASE)


class FamilyTokens(Protocol):
    """The part of a `Layout` that concerns its tokens."""

    @property
    def vocab_size(self) -> int: ...
    @property
    def tokens_without_rows(self) -> tuple[str, ...]: ...
    @property
    def own_tokenizer(self) -> str | None: ...
    @property
    def reply_markup(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    kinds: list[TokenType]
    merges: list[tuple[str, str]]
    byte_level: bool
    # Whether it is one of the two kinds of BPE that are written to GGUF.
    is_convertible: bool
    # llama.cpp's names for the kind of tokenizer, and for the way text is split. The second matters only to those who
    # give the engine text.
    model: str
    pre_tokenizer: str
    bos_id: int | None
    eos_ids: tuple[int, ...]
    # The engine never samples these.
    suppressed_ids: tuple[int, ...]


def read_vocabulary(
    tokenizer: Json, settings: Json, model_configs: Sequence[Json], layout: FamilyTokens, label: str
) -> Vocabulary:
    """The vocabulary, padded to the rows of the embedding."""
    with refusing_malformed(label):
        model, size = tokenizer["model"], layout.vocab_size
        decoders = {step["type"] for step in _steps(tokenizer.get("decoder"))}
        byte_level = "ByteLevel" in decoders
        known_style = model.get("merges") if byte_level else model.get("byte_fallback")
        is_bpe, pieces = model.get("type", "BPE") == "BPE", model["vocab"]
        if isinstance(pieces, list):  # Unigram's, each with its score
            pieces = {text: number for number, (text, _) in enumerate(pieces)}
        entries = {number: (text, _kind(text, byte_level)) for text, number in pieces.items()}
        for added in tokenizer.get("added_tokens") or []:
            text = added["content"]
            if _is_stray_padding(added, size) or (text in layout.tokens_without_rows and added["id"] >= size):
                continue
            if text in layout.reply_markup:
                entries[added["id"]] = text, TokenType.USER_DEFINED
            elif added.get("special"):
                entries[added["id"]] = text, TokenType.CONTROL
            # llama.cpp finds a token whole in a text only if it is marked so, and then writes it out as it is spelt.
            # That is wrong for a piece of the model's own, unless its spelling is its text, as Granite's <tool_call>.
            elif entries.get(added["id"], ("",))[0] != text or (byte_level and text.isascii()):
                entries[added["id"]] = text, TokenType.USER_DEFINED
        if max(entries) >= size:
            raise RefusedError(
                f"The tokenizer of {label} has ids up to {max(entries)}, but the embedding has {size} rows. "
                "Call resize_token_embeddings() and save the model again."
            )
        rows = [entries.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(size)]
        ids = {text: number for number, (text, _) in enumerate(rows)}
        if len(ids) < size:
            twice = next(text for number, (text, _) in enumerate(rows) if ids[text] != number)
            raise RefusedError(f"The tokenizer of {label} gives {twice!r} two ids. Remove one of them.")

        own = layout.own_tokenizer if model.get("merges") and not byte_level else None
        if own:  # llama.cpp then begins every text with BOS, as Gemma needs, though not all its tokenizers say so.
            settings = {**settings, "add_bos_token": True}
        return Vocabulary(
            tokens=[text for text, _ in rows],
            kinds=[kind for _, kind in rows],
            merges=[_pair(merge) for merge in model.get("merges") or []],
            byte_level=byte_level,
            is_convertible=bool(is_bpe and known_style and not model.get("end_of_word_suffix")),
            model=own or ("gpt2" if byte_level else "llama"),
            pre_tokenizer=_pre_tokenizer(tokenizer) if byte_level else "default",
            bos_id=_bos_id(tokenizer, settings, ids),
            eos_ids=_eos_ids(settings, model_configs, ids, label),
            suppressed_ids=_suppressed_ids(model_configs, size) if own else (),
        )


def without_stray_padding(content: bytes, tokenizer: Json, size: int) -> bytes:
    """Removes from tokenizer.json a padding token that has no row in the embedding, since a text could spell it."""
    added = tokenizer.get("added_tokens") or []
    kept = [token for token in added if not _is_stray_padding(token, size)]
    return content if len(kept) == len(added) else json.dumps({**tokenizer, "added_tokens": kept}).encode()


def _is_stray_padding(token: Json, size: int) -> bool:
    """Llama 2 was first published with one, and many of its fine-tunes keep it. Nothing is padded here."""
    return bool(_PADDING.fullmatch(token["content"]) and token["id"] >= size)


def _kind(text: str, byte_level: bool) -> TokenType:
    return TokenType.BYTE if not byte_level and re.fullmatch(r"<0x[0-9A-F]{2}>", text) else TokenType.NORMAL


def _pair(merge: str | list[str]) -> tuple[str, str]:
    left, right = merge.split(" ") if isinstance(merge, str) else merge
    return left, right


def _steps(component: Json | None) -> Iterator[Json]:
    """A stage of the tokenizer, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for step in component.get("decoders") or component.get("pretokenizers") or component.get("processors", []):
            yield from _steps(step)
    elif component:
        yield component


def _pre_tokenizer(tokenizer: Json) -> str:
    match list(_steps(tokenizer.get("pre_tokenizer"))):
        case [{"type": "ByteLevel"}]:
            return "gpt-2"
        case [{"type": "Digits"}, {"type": "ByteLevel"}]:
            return "smollm"
        case [{"pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if r"\p{L}+|\p{N}{1,3}" in pattern:
            # The two split alike, but the first takes a word that is in the vocabulary whole, whatever the merges say.
            return "llama-bpe" if tokenizer["model"].get("ignore_merges") else "dbrx"
        case [{"pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if r"\p{L}+|\p{N}|" in pattern:
            return "qwen2"
        case [{"pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if r"[\p{L}\p{M}]+|\p{N}|" in pattern:
            return "qwen35"
        case [{"pattern": {"Regex": str(pattern)}}, {"type": "ByteLevel"}] if r"[\p{Lu}\p{Lt}" in pattern:
            return "tekken"
    return "default"


def _named_id(settings: Json, role: str, ids: Mapping[str, int]) -> int | None:
    token = settings.get(role) or ""
    return ids.get(token if isinstance(token, str) else token["content"])


def _bos_id(tokenizer: Json, settings: Json, ids: Mapping[str, int]) -> int | None:
    """What transformers would put in front of a text."""
    if settings.get("add_bos_token") and (named := _named_id(settings, "bos_token", ids)) is not None:
        return named
    # Only Llama's own tokenizer class lets this setting overrule the template in tokenizer.json.
    if settings.get("add_bos_token") is False and str(settings.get("tokenizer_class")).startswith("Llama"):
        return None
    for step in _steps(tokenizer.get("post_processor")):
        match step:
            case {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": name}}, *_]}:
                return ids[step["special_tokens"][name]["tokens"][0]]
    return None


def _suppressed_ids(model_configs: Sequence[Json], size: int) -> tuple[int, ...]:
    """Gemma 4 may name here the tokens that end an image or a sound."""
    named = (one for config in model_configs for one in config.get("suppress_tokens") or ())
    return tuple(sorted({one for one in named if type(one) is int and 0 <= one < size}))


def _eos_ids(settings: Json, model_configs: Sequence[Json], ids: Mapping[str, int], label: str) -> tuple[int, ...]:
    """Every end token that any file names: fine-tunes often update one file and forget the others."""
    named = [_named_id(settings, "eos_token", ids)]
    for config in model_configs:
        stated = config.get("eos_token_id")
        named += stated if isinstance(stated, list) else [stated]
    ends = tuple(dict.fromkeys(end for end in named if type(end) is int and 0 <= end < len(ids)))
    if not 1 <= len(ends) <= len(END_ROLES):
        raise RefusedError(
            f"{label} names {len(ends)} end-of-text tokens in its vocabulary, and the engine takes 1 to "
            f"{len(END_ROLES)}. Set eos_token_id in config.json and generation_config.json."
        )
    return ends
