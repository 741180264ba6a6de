"""Spells an answer in OpenAI's forms: a chat completion or a completion, whole or in chunks."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from guanaco_assets.predictor.draws import Candidate, Scored
from guanaco_assets.submission.reply_options import Json

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks.


class Answer:
    """Of `/v1/completions`."""

    kind = chunk_kind = "text_completion"

    def __init__(self, model: str, prompt_tokens: int, top_logprobs: int | None) -> None:
        self.prompt_tokens, self.completion_tokens = prompt_tokens, 0
        self._top = top_logprobs
        self._heading: Json = {"id": f"cmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._offsets: dict[int, int] = {}

    def whole(self, chosen: Sequence[Candidate]) -> Json:
        choices = [self._choice(one, self._body(one)) for one in chosen]
        return {**self._heading, "object": self.kind, "choices": choices, "usage": self._usage()}

    def chunk(self, stretch: Candidate) -> Json:
        return {**self._heading, "object": self.chunk_kind, "choices": [self._choice(stretch, self._delta(stretch))]}

    def usage_chunk(self) -> Json:
        return {**self._heading, "object": self.chunk_kind, "choices": [], "usage": self._usage()}

    def _body(self, candidate: Candidate) -> Json:
        return {"text": candidate.text}

    def _delta(self, stretch: Candidate) -> Json:
        return self._body(stretch)

    def _logprobs(self, candidate: Candidate) -> Json:
        """Each token is also among its own `top_logprobs`, as at OpenAI. Only a prompt's first has no figures."""
        tokens, is_first = candidate.scored, candidate.index not in self._offsets
        *offsets, self._offsets[candidate.index] = accumulate(
            (len(one.text) for one in tokens), initial=self._offsets.get(candidate.index, 0)
        )
        logprobs: list[float | None] = list(map(_number, tokens))
        # In rising order, so that the likelier of two tokens with one spelling is kept.
        tops: list[Json | None] = [
            {other.text: _number(other) for other in (one, *reversed(one.likeliest[: self._top]))} for one in tokens
        ]
        if is_first and tokens and tokens[0].logprob is None:
            logprobs[0] = tops[0] = None
        texts = [one.text for one in tokens]
        return {"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}

    def _choice(self, candidate: Candidate, body: Json) -> Json:
        logprobs = None if self._top is None else self._logprobs(candidate)
        return {"index": candidate.index, **body, "logprobs": logprobs, "finish_reason": candidate.finish_reason}

    def _usage(self) -> dict[str, int]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }


class ChatAnswer(Answer):
    kind, chunk_kind = "chat.completion", "chat.completion.chunk"

    def __init__(
        self,
        model: str,
        prompt_tokens: int,
        top_logprobs: int | None,
        is_control: Callable[[Scored], bool],
        *,
        continues: bool,
        shortened: bool,
    ) -> None:
        super().__init__(model, prompt_tokens, top_logprobs)
        self._is_control, self._continues = is_control, continues
        self._heading |= {"prompt_shortened": True} if shortened else {}
        self._texts: dict[int, _Trimmed] = {}
        self._thoughts: dict[int, _Trimmed] = defaultdict(_Trimmed)

    def _body(self, candidate: Candidate) -> Json:
        return {"message": message_of(candidate, continues=self._continues)}

    def _delta(self, stretch: Candidate) -> Json:
        # Clients join the texts of all deltas, roles too, so only the first names one.
        delta: Json = {} if stretch.index in self._texts else {"role": "assistant"}
        delta["content"] = self._texts.setdefault(stretch.index, _Trimmed(begun=self._continues)).add(stretch.text)
        if thinking := self._thoughts[stretch.index].add(stretch.thinking):
            delta["reasoning_content"] = thinking
        if stretch.tool_calls:
            delta["tool_calls"] = [{"index": place, **call} for place, call in enumerate(stretch.tool_calls)]
        return {"delta": delta}

    def _logprobs(self, candidate: Candidate) -> Json:
        def entry(token: Scored) -> Json:
            return {"token": token.text, "logprob": _number(token), "bytes": token.spelling}

        written = (token for token in candidate.scored if not self._is_control(token))
        return {
            "content": [entry(one) | {"top_logprobs": [*map(entry, one.likeliest[: self._top])]} for one in written]
        }


def message_of(candidate: Candidate, *, continues: bool = False) -> Json:
    text = _Trimmed(begun=continues).add(candidate.text)
    message: Json = {"role": "assistant", "content": text}
    if thinking := candidate.thinking.strip():
        message["reasoning_content"] = thinking
    if candidate.tool_calls:
        message |= {"content": text or None, "tool_calls": list(candidate.tool_calls)}
    return message


class _Trimmed:
    """Space around a reply, as after "Name:", is no part of it. That before the rest of a `begun` message is."""

    def __init__(self, *, begun: bool = False) -> None:
        self._begun, self._held = begun, ""

    def add(self, stretch: str) -> str:
        text = self._held + stretch if self._begun else stretch.lstrip()
        shown = text.rstrip()
        self._begun, self._held = self._begun or bool(shown), text[len(shown) :]
        return shown


def _number(token: Scored) -> float:
    return _IMPOSSIBLE if token.logprob is None else max(token.logprob, _IMPOSSIBLE)
