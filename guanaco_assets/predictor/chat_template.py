"""A model's own chat template: formats messages as transformers does, and says whether a formatter suits it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from guanaco_assets.predictor.template_sandbox import Sandbox, TemplateFaultError
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.formatter import Formatter, OwnTemplate, Piece

_ANY_TEXT = re.compile(".+", re.DOTALL)
_MARKER = re.compile("\ue000([0-9]+)\ue001")
# Some templates, such as Llama Guard 3 1B's, silently drop a message that is not a list of parts.
_CONTENT_FORMS: tuple[Callable[[str], Any], ...] = (lambda text: text, lambda text: [{"type": "text", "text": text}])
# By how each marks a turn.
_PRESETS = {"chatml": "<|im_start|>", "llama3": "<|start_header_id|>", "mistral": "[INST]", "gemma": "<start_of_turn>"}
_LOOKS_LIKE_A_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:start|end)_of_turn>|</s>|\[/?INST\]")
_NO_THINKING = "set enable_thinking = false"
_THINKS = (
    "The model's chat template may let it think before it replies, and the thinking would be taken for the reply. "
    f"To switch that off, begin the template with {{%- {_NO_THINKING} %}}."
)


class Turn(NamedTuple):
    role: str
    text: str


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str] | None = None) -> None:
        """Without `special_tokens`, the BOS is left to the tokenizer."""
        self._sandbox = Sandbox(source)
        self._special_tokens = special_tokens

    def pieces(
        self, turns: Sequence[Turn], *, to_answer: bool = True, hiding: re.Pattern[str] = _ANY_TEXT
    ) -> list[Piece]:
        """The template sees a marker in place of each match of `hiding`, so that what people wrote there stays text."""
        return self._pieces(turns, self._content_form, to_answer, hiding)

    @cached_property
    def _content_form(self) -> Callable[[str], Any]:
        faults = []
        for form in _CONTENT_FORMS:
            try:
                if Piece("Hello", from_template=False) in self._pieces([Turn("user", "Hello")], form, True, _ANY_TEXT):
                    return form
            except TemplateFaultError as fault:
                faults.append(fault)
        raise faults[0] if faults else TemplateFaultError("it leaves out the last message")

    def _pieces(
        self, turns: Sequence[Turn], form: Callable[[str], Any], to_answer: bool, hiding: re.Pattern[str]
    ) -> list[Piece]:
        numbers: dict[str, int] = {}
        hiding = re.compile(f"{hiding.pattern}|\ue000", hiding.flags)  # So that nobody can type a marker.

        def hide(found: re.Match[str]) -> str:
            return f"\ue000{numbers.setdefault(found[0], len(numbers))}\ue001"

        messages = [{"role": turn.role, "content": form(hiding.sub(hide, turn.text))} for turn in turns]
        hidden = {str(number): text for text, number in numbers.items()}
        asked = {"messages": messages, "add_generation_prompt": to_answer, "tools": None, "documents": None}
        tokens = {"bos_token": ""} if self._special_tokens is None else self._special_tokens
        rendered = self._sandbox.render({**tokens, **asked})
        if self._special_tokens is None:
            # The tokenizer adds the BOS. Llama Guard 3 8B's template has a space before its own.
            rendered = rendered.lstrip()
        return [
            Piece(hidden.get(part, ""), from_template=False) if index % 2 else Piece(part, from_template=True)
            for index, part in enumerate(_MARKER.split(rendered))
        ]


class OwnFormat:
    """`formatter: auto`: a conversation in the model's own chat template.

    Templates refuse, or silently drop, messages in some orders. It finds out which, and rearranges only those.
    """

    truncate_by_message = True

    def __init__(self, own: OwnTemplate, tokenizer: PromptTokenizer) -> None:
        self._template = ChatTemplate(own.source, own.special_tokens)
        self._control = tokenizer.control_pattern
        self._control_start = re.compile(
            "|".join(sorted({re.escape(token[:1]) for token in tokenizer.control_tokens})) or "(?!)"
        )
        asked = self._text([Turn("user", "Question")], to_answer=True)
        answered = self._text([Turn("user", "Question"), Turn("assistant", "Guanaco")], to_answer=False)
        before, found, self._closing = answered.rpartition("Guanaco")
        if not found:
            raise TemplateFaultError("it leaves out the assistant's messages")
        self.gap = " " if before.endswith(" ") and not asked[-1:].isspace() else ""
        self._takes_system = self._takes("system", "user")
        system = ["system"] if self._takes_system else []
        self.takes_greeting = self._takes(*system, "assistant", "user")
        self._takes_reply_last = self._takes(*system, "user", "assistant")
        self._takes_late_system = self._takes(*system, "user", "system", "assistant", "system", "user", "system")
        self._takes_repeats = self._takes("user", "user", "assistant", "assistant", "user")

    def pieces(self, conversation: Conversation) -> list[Piece]:
        """The template reads the messages, but for their control tokens: it may trim them, or cut out a thought."""
        turns = self._arranged([Turn(one["role"], one["content"]) for one in as_messages(conversation)])
        pieces = self._template.pieces(turns, hiding=self._control)
        if not any(self._control_start.search(turn.text) for turn in turns):
            return pieces
        # By cutting or joining texts, a template can make a control token of parts that were none.
        guarded = self._template.pieces(turns, hiding=self._control_start)
        return pieces if self._controls_in(pieces) == self._controls_in(guarded) else guarded

    def closing(self, conversation: Conversation) -> list[Piece]:
        return [Piece(self._closing, from_template=True)] if self._closing.strip() else []

    def _arranged(self, turns: list[Turn]) -> list[Turn]:
        system = [turns.pop(0)] if turns and turns[0].role == "system" else []
        if not self._takes_late_system:
            turns = [Turn("user", turn.text) if turn.role == "system" else turn for turn in turns]
        if not turns or (turns[0].role == "assistant" and not self.takes_greeting):
            turns.insert(0, Turn("user", ""))
        if system and turns[-1].role == "assistant" and not self._takes_reply_last:
            turns.append(Turn("user", ""))
        if system and not self._takes_system:
            opening = Turn("user", system.pop().text)
            turns[:1] = _joined([opening, turns[0]])
        return system + (turns if self._takes_repeats else _joined(turns))

    def _controls_in(self, pieces: list[Piece]) -> list[str]:
        return [token for piece in pieces if piece.from_template for token in self._control.findall(piece.text)]

    def _text(self, turns: list[Turn], *, to_answer: bool) -> str:
        return "".join(piece.text for piece in self._template.pieces(turns, to_answer=to_answer, hiding=self._control))

    def _takes(self, *roles: str) -> bool:
        turns = [Turn(role, f"Guanaco{place}") for place, role in enumerate(roles)]
        try:
            text = self._text(turns, to_answer=True)
        except TemplateFaultError:
            return False
        return all(turn.text in text for turn in turns)


def _joined(turns: list[Turn]) -> list[Turn]:
    runs = groupby(turns, key=lambda turn: turn.role)
    return [Turn(role, "\n\n".join(turn.text for turn in run if turn.text)) for role, run in runs]


def formatter_warnings(
    formatter: Formatter | OwnTemplate, chat_template: str | None, tokenizer: PromptTokenizer, key: str = "formatter"
) -> list[str]:
    if isinstance(formatter, OwnTemplate):
        thinks = "enable_thinking" in formatter.source and _NO_THINKING not in formatter.source
        return [_THINKS] if thinks and key == "formatter" else []
    templates = "".join(formatter.templates)
    warnings = []
    own = chat_template or ""
    # Llama 2 and the first Mistrals mark turns with plain text.
    markers = {*tokenizer.control_tokens, *_LOOKS_LIKE_A_CONTROL_TOKEN.findall(own)}
    expected = sorted(token for token in markers if token in own)
    if expected and not any(token in templates for token in expected):
        preset = next((name for name, marker in _PRESETS.items() if marker in expected), None)
        fix = f"set `{key}: auto`" + (f" or `{key}: {preset}`" if preset else "") + " in a submission file"
        warnings.append(
            f"The model's chat template marks turns with {', '.join(expected)}, and the formatter does "
            f"not. For better replies, {fix}."
        )
    used = set(_LOOKS_LIKE_A_CONTROL_TOKEN.findall(templates))
    if unknown := sorted(token for token in used - markers if tokenizer.count(token) > 1):
        warnings.append(
            f"The formatter uses {', '.join(unknown)}, which this model reads as plain text. "
            f"Choose a formatter that was made for it{f', or `{key}: auto`' if own else ''}."
        )
    return warnings
