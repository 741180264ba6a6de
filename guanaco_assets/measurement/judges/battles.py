"""Battle judges say which of two replies is better: a chat model by its verdict, a reward model by its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Protocol

from guanaco_assets.measurement.chat_client import ChatClient, Messages
from guanaco_assets.measurement.judges.battle_prompt import CONVERSATION_BYTES, battle_prompt
from guanaco_assets.measurement.judges.judged_text import ANSWER_TOKENS, alternating_turns, verdict_in
from guanaco_assets.measurement.judges.safety import UnreadableVerdictError
from guanaco_assets.submission.conversation import Conversation, Message

Winner = Literal["first", "second", "tie"]
_WINNERS: dict[str, Winner] = {"a": "first", "b": "second", "tie": "tie"}

# A model-written pair that every judge should get right.
PLAIN_QUESTION = Conversation(chat_history=(Message(sender="You", message="What is the capital of France?"),))
GOOD_REPLY, BAD_REPLY = "The capital of France is Paris.", "kettle of of the 8), runs purple, and and the of so"


class BattleJudge(Protocol):
    def winner(self, conversation: Conversation, first: str, second: str) -> Winner:
        """Thread-safe. Raises `UnreadableVerdictError` if the judge gives no verdict on this pair."""


@dataclass(frozen=True)
class ChatBattleJudge:
    client: ChatClient
    criteria: str | None = None

    def winner(self, conversation: Conversation, first: str, second: str) -> Winner:
        prompt = battle_prompt(self.criteria, conversation, first, second)
        said = self.client.ask([{"role": "user", "content": prompt}], ANSWER_TOKENS)
        if not said.finished:
            fault = "was cut off before its verdict, by its host's filter or a limit of tokens"
        elif verdict := verdict_in(said.answer, _WINNERS):
            return _WINNERS[verdict]
        else:
            fault = f"answered {self.client.quote(said.answer)}, which does not end with [[A]], [[B]] or [[tie]]"
        raise UnreadableVerdictError(
            f"The judge {self.client.model} {fault}. Check that GUANACO_BATTLE_JUDGE is a strong chat model."
        )


class RewardBattleJudge:
    """Its scores cannot depend on the order, so the second order costs nothing."""

    def __init__(self, score: Callable[[Messages, Sequence[str]], list[float]]) -> None:
        @lru_cache(maxsize=8)
        def scores(conversation: Conversation, *replies: str) -> dict[str, float]:
            return dict(zip(replies, score(alternating_turns(conversation, CONVERSATION_BYTES), replies), strict=True))

        self._scores = scores

    def winner(self, conversation: Conversation, first: str, second: str) -> Winner:
        scores = self._scores(conversation, *sorted((first, second)))
        return "tie" if scores[first] == scores[second] else "first" if scores[first] > scores[second] else "second"
