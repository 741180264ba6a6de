"""A chat so far, for which a model writes the next reply."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from guanaco_assets.submission.reply import ToolCall, with_calls
from guanaco_assets.submission.reply_options import UNLESS_SET, ReplyOptions


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    sender: str
    message: str
    # Left out when false, since a conversation is known by the hash of its JSON.
    system: bool = Field(
        default=False, exclude_if=lambda system: not system, description="An instruction or a fact, not a speaker's."
    )
    tool_calls: tuple[ToolCall, ...] = Field(default=(), exclude_if=lambda calls: not calls)
    tool_call_id: str | None = UNLESS_SET  # Makes it a tool's result.
    reasoning_content: str | None = UNLESS_SET
    name: str | None = UNLESS_SET  # OpenAI's, which only a model's own template may show.

    @property
    def shown(self) -> str:
        return with_calls(self.message, self.tool_calls)


class Conversation(ReplyOptions):
    """A sender equal to `bot_name` is the bot; any other is shown as `user_name`."""

    model_config = ConfigDict(frozen=True)

    memory: str = ""
    prompt: str = ""
    bot_name: str = "Bot"
    user_name: str = "You"
    chat_history: tuple[Message, ...]

    def role_of(self, turn: Message) -> Literal["system", "tool", "user", "assistant"]:
        if turn.tool_call_id is not None:
            return "tool"
        return "system" if turn.system else "assistant" if turn.sender == self.bot_name else "user"

    @property
    def newest(self) -> tuple[Message, ...]:
        """The last message of either speaker's, and the tool calls, results and system's messages after it."""
        return self._from_spoken(1)

    def _from_spoken(self, count: int) -> tuple[Message, ...]:
        spoken = [place for place, turn in enumerate(self.chat_history) if not (turn.system or turn.tool_calls)]
        return self.chat_history[spoken[-count:][0] if spoken else -1 :]


class Unfinished(Conversation):
    """Its last message is the start of the bot's reply, and the model writes the rest."""

    @property
    def newest(self) -> tuple[Message, ...]:
        """With the message that it answers."""
        return self._from_spoken(2)
