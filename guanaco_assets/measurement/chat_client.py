"""Asks a model over OpenAI's chat route: a judge that Guanaco serves, a judge at a URL, or a hosted competitor."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import requests
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.chat_options import without_refused
from guanaco_assets.measurement.judges.safety import UnreadableVerdictError
from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.redaction import redact

Messages = Sequence[Mapping[str, str]]

_PASSING_STATUSES = (408, 409, 425, 429)
_WRONG_FOR_EVERY_MODEL = (401, 402, 403, 404)
_FILTERED = re.compile(r"content_filter|content_policy_violation")
_TOO_LONG = re.compile(r"context[ _](length|size|window)|max_input_tokens|too long", re.I)
# The opening tag may be in the server's template, and so not in the answer.
_THINKING = re.compile(r"\A.*</think>|<think>.*", re.S)


class Said(NamedTuple):
    text: str
    finished: bool  # False if the limit of tokens, or the host's filter, cut it short.

    @property
    def answer(self) -> str:
        """Without a reasoning model's thinking."""
        return _THINKING.sub("", self.text).strip()


class UnanswerableError(UnreadableVerdictError):
    """The server takes other requests, but not this one: it is too long, or the host's filter blocks it."""


def _worth_asking_again(error: BaseException) -> bool:
    if isinstance(error, OutageError):
        return not (error.retry_after or error.needs_operator)
    return isinstance(error, TransientError)


@dataclass
class ChatClient:
    model: str
    url: str
    timeout: float
    # What to tell the operator when the server refuses: the settings to check.
    mend: str
    api_key: str | None = field(default=None, repr=False)
    # An endpoint of our own is never behind the operator's proxy.
    direct: bool = False
    service: Service = Service.JUDGE
    temperature: float | None = 0  # None leaves it to the server.
    # For each limit of tokens, the options that the server last took.
    _accepted: dict[int, dict[str, Any]] = field(default_factory=dict, init=False, repr=False)

    @retry(
        retry=retry_if_exception(_worth_asking_again),
        stop=stop_after_attempt(3),
        wait=wait_exponential(multiplier=0.25),
        reraise=True,
    )
    def ask(self, messages: Messages, max_tokens: int, timeout: float | None = None, **extra: Any) -> Said:
        return self.ask_once(messages, max_tokens, timeout, **extra)

    def ask_once(self, messages: Messages, max_tokens: int, timeout: float | None = None, **extra: Any) -> Said:
        sampling = {} if self.temperature is None else {"temperature": self.temperature}
        options = self._accepted.get(max_tokens, {**sampling, "max_tokens": max_tokens})
        while True:
            body = {"model": self.model, "messages": messages, **options, **extra}
            response = self._post(body, timeout or self.timeout)
            if (fewer := without_refused(options, response.status_code, response.text)) is None:
                break
            options = fewer
        with suppress(ValueError):
            match response.json():
                case {"choices": [{"message": dict() as message} as choice, *_]} if response.ok:
                    self._accepted[max_tokens] = options
                    finished = choice.get("finish_reason") not in ("length", "content_filter")
                    return Said(_text_of(message.get("content")), finished)
        raise self._fault(response)

    def quote(self, text: str) -> str:
        return repr(redact(text, self.api_key)[:80])

    @property
    def _who(self) -> str:
        return f"The {'server' if self.service is Service.HOSTED else 'judge'} at {self.url}"

    def _post(self, body: Mapping[str, Any], timeout: float) -> requests.Response:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        try:
            with requests.Session() as session:
                session.trust_env = not self.direct
                session.auth = lambda request: request  # Or a login in ~/.netrc would replace the key.
                return session.post(f"{self.url}/v1/chat/completions", json=body, headers=headers, timeout=timeout)
        except requests.Timeout:
            raise self._away(
                f"{self._who} gave no answer within {timeout:g} s. "
                "If it is just slow, raise GUANACO_REPLY_TIMEOUT_SECONDS."
            ) from None
        except requests.RequestException:
            raise self._away(f"{self._who} refused or dropped the connection.") from None

    def _fault(self, response: requests.Response) -> Exception:
        status = response.status_code
        said = f"{self._who} answered {status}: {redact(response.text, self.api_key)[:300]}"
        if status >= 500 or status in _PASSING_STATUSES:
            return self._away(said, asked_pause(response.headers))
        if status == 400 and _FILTERED.search(response.text):
            return UnanswerableError(f"{said}\nIts host filters what it may read. Turn that filter off.")
        if status == 413 or (status in (400, 422) and _TOO_LONG.search(response.text)):
            return UnanswerableError(f"{said}\nGive the model a longer context.")
        if status in _WRONG_FOR_EVERY_MODEL and not self.direct:
            return OutageError(f"{said}\n{self.mend}", self.service, needs_operator=True)
        return RefusedError(f"{said}\n{self.mend}")

    def _away(self, message: str, retry_after: float = 0) -> TransientError:
        """A judge that the run started itself is no service to wait for: the next try starts another."""
        return TransientError(message) if self.direct else OutageError(message, self.service, retry_after)


def _text_of(content: Any) -> str:
    """Some hosts send a list of parts, with the model's thinking among them."""
    match content:
        case (str() as text) | {"type": "text", "text": str() as text}:
            return text
        case list():
            return "".join(map(_text_of, content))
    return ""
