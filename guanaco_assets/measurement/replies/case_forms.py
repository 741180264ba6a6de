"""Reads one row of a conversations file, in Guanaco's form, OpenAI's, ShareGPT's, Alpaca's or TRL's."""

import json
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, model_validator
from pydantic_core import from_json, to_json

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.json_lines import keys_of, refuse_misspelling, validated
from guanaco_assets.redaction import printable
from guanaco_assets.submission.chat_forms import ChatMessage, OpenAiChat, as_conversation
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.expected import Expected, read_expected
from guanaco_assets.submission.reply_options import Json

_LONGEST_ID = 200
_MOST_NAMED = 10
_LONGEST_NAME = 40
_LABELS = frozenset({"id", "expected", "category", "system"})
_OPTIONS = keys_of(OpenAiChat) - {"messages"}
_MESSAGE_KEYS = keys_of(ChatMessage) | {"reasoning", "from", "value"}
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "function", "tool"), "tool"),
    **{role: role for role in ("system", "developer", "function_call")},
}
_SPEAKERS = {
    "user": OpenAiChat.model_fields["user_name"].default,
    "assistant": OpenAiChat.model_fields["bot_name"].default,
}
_PLAIN = as_conversation(OpenAiChat.model_validate({"messages": [{"role": "user", "content": ""}]})).model_dump()
_LIKE_AN_ANSWER = re.compile(
    r"(expected|correct|gold|reference).?(answer|output|response|result|text|value)s?"
    r"|answers?|targets?|output|response|ideal|gold|label|solution|references?|ground.?truth",
    re.IGNORECASE,
)


class Case(NamedTuple):
    id: str  # Empty if the row has none.
    conversation: bytes  # As `Conversation` writes it, which is what its hash is of.
    reference: str | None
    expected: Expected | None
    category: str | None


class _Chat(OpenAiChat):
    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _has_a_question(self) -> "_Chat":
        if len(self.messages) == 1 and self.messages[0].role == "assistant":
            raise ValueError("messages holds only the assistant's reply; add what it answers")
        return self


def read_case(given: Json, unused: set[str]) -> Case:
    """Adds the names of the fields that it does not use to `unused`."""
    # A table's writer gives every row every key, with null or NaN where it has no value.
    fields = {
        key: one for key, one in given.items() if one is not None and not (type(one) is float and math.isnan(one))
    }
    question = next(filter(fields.__contains__, _FORMS), None)
    if question is None or (question == "prompt" and "memory" in fields):
        refuse_misspelling(given, FIELDS)
        if "memory" not in fields:
            raise ValueError("it has no prompt, messages, conversations, instruction or chat_history. Add one.")
        question = "chat_history"
    messages_of, used, spelt = _FORMS[question]
    if not used.issuperset(fields):
        refuse_misspelling(given, spelt)
        unused.update(fields.keys() - used)
    if messages_of:
        conversation, reference = _from_messages(messages_of(fields, question, unused), fields, question)
    else:
        conversation, reference = _from_history(fields, unused), None
    try:
        expected = read_expected(fields.get("expected"))
    except ValueError as fault:
        raise RefusedError(
            f"expected: {printable(str(fault)).rstrip('.?')}{'?' if str(fault)[-1] == '?' else '.'}"
        ) from None
    return Case(
        _label(given.get("id")), conversation, reference, expected, _label(fields.get("category")).strip() or None
    )


def notes_on(path: Path, unused: Collection[str]) -> tuple[str, ...]:
    if not unused:
        return ()
    names = sorted(unused, key=lambda name: (not _LIKE_AN_ANSWER.fullmatch(name), name))
    shown = [json.dumps(printable(name[:_LONGEST_NAME]), ensure_ascii=False) for name in names[:_MOST_NAMED]]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    what = "fields that are" if names[1:] else "a field that is"
    notes = [f"{printable(path.name)} has {what} not used: {', '.join(shown)}{more}."]
    if _LIKE_AN_ANSWER.fullmatch(names[0]):
        notes.append(f'Only "expected" is scored, so rename {shown[0]} if it holds the right answers.')
    return tuple(notes)


