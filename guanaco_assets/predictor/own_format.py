"""`formatter: auto`: a conversation in the model's own chat template."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import Any

from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.predictor.template_sandbox import TemplateFaultError
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.formatter import OwnTemplate, Piece
from guanaco_assets.submission.reply_options import Json

_QUESTION = Turn("user", "Question")
_CALL_ID = "call12345"  # Mistral's templates demand nine letters or digits.
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "guanaco_called", "arguments": {}}}
_THOUGHT = dict.fromkeys(("reasoning_content", "thinking", "reasoning"), "guanaco_thought")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_TOOL = {
    "type": "function",
    "function": {"name": "guanaco_offered", "description": "A tool.", "parameters": _NO_PARAMETERS},
}


class OwnFormat:
    """Templates refuse, or silently drop, messages in some orders. It finds out which, and rearranges only those."""

    truncate_by_message = True

    def __init__(self, own: OwnTemplate, tokenizer: PromptTokenizer) -> None:
        self._template = ChatTemplate(own.source, own.special_tokens)
        self._own = own
        self._control = tokenizer.control_pattern
        self._control_start = re.compile(
            "|".join(sorted({re.escape(token[:1]) for token in tokenizer.control_tokens})) or "(?!)"
        )
        asked = self._text([_QUESTION], to_answer=True)
        # Some templates demand that every reply has its thinking, if only an empty one.
        self._of_every_reply: Mapping[str, str] = {}
        if not self._takes("user", "assistant", "user"):
            self._of_every_reply = {"reasoning_content": ""}
        answered = self._text([_QUESTION, Turn("assistant", "Guanaco")], to_answer=False)
        before, found, self._closing = answered.rpartition("Guanaco")
        if not found:
            raise TemplateFaultError("it leaves out the assistant's messages")
        # What the template writes before a reply in the history, and would not write before a new one.
        unopened = asked == self._text([_QUESTION], to_answer=False) and before.startswith(asked)
        self.missing_opening = before[len(asked) :].strip() if unopened else ""
        self.gap = " " if before.endswith(" ") and not asked[-1:].isspace() else ""
        self._takes_system = self._takes("system", "user")
        system = ["system"] if self._takes_system else []
        self.takes_greeting = self._takes(*system, "assistant", "user")
        self._takes_reply_last = self._takes(*system, "user", "assistant")
        self._takes_late_system = self._takes(*system, "user", "system", "assistant", "system", "user", "system")
        self._takes_repeats = self._takes("user", "user", "assistant", "assistant", "user")

    def pieces(self, conversation: Conversation, *, to_answer: bool = True) -> list[Piece]:
        """The template reads the messages, but for their control tokens: it may trim them, or cut out a thought."""
        turns = self._arranged([self._turn(message) for message in as_messages(conversation)])
        asked = {**(conversation.chat_template_kwargs or {}), "tools": self._tools(conversation)}
        variables = self._own.variables | asked
        pieces = self._pieces(turns, to_answer, self._control, variables)
        if not self._control_start.search(str([turns, variables])):
            return pieces
        # By cutting or joining texts, a template can make a control token of parts that were none.
        guarded = self._pieces(turns, to_answer, self._control_start, variables)
        return pieces if self._controls_in(pieces) == self._controls_in(guarded) else guarded

    def reads(self, variable: str) -> bool:
        return bool(re.search(rf"\b{re.escape(variable)}\b", self._own.source))

    @cached_property
    def shows_tools(self) -> bool:
        return self._shows("guanaco_offered", [_QUESTION], {"tools": [_TOOL]})

    @cached_property
    def shows_thinking(self) -> bool:
        chats = (
            [_QUESTION, Turn("assistant", "Guanaco", _THOUGHT)],
            self._with_a_call({"tool_calls": [_CALL], **_THOUGHT}),
        )
        return any(self._shows("guanaco_thought", turns) for turns in chats)

    @cached_property
    def _takes_thinking_beside_text(self) -> bool:
        """gpt-oss has one place for both, in a message that calls a tool."""
        return self._shows("Question", self._with_a_call({"tool_calls": [_CALL], **_THOUGHT}, "Guanaco"))

    @cached_property
    def _takes_bare_tools(self) -> bool:
        bare = {"type": "function", "function": {"name": "guanaco_offered"}}
        return self._shows("guanaco_offered", [_QUESTION], {"tools": [bare]})

    def _tools(self, conversation: Conversation) -> list[Json] | None:
        """OpenAI's API lets a tool go without a description or parameters, and some templates do not."""
        tools = conversation.shown_tools
        if not tools or self._takes_bare_tools:
            return tools
        least = {"description": "", "parameters": _NO_PARAMETERS}
        return [{**tool, "function": tool["function"] | (least | tool["function"])} for tool in tools]

    @cached_property
    def _shows_calls(self) -> bool:
        return self._shows("guanaco_called", self._with_a_call({"tool_calls": [_CALL]}))

    @cached_property
    def _shows_results(self) -> bool:
        return self._shows("Result", self._with_a_call({"tool_calls": [_CALL]} if self._shows_calls else {}))

    def _with_a_call(self, more: Mapping[str, Any], text: str = "") -> list[Turn]:
        return [_QUESTION, Turn("assistant", text, more), Turn("tool", "Result", {"tool_call_id": _CALL_ID})]

    def _turn(self, message: dict[str, Any]) -> Turn:
        """A call or a result that the template would drop becomes text, in the form that SmolLM3 was trained on."""
        role, text = message.pop("role"), message.pop("content")
        if role == "tool" and not self._shows_results:
            return Turn("user", text)
        for call in message.get("tool_calls", ()):
            with suppress(ValueError, RecursionError):  # Templates expect the arguments as a mapping.
                call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
        if "tool_calls" in message and not self._shows_calls:
            spelt = (json.dumps(call["function"], ensure_ascii=False) for call in message.pop("tool_calls"))
            text = "\n".join(filter(None, [text, *(f"<tool_call>\n{call}\n</tool_call>" for call in spelt)]))
        thought = message.get("reasoning_content")
        if thought and (not (text and "tool_calls" in message) or self._takes_thinking_beside_text):
            message["thinking"] = thought  # As transformers does, for the templates that know it by this name.
        return Turn(role, text, message)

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

    def _text(self, turns: list[Turn], *, to_answer: bool, variables: Mapping[str, Any] | None = None) -> str:
        given = {**self._own.variables, **(variables or {})}
        return "".join(piece.text for piece in self._pieces(turns, to_answer, self._control, given))

    def _pieces(
        self, turns: list[Turn], to_answer: bool, hiding: re.Pattern[str], variables: Mapping[str, Any]
    ) -> list[Piece]:
        whole = [
            one._replace(more={**self._of_every_reply, **one.more}) if one.role == "assistant" else one for one in turns
        ]
        return self._template.pieces(whole, to_answer=to_answer, hiding=hiding, variables=variables)

    def _shows(self, word: str, turns: list[Turn], variables: Mapping[str, Any] | None = None) -> bool:
        with suppress(TemplateFaultError):
            return word in self._text(turns, to_answer=True, variables=variables)
        return False

    def _takes(self, *roles: str) -> bool:
        turns = [Turn(role, f"Guanaco{place}") for place, role in enumerate(roles)]
        try:
            text = self._text(turns, to_answer=True)
        except TemplateFaultError:
            return False
        return all(turn.text in text for turn in turns)


def _joined(turns: list[Turn]) -> list[Turn]:
    """Neighbours of one role become one message. Each tool's result stays apart, for the call that it answers."""
    joined: list[Turn] = []
    for role, run in groupby(turns, key=lambda turn: turn.role):
        same = list(run)
        text = "\n\n".join(turn.text for turn in same if turn.text)
        joined += same if role == "tool" else [Turn(role, text, same[-1].more)]
    return joined
