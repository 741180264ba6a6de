"""Builds a tokenizer.json from a GGUF file's header."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gguf import TokenType

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.control_tokens import END_NAMES
from guanaco_assets.weights.families.gemma4 import MARKUP
from guanaco_assets.weights.gguf.bundled import NEWER_ENGINE
from guanaco_assets.weights.gguf.header import Header
from guanaco_assets.weights.tokenizer.building import (
    Json,
    assemble,
    byte_level_stages,
    merges_by_rank,
    sentencepiece_stages,
)
from guanaco_assets.weights.tokenizer.vocabulary import END_ROLES
from guanaco_assets.weights.tokenizer.word_patterns import WORD_SPLITTING
from guanaco_assets.weights.values import TOKENIZER_FILE

_KEY = "tokenizer.ggml."
_MAX_TOKENS = 1_000_000
# Each role in a chat template, and its name in a header.
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding", "mask": "mask"}
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
# These have merges as GPT-2 has, but spell text as SentencePiece does.
_SPELT_AS_TEXT = ("gemma4", "sarvam-moe")
_ENDS = (*END_NAMES, "<|eot|>")  # The bundled llama.cpp does not know this one by its name.


class UnknownTokenizerError(RefusedError):
    """The header is sound, but does not give what is needed to tokenize as the model does."""


class _Method(NamedTuple):
    model: Json
    stages: dict[str, Json]


class GgufTokenizer:
    def __init__(self, header: Header, architecture: str) -> None:
        self._header, self._architecture = header, architecture
        self._model = header.text(f"{_KEY}model")
        self._pre = "gemma4" if self._model == "gemma4" else header.text(f"{_KEY}pre") or "default"
        tokens = header.texts(f"{_KEY}tokens") or []
        if not 0 < len(tokens) <= _MAX_TOKENS:
            raise header.damaged(f"its vocabulary has {len(tokens):,} tokens")
        self.tokens = [text or f"[EMPTY_{number}]" for number, text in enumerate(tokens)]  # as llama.cpp names them
        self.ids = {text: number for number, text in enumerate(self.tokens)}
        if len(self.ids) < len(tokens):
            twice = next(text for number, text in enumerate(self.tokens) if self.ids[text] != number)
            raise header.damaged(f"its vocabulary has {twice[:80]!r} twice")
        self._kinds = header.numbers(f"{_KEY}token_type", len(tokens)) or [TokenType.NORMAL] * len(tokens)

    @property
    def is_vague(self) -> bool:
        """Whether the header leaves it to llama.cpp's defaults how a text is split, or where spaces are added."""
        if self._model == "llama":
            return self._header.flag(f"{_KEY}add_space_prefix") is None
        return self._pre == "default"

    @property
    def warnings(self) -> list[str]:
        """What is doubtful in the tokenizer that `build` gives."""
        warning = (
            f"{self._header.label} does not say how text is split into words, so llama.cpp's default is used, which "
            f"can make replies worse. Convert the model again, or put its {TOKENIZER_FILE} beside the file."
        )
        return [warning] * (self._model == "gpt2" and self.is_vague)

    @property
    def engine_warnings(self) -> list[str]:
        """llama.cpp loads no file whose way of splitting it does not know, even if it is only ever given ids."""
        warning = (
            f"The bundled llama.cpp may not know the tokenizer {self._pre[:80]!r}, and then cannot load this model. "
            f"{NEWER_ENGINE}"
        )
        return [warning] * (self._model == "gpt2" and self._pre not in (*WORD_SPLITTING, *_SPELT_AS_TEXT))

    @property
    def bos_id(self) -> int | None:
        """What goes first in a prompt, if anything."""
        adds = self._header.flag(f"{_KEY}add_bos_token")
        if adds is None:
            adds = self._model == "llama" or (self._pre in WORD_SPLITTING and WORD_SPLITTING[self._pre].adds_bos)
        # The first files of Gemma 4 say that it has none, wrongly.
        return self._id_of("bos") if adds or self._pre == "gemma4" else None

    @property
    def eos_ids(self) -> tuple[int, ...]:
        ends = [*map(self._id_of, END_ROLES), *map(self.ids.get, _ENDS)]
        # In gpt-oss and Solar it ends only one message of a reply.
        goes_on = self.ids.get("<|end|>") if {"<|call|>", "<|calls|>"} & self.ids.keys() else None
        if found := tuple(dict.fromkeys(end for end in ends if end is not None and end != goes_on)):
            return found
        raise RefusedError(
            f"{self._header.label} names no end-of-text token, so no reply would end. Set eos_token_id in the "
            "model's config.json, and convert it again."
        )

    @property
    def special_tokens(self) -> dict[str, str]:
        named = {f"{role}_token": self._id_of(name) for role, name in _ROLES.items()}
        return {role: self.tokens[number] for role, number in named.items() if number is not None}

    @property
    def markers(self) -> set[str]:
        """The tokens that are no ordinary text."""
        return {*self.special_tokens.values(), *(text for text, _ in self._added().values())}

    def spells(self, number: int, text: str) -> bool:
        """The converter writes the spaces of an added token as they read."""
        return 0 <= number < len(self.tokens) and self.tokens[number] in (text, text.replace("▁", " "))

    def build(self) -> bytes:
        if self._model == "llama":
            method = self._by_scores()
        elif self._model in ("gpt2", "gemma4"):
            method = self._by_merges()
        else:
            raise self._unknown(f"has a tokenizer of the kind {str(self._model)[:80]!r}")
        added = self._added()
        return assemble({"vocab": self.ids, **method.model}, added, self.bos_id, method.stages, self._stripping(added))

    def _id_of(self, role: str) -> int | None:
        number = self._header.values.get(f"{_KEY}{role}_token_id")
        # llama.cpp ignores an id outside the vocabulary, and some converters write -1 for none.
        if not (type(number) is int and 0 <= number < len(self.tokens)):
            number = _SENTENCEPIECE_IDS.get(role) if self._model == "llama" else None
        return number if number is not None and number < len(self.tokens) else None

    def _added(self) -> dict[int, tuple[str, bool]]:
        """The tokens that are found whole in a text, and whether each is a control token."""
        whole = {int(TokenType.CONTROL): True, int(TokenType.UNKNOWN): True, int(TokenType.USER_DEFINED): False}
        special = {number: whole[kind] for number, kind in enumerate(self._kinds) if kind in whole}
        # The converter unmarks Gemma 4's markup so that it shows in replies. A person must not be able to type it.
        names = (*_ENDS, *MARKUP) if self._model == "gemma4" else _ENDS
        special |= {self.ids[name]: True for name in names if name in self.ids}
        return {number: (self.tokens[number], is_control) for number, is_control in special.items()}

    def _stripping(self, added: Mapping[int, tuple[str, bool]]) -> set[int]:
        """Phi-3's markers swallow the spaces after them. No key says so."""
        if self._model != "llama" or self._architecture not in ("phi3", "phimoe"):
            return set()
        return {number for number, (text, _) in added.items() if text not in ("<unk>", "<s>", "<|endoftext|>")}

    def _by_scores(self) -> _Method:
        scores = self._header.numbers(f"{_KEY}scores", len(self.tokens)) or [0] * len(self.tokens)
        pieces = zip(self.tokens, scores, self._kinds, strict=True)
        ranks = {text: -score for text, score, kind in pieces if kind == TokenType.NORMAL}
        if len(set(ranks.values())) < 2 or any(map(math.isnan, ranks.values())):
            raise self._unknown("does not say in which order its tokens are merged")
        try:
            merges = merges_by_rank(ranks)
        except ValueError:
            raise self._header.damaged("its tokens are far longer than any model's") from None
        adds_space = self._header.flag(f"{_KEY}add_space_prefix") is not False
        return self._spelt_as_text(merges, self._prefix("legacy") if adds_space else "never")

    def _by_merges(self) -> _Method:
        if self._pre in _SPELT_AS_TEXT:
            return self._spelt_as_text(self._merges(), self._prefix("never"))
        if self._pre not in WORD_SPLITTING:
            raise self._unknown(f"splits text into words in the way named {self._pre[:80]!r}")
        splitting = WORD_SPLITTING[self._pre]
        stages = byte_level_stages(splitting.patterns)
        # llama.cpp never composes accents. Qwen's tokenizers all do, though only new files say so.
        composes = self._header.flag(f"{_KEY}normalizer.nfc")
        if composes or (composes is None and "qwen" in self._pre and self._architecture.startswith("qwen")):
            stages["normalizer"] = {"type": "NFC"}
        return _Method({"merges": self._merges(), "ignore_merges": splitting.whole_words}, stages)

    def _spelt_as_text(self, merges: list[tuple[str, str]], prefix: str) -> _Method:
        lacking = (byte for byte in range(256) if f"<0x{byte:02X}>" not in self.ids)
        if not all(chr(byte).isascii() and chr(byte) in self.ids for byte in lacking):  # Gemma has a tab as text.
            raise self._unknown("lacks the tokens for single bytes")
        return _Method({"merges": merges, "byte_fallback": True}, sentencepiece_stages(prefix))

    def _prefix(self, unstated: str) -> str:
        """llama.cpp adds a space after every control token. New files say whether the model's own tokenizer does."""
        scheme = self._header.text(f"{_KEY}metaspace.prepend_scheme")
        if scheme not in (None, "never", "first", "always"):
            raise self._header.damaged(f"{_KEY}metaspace.prepend_scheme is not never, first or always")
        return scheme or unstated

    def _merges(self) -> list[tuple[str, str]]:
        if not (listed := self._header.texts(f"{_KEY}merges")):
            raise self._unknown("does not say in which order its tokens are merged")
        ids, merges = self.ids, []
        for merge in dict.fromkeys(listed):
            cut = merge.find(" ", 1)
            left, right = merge[:cut], merge[cut + 1 :]
            if cut < 0 or left not in ids or right not in ids or left + right not in ids:
                raise self._unknown(f"has a merge, {merge[:80]!r}, of tokens that its vocabulary lacks")
            merges.append((left, right))
        return merges

    def _unknown(self, fault: str) -> UnknownTokenizerError:
        return UnknownTokenizerError(
            f"{self._header.label} {fault}, so Guanaco cannot tokenize as the model does. Put the original model's "
            f"{TOKENIZER_FILE} beside the file, or submit the original model."
        )