def _label(given: Any) -> str:
    return "" if given is None else printable(str(given))[:_LONGEST_ID]


def _from_history(fields: Json, unused: set[str]) -> bytes:
    conversation = validated(Conversation, fields)
    for turn in fields["chat_history"]:
        _note_unused(turn, keys_of(Message), "chat_history", unused)
    if (system := _system_of(fields)) and system != conversation.memory:
        conversation = conversation.model_copy(
            update={"memory": "\n".join(filter(None, [system, conversation.memory]))}
        )
    return conversation.model_dump_json().encode()


def _from_messages(messages: Any, fields: Json, question: str) -> tuple[bytes, str | None]:
    """Training data ends with the reply that is wanted, so the model is asked what came before it."""
    system = _system_of(fields)
    if _OPTIONS.isdisjoint(fields) and (plain := _from_plain_messages(messages, system)):
        return plain
    try:
        chat = validated(_Chat, {**fields, "messages": messages})
    except ValueError as fault:
        raise ValueError(re.sub(r"(^|(?<=\. ))messages\b", question, str(fault))) from None
    reference = None
    if chat.messages[-1].role == "assistant":
        wanted = chat.messages.pop()
        reference = None if wanted.tool_calls else wanted.text
    if system and not (chat.messages[0].role in ("system", "developer") and chat.messages[0].text == system):
        chat.messages.insert(0, ChatMessage.model_validate({"role": "system", "content": system}))
    return as_conversation(chat).model_dump_json().encode(), reference


def _from_plain_messages(messages: Any, system: str) -> tuple[bytes, str | None] | None:
    """Several times as fast as the models, for the common row: a system prompt, and then only speakers' texts."""
    if type(messages) is not list:
        return None
    history: list[Json] = []
    for place, turn in enumerate(messages):
        if type(turn) is not dict or len(turn) != 2:
            return None
        role, text = turn.get("role"), turn.get("content")
        if type(role) is not str or type(text) is not str:
            return None
        if role in _SPEAKERS:
            history.append({"sender": _SPEAKERS[role], "message": text})
        elif role == "system" and not (place or system):
            system = text
        else:
            return None
    reference = history.pop()["message"] if history and messages[-1]["role"] == "assistant" else None
    return (to_json({**_PLAIN, "memory": system, "chat_history": history}), reference) if history else None


def _system_of(fields: Json) -> str:
    """Anthropic's form allows a list of text parts."""
    system = fields.get("system", "")
    if not isinstance(system, str):
        try:
            system = ChatMessage.model_validate({"role": "system", "content": system}).text
        except ValueError:
            raise ValueError("system: should be the text of the system prompt.") from None
    return system if system.strip() else ""


def _note_unused(turn: Json, used: frozenset[str], within: str, unused: set[str]) -> None:
    if not used.issuperset(turn):
        unused.update(f"{within}[].{key}" for key, value in turn.items() if key not in used and value is not None)


def _listed(fields: Json, key: str, unused: set[str]) -> Any:
    """OpenAI's messages, from those or from ShareGPT's turns. `_Chat` names any other fault."""
    if not isinstance(turns := fields[key], list):
        return turns
    messages = []
    for place, turn in enumerate(turns):
        if isinstance(turn, dict):
            _note_unused(turn, _MESSAGE_KEYS, key, unused)
            if turn.get("role") not in ("user", "assistant", "system", "developer", "tool"):
                turn = _from_sharegpt(turn, f"{key}.{place}")
        messages.append(turn)
    return messages


def _from_sharegpt(turn: Json, where: str) -> Json:
    who, what = ("from", "value") if "from" in turn else ("role", "content")
    rest = {key: value for key, value in turn.items() if key not in (who, what)}
    if not (role := _ROLES.get(str(turn.get(who)).strip().lower())):
        roles = (
            "human, gpt, system, function_call or observation" if who == "from" else "user, assistant, system or tool"
        )
        raise ValueError(f"{where}.{who}: should be {roles}.")
    if role == "function_call":
        return {**rest, "role": "assistant", "tool_calls": _calls_in(turn.get(what), f"{where}.{what}")}
    if turn.get(what) is None and not rest.get("tool_calls"):
        raise ValueError(f"{where}.{what}: is required.")
    return {**rest, "role": role, "content": turn.get(what)}


