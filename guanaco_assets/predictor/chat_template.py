"""A model's own chat template: formats messages as transformers does."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from guanaco_assets.predictor.template_sandbox import Sandbox, TemplateFaultError
from guanaco_assets.submission.formatter import Piece

_ANY_TEXT = re.compile(".+", re.DOTALL)
# A template that prints a tool with Python's `str` spells the marker's ends as escapes.
_MARKER = re.compile(r"(?:\ue000|\\ue000)([0-9]+)(?:\ue001|\\ue001)")
# Some templates, such as Llama Guard 3 1B's, silently drop a message that is not a list of parts.
_CONTENT_FORMS: tuple[Callable[[str], Any], ...] = (lambda text: text, lambda text: [{"type": "text", "text": text}])


class Turn(NamedTuple):
    role: str
    text: str
    more: Mapping[str, Any] = MappingProxyType({})  # Such as `tool_calls`.


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str] | None = None) -> None:
        """Without `special_tokens`, the BOS is left to the tokenizer."""
        self._sandbox = Sandbox(source)
        self._special_tokens = special_tokens

    def pieces(
        self,
        turns: Sequence[Turn],
        *,
        to_answer: bool = True,
        hiding: re.Pattern[str] = _ANY_TEXT,
        variables: Mapping[str, Any] | None = None,
    ) -> list[Piece]:
        """The template sees a marker in place of each match of `hiding`, so that what people wrote there stays text."""
        return self._pieces(
            turns, self._content_form, hiding, {**(variables or {}), "add_generation_prompt": to_answer}
        )

    @cached_property
    def _content_form(self) -> Callable[[str], Any]:
        faults = []
        for form in _CONTENT_FORMS:
            try:
                pieces = self._pieces([Turn("user", "Hello")], form, _ANY_TEXT, {"add_generation_prompt": True})
                if Piece("Hello", from_template=False) in pieces:
                    return form
            except TemplateFaultError as fault:
                faults.append(fault)
        raise faults[0] if faults else TemplateFaultError("it leaves out the last message")

    def _pieces(
        self, turns: Sequence[Turn], form: Callable[[str], Any], hiding: re.Pattern[str], variables: Mapping[str, Any]
    ) -> list[Piece]:
        numbers: dict[str, int] = {}
        hiding = re.compile(rf"{hiding.pattern}|\ue000|\\ue000", hiding.flags)  # So that nobody can type a marker.

        def hide(found: re.Match[str]) -> str:
            return f"\ue000{numbers.setdefault(found[0], len(numbers))}\ue001"

        def guarded(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {guarded(key): guarded(one) for key, one in value.items()}
            if isinstance(value, list):
                return list(map(guarded, value))
            return hiding.sub(hide, value) if isinstance(value, str) else value

        messages = [{"role": turn.role, "content": form(guarded(turn.text)), **guarded(turn.more)} for turn in turns]
        asked = {"tools": None, "documents": None, **{name: guarded(one) for name, one in variables.items()}}
        hidden = {str(number): text for text, number in numbers.items()}
        tokens = {"bos_token": ""} if self._special_tokens is None else self._special_tokens
        rendered = self._sandbox.render({**asked, **tokens, "messages": messages})
        if self._special_tokens is None:
            # The tokenizer adds the BOS. Llama Guard 3 8B's template has a space before its own.
            rendered = rendered.lstrip()
        return [
            Piece(hidden.get(part, ""), from_template=False) if index % 2 else Piece(part, from_template=True)
            for index, part in enumerate(_MARKER.split(rendered))
        ]
