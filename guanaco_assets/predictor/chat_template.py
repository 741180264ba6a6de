"""Formats messages with a model's own chat template, as transformers' `apply_chat_template` does."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from guanaco_assets.predictor.template_sandbox import Sandbox, TemplateFaultError
from guanaco_assets.submission.formatter import Piece

_ANY_TEXT = re.compile(".+", re.DOTALL)
# Some templates, such as Llama Guard 3 1B's, silently drop a message that is not a list of parts.
_CONTENT_FORMS: tuple[Callable[[str], Any], ...] = (lambda text: text, lambda text: [{"type": "text", "text": text}])


class Turn(NamedTuple):
    role: str
    text: str


class ChatTemplate:
    """The template sees a marker in place of each match of `hidden`, so that what people wrote there stays text."""

    def __init__(
        self, source: str, special_tokens: Mapping[str, str] | None = None, hidden: re.Pattern[str] = _ANY_TEXT
    ) -> None:
        self._sandbox = Sandbox(source)
        self._special_tokens = special_tokens
        self._hidden = hidden
        self._mark = f"{secrets.randbelow(10**18):018}"  # Digits outlast a template's filters. Nobody can guess them.

    def pieces(self, turns: Sequence[Turn], *, to_answer: bool = True) -> list[Piece]:
        return self._pieces(turns, self._content_form, to_answer)

    @cached_property
    def _content_form(self) -> Callable[[str], Any]:
        faults = []
        for form in _CONTENT_FORMS:
            try:
                if any("Guanaco" in piece.text for piece in self._pieces([Turn("user", "Guanaco")], form, True)):
                    return form
            except TemplateFaultError as fault:
                faults.append(fault)
        raise faults[0] if faults else TemplateFaultError("it leaves out the last message")

    def _pieces(self, turns: Sequence[Turn], form: Callable[[str], Any], to_answer: bool) -> list[Piece]:
        hidden: dict[str, str] = {}

        def hide(found: re.Match[str]) -> str:
            hidden[number := str(len(hidden))] = found[0]
            return f"\ue000{self._mark}{number}\ue001"

        messages = [{"role": turn.role, "content": form(self._hidden.sub(hide, turn.text))} for turn in turns]
        asked = {"messages": messages, "add_generation_prompt": to_answer, "tools": None, "documents": None}
        tokens = {"bos_token": ""} if self._special_tokens is None else self._special_tokens
        rendered = self._sandbox.render({**tokens, **asked})
        if self._special_tokens is None:
            # The tokenizer adds the BOS. Llama Guard 3 8B's template has a space before its own.
            rendered = rendered.lstrip()
        return [
            Piece(hidden.get(part, ""), from_template=False) if index % 2 else Piece(part, from_template=True)
            for index, part in enumerate(re.split(f"\ue000{self._mark}([0-9]+)\ue001", rendered))
        ]
