"""A chat so far, for which a model writes the next reply."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    sender: str
    message: str
    # Left out when false, since a conversation is known by the hash of its JSON.
    system: bool = Field(
        default=False, exclude_if=lambda system: not system, description="An instruction or a fact, not a speaker's."
    )


class Conversation(BaseModel):
    """A sender equal to `bot_name` is the bot; any other is shown as `user_name`."""

    model_config = ConfigDict(frozen=True)

    memory: str = ""
    prompt: str = ""
    bot_name: str = "Bot"
    user_name: str = "You"
    chat_history: tuple[Message, ...]

    def role_of(self, turn: Message) -> Literal["system", "user", "assistant"]:
        return "system" if turn.system else "assistant" if turn.sender == self.bot_name else "user"

    @property
    def newest(self) -> tuple[Message, ...]:
        """The last message of either speaker's, and the system's messages after it."""
        return self._from_spoken(1)

    def _from_spoken(self, count: int) -> tuple[Message, ...]:
        spoken = [place for place, turn in enumerate(self.chat_history) if not turn.system]
        return self.chat_history[spoken[-count:][0] if spoken else -1 :]


class Unfinished(Conversation):
    """Its last message is the start of the bot's reply, and the model writes the rest."""

    @property
    def newest(self) -> tuple[Message, ...]:
        """With the message that it answers."""
        return self._from_spoken(2)