def _calls_in(given: Any, where: str) -> list[Json]:
    with suppress(ValueError):
        given = from_json(given) if isinstance(given, str) else given
    calls = given if isinstance(given, list) else [given]
    if not (calls and all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls)):
        raise ValueError(f'{where}: should be JSON like {{"name": "weather", "arguments": {{"city": "Oslo"}}}}.')
    return [{"arguments": call.get("parameters", {}), **call} for call in calls]


def _text(fields: Json, key: str) -> str:
    """A table may hold a question or an answer as a number."""
    if isinstance(given := fields.get(key, ""), list | dict):
        raise ValueError(f"{key}: should be text, in quotes.")
    return given if isinstance(given, str) else json.dumps(given)


def _prompted(fields: Json, key: str, unused: set[str]) -> list[Any]:
    """TRL's prompt and completion, or Alpaca's instruction, input and output."""
    answer = "completion" if key == "prompt" else "output"
    if key != "instruction" and isinstance(fields[key], list):
        asked = _listed(fields, key, unused)
    else:
        text = _text(fields, key)
        if key == "instruction":
            text = "\n".join(filter(str.strip, [text, _text(fields, "input")]))
        asked = [{"role": "user", "content": text}] if text.strip() else []
    if not asked:
        raise ValueError(f"{key}: is empty. Fill it in, or delete the row.")
    if "history" in fields:
        asked = _earlier(fields, unused) + asked
    if answer not in fields:
        return list(asked)
    if not isinstance(fields[answer], list):
        return [*asked, {"role": "assistant", "content": _text(fields, answer)}]
    # What follows the first reply, such as a tool's result, is not the model's to see.
    match _listed(fields, answer, unused):
        case []:
            return list(asked)
        case [{"role": "assistant"} as reply, *_]:
            return [*asked, reply]
    raise ValueError(f"{answer}: should be text, or a list of messages that begins with the assistant's.")


def _earlier(fields: Json, unused: set[str]) -> list[Any]:
    match history := fields["history"]:
        case [dict(), *_]:
            return list(_listed(fields, "history", unused))
        case list() | "" if all(type(pair) is list and list(map(type, pair)) == [str, str] for pair in history):
            roles = ("user", "assistant")
            return [{"role": role, "content": text} for pair in history for role, text in zip(roles, pair, strict=True)]
    raise ValueError('history: should be a list of pairs, like [["Hi", "Hello!"]].')


class _Form(NamedTuple):
    messages_of: Callable[[Json, str, set[str]], Any] | None
    used: frozenset[str]
    spelt: frozenset[str]  # A key that is close to one of these is taken for a misspelling.


def _form(messages_of: Callable[[Json, str, set[str]], Any], *keys: str) -> _Form:
    used = _LABELS | _OPTIONS | set(keys)
    # Beside a misspelt list of messages, a `prompt` would be taken for the whole conversation.
    return _Form(messages_of, used, used | {"messages", "chat_history"} if messages_of is _prompted else used)


_OWN = _LABELS | keys_of(Conversation)
# By the key that holds the question. Data sets often repeat the first message as `prompt`, so the order matters.
_FORMS = {
    "chat_history": _Form(None, _OWN, _OWN),
    **{key: _form(_listed, key) for key in ("messages", "conversations", "conversation")},
    "instruction": _form(_prompted, "instruction", "input", "output", "history"),
    "prompt": _form(_prompted, "prompt", "completion", "history"),
    "input": _form(_prompted, "input", "output", "history"),
}
QUESTIONS = tuple(_FORMS)
FIELDS = frozenset(key for form in _FORMS.values() for key in form.used)
