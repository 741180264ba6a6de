"""The five templates that turn a conversation into a prompt, and the presets."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.validation import HALF_A_CHARACTER, LONE_SURROGATE, nearest

_PLACEHOLDER = re.compile(r"\{(memory|prompt|bot_name|user_name|message)\}")
_NAMED = {"memory", "prompt", "bot_name", "user_name"}

AUTO: Final = "auto"
CUSTOM = "custom"
PRESETS: dict[str, dict[str, str | bool]] = {
    "pygmalion": {},
    "vicuna": {
        "memory_template": "### Instruction:\n{memory}\n",
        "prompt_template": "### Input:\n{prompt}\n",
        "response_template": "### Response:\n{bot_name}:",
    },
    "chatml": {
        "memory_template": "<|im_start|>system\n{memory}<|im_end|>\n",
        "prompt_template": "<|im_start|>user\n{prompt}<|im_end|>\n",
        "bot_template": "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
        "user_template": "<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
        "response_template": "<|im_start|>assistant\n{bot_name}:",
    },
    "llama3": {
        "memory_template": "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n{memory}<|eot_id|>",
        "prompt_template": "<|start_header_id|>user<|end_header_id|>\n\n{prompt}<|eot_id|>",
        "bot_template": "<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}: {message}<|eot_id|>",
        "user_template": "<|start_header_id|>user<|end_header_id|>\n\n{user_name}: {message}<|eot_id|>",
        "response_template": "<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}:",
        "truncate_by_message": True,
    },
    # Neither of these has a role for the system, so the memory and the prompt share a turn of the user's.
    "mistral": {
        "memory_template": "[INST]{memory}\n\n",
        "prompt_template": "{prompt}[/INST]",
        "bot_template": "{bot_name}: {message}</s>",
        "user_template": "[INST]{user_name}: {message}[/INST]",
        "response_template": "{bot_name}:",
        "truncate_by_message": True,
    },
    "gemma": {
        "memory_template": "<start_of_turn>user\n{memory}\n\n",
        "prompt_template": "{prompt}<end_of_turn>\n",
        "bot_template": "<start_of_turn>model\n{bot_name}: {message}<end_of_turn>\n",
        "user_template": "<start_of_turn>user\n{user_name}: {message}<end_of_turn>\n",
        "response_template": "<start_of_turn>model\n{bot_name}:",
        "truncate_by_message": True,
    },
}
NAMES = (*PRESETS, AUTO)


class Piece(NamedTuple):
    """A stretch of a prompt. Only a template's own text may hold control tokens."""

    text: str
    from_template: bool


class Formatter(BaseModel):
    """Given as a preset's name or as templates. A template left out is `pygmalion`'s."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    memory_template: str = "{bot_name}'s Persona: {memory}\n####\n"
    prompt_template: str = "{prompt}\n<START>\n"
    bot_template: str = "{bot_name}: {message}\n"
    user_template: str = "{user_name}: {message}\n"
    response_template: str = "{bot_name}:"
    truncate_by_message: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        name = given.strip().lower()
        if name not in PRESETS:
            guess = nearest(name, NAMES)
            hint = f" Did you mean {guess}?" if guess else ""
            raise ValueError(f"no such preset.{hint} Name one of {', '.join(NAMES)}, or give templates")
        return PRESETS[name]

    @field_validator("*", mode="before")
    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        # A template with no value could mean an empty one or the default.
        if value is None:
            raise ValueError('has no value; leave the key out for the default, or write "" for an empty template')
        if isinstance(value, str) and LONE_SURROGATE.search(value):
            raise ValueError(HALF_A_CHARACTER)
        return value

    @property
    def templates(self) -> list[str]:
        return list(self.model_dump(exclude={"truncate_by_message"}).values())

    @property
    def gap(self) -> str:
        """The space of "Name: message", which a prompt that ends in "Name:" leaves to the reply."""
        spaced = self.bot_template.partition("{message}")[0].endswith(" ")
        return " " if spaced and not self.response_template[-1:].isspace() else ""

    def pieces(self, conversation: Conversation) -> list[Piece]:
        values = conversation.model_dump(include=_NAMED)
        pieces = [*_fill(self.memory_template, values), *_fill(self.prompt_template, values)]
        for turn in conversation.chat_history:
            if turn.tool_calls and not turn.message:
                continue
            template = self.bot_template if conversation.role_of(turn) == "assistant" else self.user_template
            # memory_template will not do for a late system message: it may hold the BOS, or leave its turn open.
            speaker = {"user_name": turn.sender} if turn.system else {}
            pieces += _fill(template, {**values, **speaker, "message": turn.message})
        return [*pieces, *_fill(self.response_template, values)]

    def closing(self, conversation: Conversation) -> list[Piece]:
        """What follows a message of the bot's, such as an end-of-turn token. A mere line break does not count."""
        ending = self.bot_template.partition("{message}")[2]
        return list(_fill(ending, conversation.model_dump(include=_NAMED))) if ending.strip() else []

    def render(self, conversation: Conversation) -> str:
        return "".join(piece.text for piece in self.pieces(conversation))


class OwnTemplate(BaseModel):
    """What `auto` stands for: the model's chat template, and the tokens that it may name, such as `eos_token`."""

    model_config = ConfigDict(frozen=True)

    source: str
    special_tokens: dict[str, str] = {}
    variables: dict[str, Any] = {}  # The submission's `chat_template_kwargs`.


FormatterChoice = Formatter | Literal["auto"]


def name_of(formatter: FormatterChoice) -> str:
    presets = (name for name in PRESETS if Formatter.model_validate(name) == formatter)
    return AUTO if formatter == AUTO else next(presets, CUSTOM)


def read_choice(given: Any) -> FormatterChoice:
    return AUTO if isinstance(given, str) and given.strip().lower() == AUTO else Formatter.model_validate(given)


def _fill(template: str, values: Mapping[str, str]) -> Iterator[Piece]:
    for index, part in enumerate(_PLACEHOLDER.split(template)):
        if index % 2 == 0:
            yield Piece(part, from_template=True)
        else:
            yield Piece(values.get(part, f"{{{part}}}"), from_template=False)
