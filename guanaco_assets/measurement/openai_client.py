"""The client for OpenAI's routes. Judges, hosted models, endpoints and the profiler are all called through it."""

import asyncio
import json
import math
import os
import ssl
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies, select_proxy
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.measurement.host_faults import BAD_REQUEST_STATUSES, HostFault, fault_in
from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.redaction import redact
from guanaco_assets.submission.reply import THINKING_TAGS, Ending, Reply, error_in, replies_in, thinking_tags_for
from guanaco_assets.validation import api_path

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

Messages = Sequence[Mapping[str, Any]]
Progress = Callable[[], Awaitable[float | None]]

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_WRONG_FOR_EVERY_MODEL = (401, 403, 404)
_SHORTEST_KEY = 8
MAX_ANSWER_BYTES = 8_000_000  # The longest reply that a model writes is a tenth of this.
# What to send in place of each. OpenAI's reasoning models have another name for the limit, and a fixed temperature.
_INSTEAD = {
    "ignore_eos": None,
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": None,
    "temperature": None,
}


class NoAnswerError(TransientError):
    """The connection failed, so there is no status to go by."""


class ReplyTimeoutError(NoAnswerError):
    pass


class BadRequestError(RefusedError):
    """The message quotes the server. The `gist` does not, so anyone may see it."""

    def __init__(self, message: str, gist: str = "") -> None:
        super().__init__(message)
        self.gist = gist


class UnanswerableError(BadRequestError):
    """The server takes other requests, but not this one: it is too long."""


@dataclass(frozen=True)
class Server:
    name: str  # What messages call it, such as "The judge at URL".
    url: str = field(repr=False)  # Its query may hold a key.
    api_key: str | None = field(default=None, repr=False)
    # It is reached with no proxy and no redirects, as an endpoint of our own always is.
    direct: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", redact(self.name))

    def address(self, route: str) -> str:
        """A route under `/v1` lies under the URL's own path, if it has one."""
        parts = urlsplit(self.url)
        base = api_path(parts.path)
        path = base + route.removeprefix("/v1") if route.startswith("/v1/") else base.removesuffix("/v1") + route
        return parts._replace(path=path).geturl()

    @asynccontextmanager
    async def call(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        within: "float | ClientSession",
        headers: Mapping[str, str] | None = None,
        progress: Progress | None = None,
    ) -> AsyncIterator["ClientResponse"]:
        """Posts the body, or else gets the path. `within` is the seconds that the server may be silent, or a session.

        Until its answer begins, a server is not silent for as long as what `progress` returns keeps changing.
        Leaving the context early closes the connection, so that the server stops decoding.
        """
        import aiohttp  # It is slow to import, and most commands call no server.

        url, sent = self.address(path), {"Content-Type": "application/json", **(headers or {})}
        if self.api_key:
            sent["Authorization"] = f"Bearer {self.api_key}"
        # As compact as it came, or a body under the relay's limit could be over an endpoint's.
        payload = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
        proxy = None if self.direct else select_proxy(url, get_environ_proxies(url))
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
        session = within if isinstance(within, aiohttp.ClientSession) else None
        if isinstance(within, aiohttp.ClientSession):
            timeout, seconds = within.timeout, within.timeout.sock_read or math.inf
        else:
            timeout, seconds = aiohttp.ClientTimeout(connect=within, sock_read=None if progress else within), within
        request = (session.request if session else aiohttp.request)(
            "GET" if body is None else "POST",
            url,
            data=None if body is None else payload,
            headers=sent,
            timeout=timeout,
            proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            allow_redirects=not self.direct,
            ssl=_trusted(bundle) if url.startswith("https:") else True,
        )
        try:
            async with AsyncExitStack() as stack:
                async with while_it_works(progress, seconds) if progress else nullcontext():
                    response = await stack.enter_async_context(request)
                if progress and response.connection and (protocol := response.connection.protocol) is not None:
                    protocol.read_timeout = seconds
                    protocol.start_timeout()
                yield response
        except TimeoutError:
            raise ReplyTimeoutError(f"{self.name} gave no reply within {seconds:g} s.") from None
        except aiohttp.ClientError as error:
            raise NoAnswerError(f"{self.name} refused or dropped the connection.") from error

    async def whole_body(self, response: "ClientResponse", seconds: float, limit: int = MAX_ANSWER_BYTES) -> bytes:
        body = bytearray()
        async for piece in unless_stalled(response.content.iter_any(), seconds):
            body += piece
            self.require_within(limit, len(body))
        return bytes(body)

    def require_within(self, limit: int, size: int) -> None:
        if size > limit:
            raise TransientError(f"{self.name} sent over {limit / 1e6:g} MB in one piece, which is more than a reply.")

    def answered(self, status: int, body: bytes) -> str:
        # In a 200, the error may come after half a reply.
        said = (status == 200 and error_in(body)) or body.decode(errors="replace")
        return f"{self.name} answered {status}: {self.without_keys(said[:10_000])[:300]}"

    def without_keys(self, text: str) -> str:
        """A host may repeat its key, or the address that it was asked at."""
        query = urlsplit(self.url).query
        values = [one.partition("=")[2] for one in query.split("&") if not one.startswith("api-version=")]
        keys = [key for value in values if len(value) >= _SHORTEST_KEY for key in (value, unquote(value))]
        for secret in (query and f"?{query}", *keys, self.api_key):
            text = text.replace(secret, "[redacted]") if secret else text
        return redact(text)


async def unless_stalled(pieces: AsyncIterable[bytes], seconds: float) -> AsyncIterator[bytes]:
    """Raises `TimeoutError` once a server has sent only blank lines or comments for so long, as some do in a queue."""
    waited, since = 0.0, time.monotonic()
    async for piece in pieces:
        # Any JSON has a quote, and what only keeps a connection open has none.
        waited = 0 if b'"' in piece else waited + time.monotonic() - since
        if waited > seconds:
            raise TimeoutError
        yield piece
        since = time.monotonic()  # A slow reader is not held against the server.


