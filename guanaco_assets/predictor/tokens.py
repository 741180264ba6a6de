"""Text to token ids with the model's own tokenizer."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate, dropwhile, pairwise

from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.control_tokens import END_NAMES, OTHER_END_NAMES, TURN_MARKER
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.validation import LONE_SURROGATE

JOINT = "\N{WORD JOINER}"
# No end beside these tokens: gpt-oss and Solar end their thinking with the one, and to Gemma 4 the other is HTML.
_NO_END_BESIDE = {"<|end|>": (("<|return|>", "<|call|>"), ("<|flush|>", "<|calls|>")), "</s>": (("<|tool_response>",),)}


class PromptTokenizer:
    """Control tokens count as such in a template and as plain text anywhere else. A prompt has one BOS."""

    def __init__(self, tokenizer_json: bytes, bos_token_id: int | None) -> None:
        try:
            self._tokenizer = Tokenizer.from_str(_with_true_controls(tokenizer_json.decode("utf-8-sig"))).compile()
        except Exception as error:  # The library raises a bare Exception.
            raise RefusedError(
                f"tokenizer.json cannot be read: {error}. Save the tokenizer again with transformers."
            ) from error
        self._bos = bos_token_id
        vocabulary, added = self._tokenizer.get_vocab(), self._tokenizer.added_tokens
        self.longest_token = max(map(len, vocabulary), default=1)
        ends = (*END_NAMES, *OTHER_END_NAMES)
        self.end_tokens = sorted(vocabulary[name] for name in ends if _ends_a_reply(name, vocabulary))
        self.control_tokens = {token.content: id_ for id_, token in added.items() if token.special}
        longest_first = sorted(self.control_tokens, key=len, reverse=True)
        self.control_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def without_bos(self) -> "PromptTokenizer":
        same = copy(self)
        same._bos = None
        return same

    def count(self, text: str) -> int:
        return len(self._encode(text, controls=False))

    def decode(self, token_ids: list[int]) -> str:
        return self._tokenizer.decode(token_ids, skip_special_tokens=True)

    def spell(self, token_ids: list[int]) -> str:
        return self._tokenizer.decode(token_ids, skip_special_tokens=False)

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def as_safe_text(self, pieces: Sequence[Piece]) -> str:
        """For an engine that takes no token ids. A control token that a person typed gets an invisible joint."""
        text = "".join(piece.text for piece in pieces)
        meant = {match.start() for match in _within_templates(list(self.control_pattern.finditer(text)), pieces)}
        return self.control_pattern.sub(
            lambda match: match[0] if match.start() in meant else match[0][0] + JOINT + match[0][1:], text
        )

    def encode(self, pieces: Sequence[Piece]) -> list[int]:
        text = "".join(piece.text for piece in pieces)
        found = list(self.control_pattern.finditer(text))
        meant = list(_within_templates(found, pieces))
        if len(meant) == len(found):
            # Encoding the whole keeps the tokenizer's own rules for spaces around control tokens.
            return self._with_one_bos(self._encode(text, controls=True))
        ids = self._encode(text[: meant[0].start()] if meant else text, controls=False)
        for control, following in pairwise([*meant, None]):
            assert control
            stretch = text[control.end() : following.start() if following else None]
            if self.control_pattern.search(stretch):
                ids += [self.control_tokens[control[0]], *self._encode(stretch, controls=False)]
            else:
                # Alone, the stretch would be taken for the start of a text, where SentencePiece adds a space.
                ids += self._encode(control[0] + stretch, controls=True)
        return self._with_one_bos(ids)

    def _encode(self, text: str, *, controls: bool) -> list[int]:
        return self._tokenizer.encode(
            LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text),
            add_special_tokens=False,
            encode_special_tokens=not controls,
            padding=None,
            truncation=None,
        ).ids

    def _with_one_bos(self, ids: list[int]) -> list[int]:
        return ids if self._bos is None else [self._bos, *dropwhile(lambda token: token == self._bos, ids)]


def _ends_a_reply(name: str, vocabulary: Mapping[str, int]) -> bool:
    exceptions = _NO_END_BESIDE.get(name, ())
    return name in vocabulary and not any(all(other in vocabulary for other in others) for others in exceptions)


def _with_true_controls(tokenizer_json: str) -> str:
    saved, changed = json.loads(tokenizer_json), False
    for token in saved.get("added_tokens") or []:
        # Fine-tunes often add their turn markers as ordinary tokens, which a user could then type.
        if not token.get("special") and TURN_MARKER.fullmatch(token["content"]):
            token["special"] = changed = True
        # The first Llama 2 tokenizers would find these only after a space.
        if token.get("normalized") and token["content"] in ("<s>", "</s>"):
            token["normalized"], changed = False, True
    return json.dumps(saved) if changed else tokenizer_json


def _within_templates(found: list[re.Match[str]], pieces: Sequence[Piece]) -> Iterator[re.Match[str]]:
    ends = list(accumulate(len(piece.text) for piece in pieces))
    for match in found:
        index = bisect_right(ends, match.start())
        if pieces[index].from_template and match.end() <= ends[index]:
            yield match
