"""Asks an endpoint for a reply, by the path that every chat takes."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import requests
from pydantic import BaseModel, ValidationError
from requests.adapters import HTTPAdapter

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.plan import BACKGROUND
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.likelihood import Likelihood

_ASK_AGAIN_SECONDS = 0.25


class ReplyTimeoutError(TransientError):
    pass


class UnknownVerbError(TransientError):
    """The endpoint was started by an earlier release, and has served ever since."""


class Exchange(BaseModel):
    """A reply, with the formatted and truncated texts that the model and the reward saw."""

    model_input: str
    reward_input: str
    model_output: str


class EndpointClient:
    def __init__(self, url: str, service_name: str, concurrency: int = 1, *, background: bool = False) -> None:
        """In the `background`, replies give way to chats, and the wait for those does not count against a timeout."""
        self._url = url
        self._model_url = f"{url}/v1/models/{service_name}"
        self._session = requests.Session()
        self._session.trust_env = False  # An endpoint is never behind the operator's proxy.
        self._session.mount("http://", HTTPAdapter(pool_maxsize=concurrency))
        self._session.headers.update(BACKGROUND if background else {})
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._closed.set()
        self._session.close()

    def reply(self, conversation: Conversation, timeout: float) -> str:
        match self._post("predict", {"instances": [conversation.model_dump(mode="json")]}, timeout):
            case {"predictions": [str(text)]}:
                return text
        raise _no_reply(200)

    def exchange(self, conversation: Conversation, timeout: float) -> Exchange:
        try:
            return Exchange.model_validate(self._post("exchange", conversation.model_dump(mode="json"), timeout))
        except ValidationError:
            raise _no_reply(200) from None

    def likelihood(self, after: Conversation | str, text: str, timeout: float) -> Likelihood:
        body = {"after": after if isinstance(after, str) else after.model_dump(mode="json"), "text": text}
        try:
            return Likelihood.model_validate(self._post("likelihood", body, timeout))
        except ValidationError:
            raise _no_reply(200) from None

    def scores(self, messages: Sequence[Mapping[str, str]], replies: Sequence[str], timeout: float) -> list[float]:
        """Only a reward model that is served on its own has this verb."""
        match self._post("score", {"messages": messages, "replies": replies}, timeout):
            case {"scores": list(scores)}:
                return scores
        raise _no_reply(200)

    def healthy(self, timeout: float) -> bool:
        try:
            return self._session.get(f"{self._url}/health", timeout=timeout).ok
        except requests.RequestException:
            return False

    def is_replying(self, timeout: float) -> bool:
        """Whether any request is in progress. An endpoint that is too busy to say is taken to have one."""
        try:
            metrics = self._session.get(f"{self._url}/metrics", timeout=timeout).text
        except requests.RequestException as error:
            return isinstance(error, requests.ReadTimeout)
        return bool(re.search(r"^guanaco_requests_running [1-9]", metrics, re.MULTILINE))

    def _post(self, verb: str, body: dict[str, Any], timeout: float) -> Any:
        try:
            while True:
                response = self._session.post(f"{self._model_url}:{verb}", json=body, timeout=timeout)
                if response.status_code != 429 or self._closed.wait(_ASK_AGAIN_SECONDS):
                    break
        except requests.Timeout:
            raise ReplyTimeoutError(f"No reply came within {timeout:g} s.") from None
        except requests.RequestException:
            raise TransientError(f"The endpoint at {self._url} refused or dropped the connection.") from None
        if response.status_code in (404, 405) and verb == "likelihood":
            raise UnknownVerbError(f"The endpoint at {self._url} has no :{verb}. An earlier release started it.")
        with suppress(ValueError):
            match response.json():
                case {"error": str(message)}:
                    raise TransientError(f"The endpoint answered {response.status_code}: {message}")
                case answer if response.ok:
                    return answer
        raise _no_reply(response.status_code)


def _no_reply(status: int) -> TransientError:
    return TransientError(f"The endpoint answered {status}, with no reply in it.")