@asynccontextmanager
async def while_it_works(progress: Progress, seconds: float) -> AsyncIterator[None]:
    """Raises `TimeoutError` once there has been no progress for `seconds`. A quick answer is never asked about."""

    async def watch() -> None:
        last = None
        while True:
            await asyncio.sleep(seconds / 4)
            if (now := await progress()) is not None:
                if last not in (None, now) and not deadline.expired():
                    deadline.reschedule(asyncio.get_running_loop().time() + seconds)
                last = now

    async with asyncio.timeout(seconds) as deadline:
        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()


@cache
def _trusted(bundle: str) -> ssl.SSLContext:
    """The system's certificates, and those that requests trusts, so that a host is trusted as the hub is."""
    context = ssl.create_default_context()
    context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
    return context


def without_refused(options: Mapping[str, Any], status: int, complaint: str) -> dict[str, Any] | None:
    """The options to try next, or None if the server's complaint names none that can be spared."""
    refused = next((name for name in _INSTEAD if name in options and name in complaint), None)
    if refused is None or status not in BAD_REQUEST_STATUSES:
        return None
    renamed = {_INSTEAD[name] if name == refused else name: value for name, value in options.items()}
    return {name: value for name, value in renamed.items() if name}


def _worth_asking_again(error: BaseException) -> bool:
    if isinstance(error, OutageError):
        return not (error.retry_after or error.needs_operator)
    return isinstance(error, TransientError)


@dataclass
class ChatClient:
    """Asks one model of a server, a judge or a hosted competitor, and tells its outages from its refusals."""

    server: Server
    model: str
    fix: str  # What to tell the operator when the server refuses: the settings to check.
    service: Service
    temperature: float | None = 0  # None leaves it to the server.
    progress: Progress | None = None  # For an endpoint of ours, which is not silent while its engine works.
    # For each limit of tokens, the options that the server last took.
    _accepted: dict[int, dict[str, Any]] = field(default_factory=dict, init=False, repr=False)

    @retry(
        retry=retry_if_exception(_worth_asking_again),
        stop=stop_after_attempt(3),
        wait=wait_exponential(multiplier=0.25),
        reraise=True,
    )
    def ask(self, messages: Messages, max_tokens: int, timeout: float, extra: Mapping[str, Any] | None = None) -> Reply:
        return run_coroutine(self.ask_once(messages, max_tokens, timeout, extra))

    async def ask_once(
        self, messages: Messages, max_tokens: int, timeout: float, extra: Mapping[str, Any] | None = None
    ) -> Reply:
        """What a filter blocked comes back as a reply that ended so. A request that failed raises, even in a 200."""
        sampling = {} if self.temperature is None else {"temperature": self.temperature}
        options = self._accepted.get(max_tokens, {**sampling, "max_tokens": max_tokens})
        # A judge's prompt holds strangers' text, which must not decide how its answer is read.
        tags = thinking_tags_for(messages) if self.service is Service.HOSTED else THINKING_TAGS
        while True:
            body = {"model": self.model, "messages": messages, **options, **(extra or {})}
            try:
                async with self.server.call(CHAT, body, timeout, progress=self.progress) as response:
                    answer = await self.server.whole_body(response, timeout)
            except ReplyTimeoutError as error:
                raise self._unavailable(f"{error} If it is just slow, raise GUANACO_REPLY_TIMEOUT_SECONDS.") from None
            except NoAnswerError as error:
                raise self._unavailable(str(error)) from None
            fault, replies = fault_in(response.status, answer), replies_in(answer, tags)
            if replies and not fault:
                self._accepted[max_tokens] = options
                return replies[0]
            if fault and (fault.is_filter or (replies and replies[0].ending is Ending.FILTERED)):
                return replace(replies[0] if replies else Reply(""), ending=Ending.FILTERED)
            if not fault or (fewer := without_refused(options, fault.status, fault.body)) is None:
                raise self._error(fault, response, answer, extra or ())
            options = fewer

    def _error(
        self, fault: HostFault | None, response: "ClientResponse", answer: bytes, fields: Iterable[str]
    ) -> Exception:
        said = self.server.answered(response.status, answer)
        if fault is None:
            said = f"{said.rstrip()}\nThat is no reply."
            # A page from a server that has never replied is more likely a wrong address than a transient fault.
            is_transient = self._accepted or answer.lstrip()[:1] in (b"", b"{")
            return self._unavailable(said) if is_transient else RefusedError(f"{said} {self.fix}")
        if fault.is_out_of_credit:
            fix = "The account has no credit left. Add some, or raise its limit."
            return OutageError(f"{said}\n{fix}", self.service, needs_operator=True)
        if fault.is_transient:
            return self._unavailable(said, asked_pause(response.headers), rate_limited=fault.status == 429)
        if fault.is_too_long:
            return UnanswerableError(f"{said}\nGive the model a longer context.", fault.gist(fields))
        if fault.status in _WRONG_FOR_EVERY_MODEL and not self.server.direct:
            return OutageError(f"{said}\n{self.fix}", self.service, needs_operator=True)
        if fault.is_the_requests:
            return BadRequestError(f"{said}\n{self.fix}", fault.gist(fields))
        return RefusedError(f"{said}\n{self.fix}")

    def _unavailable(self, message: str, retry_after: float = 0, *, rate_limited: bool = False) -> TransientError:
        """A judge that the run started itself is no service to wait for: the next try starts another."""
        if self.server.direct:
            return TransientError(message)
        return OutageError(message, self.service, retry_after, rate_limited=rate_limited)
