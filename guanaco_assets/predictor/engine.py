"""What the predictor needs of an inference engine, and what every engine's HTTP server has in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp

from guanaco_assets.errors import TransientError
from guanaco_assets.submission.spec import GenerationParams


@dataclass(frozen=True)
class Draw:
    """`params.best_of` candidates on one shared prefill."""

    token_ids: list[int]
    params: GenerationParams
    ignore_eos: bool = False
    seed: int | None = None


@dataclass(frozen=True)
class Candidate:
    """A whole candidate or, in a stream, its next stretch: then only the last has tokens and a finish."""

    index: int
    text: str
    tokens: int = 0
    finish_reason: Literal["stop", "length"] | None = None
    log_probabilities: tuple[float, ...] = ()


# Engines divide by the temperature and the repetition penalty in 32-bit floats, which overflow.
LEAST_DIVISOR = 1e-5
_GREATEST_DIVISOR = 1e5
_QUICK_ANSWER = aiohttp.ClientTimeout(total=5)


def safe_divisor(value: float) -> float:
    return min(max(value, LEAST_DIVISOR), _GREATEST_DIVISOR)


class EngineServer(ABC):
    def __init__(self, session: aiohttp.ClientSession, control_tokens: Collection[str]) -> None:
        self._session = session
        self._control_tokens = control_tokens
        self._control = re.compile("|".join(map(re.escape, sorted(control_tokens, key=len, reverse=True))) or "(?!)")

    @abstractmethod
    async def version(self) -> str: ...

    @abstractmethod
    async def complete(self, draw: Draw) -> list[Candidate]: ...

    @abstractmethod
    def stream(self, draw: Draw) -> AsyncGenerator[Candidate]: ...

    @abstractmethod
    async def log_probabilities(self, token_ids: Sequence[int], start: int) -> list[float | None]:
        """Of each token from `start` on, given those before it. None stands for one that is not a number."""

    @abstractmethod
    async def last_hidden_states(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]: ...

    async def healthy(self) -> bool:
        try:
            async with self._session.get("/health", timeout=_QUICK_ANSWER) as response:
                return response.ok
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def metrics(self) -> bytes:
        """The engine's own, in Prometheus's text form. Empty when it does not answer."""
        try:
            async with self._session.get("/metrics", timeout=_QUICK_ANSWER, raise_for_status=True) as response:
                return await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return b""

    def _controls_in_stopping_words(self, draw: Draw) -> list[str]:
        """An engine hides control tokens from its search for stopping words, unless told to keep them."""
        words = "\0".join(draw.params.stopping_words)
        return [token for token in self._control_tokens if token in words]

    def _without_controls(self, text: str) -> str:
        return self._control.sub("", text)

    async def _ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        async with self._request(route, body) as response:
            return json.loads((await response.read()).decode(errors="replace"))

    async def _events(self, route: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        async with self._request(route, body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: ").decode(errors="replace"))
                    if "error" in event:
                        raise TransientError(f"The engine failed: {event['error']}")
                    yield event

    @asynccontextmanager
    async def _request(self, route: str, body: dict[str, Any] | None) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request("POST" if body else "GET", route, json=body) as response:
                if not response.ok:
                    raise TransientError(f"The engine answered {response.status}: {await response.text()}")
                yield response
        except aiohttp.ClientError as error:
            raise TransientError(f"The engine did not answer: {error}") from error
