"""The load generator's client for an OpenAI-compatible server. It checks that each request did the work asked."""

import math
from typing import Any

import aiohttp
from pydantic import ValidationError

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.measurement.latency.disturbance import Load
from guanaco_assets.measurement.latency.prompts import ChatPrompts, Prompt, TextPrompts, TokenPrompts
from guanaco_assets.measurement.latency.stream import Body, read_body
from guanaco_assets.measurement.openai_client import (
    CHAT,
    COMPLETIONS,
    NoAnswerError,
    ReplyTimeoutError,
    Server,
    without_refused,
)
from guanaco_assets.submission.reply import Ending, Reply, json_in
from guanaco_assets.submission.results import Workload
from guanaco_assets.validation import server_address

PROBE_INPUT_TOKENS = 16
PROBE_OUTPUT_TOKENS = 2
CALIBRATION_WORDS = 256
LOAD_TIMEOUT_SECONDS = 5
# Only silence fails a request in practice. This ends one that a server would stream for ever.
LONGEST_REQUEST_SECONDS = 6 * 3600
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
# How servers answer a prompt of the wrong type, or a field that they do not know. Some simply crash on it.
FORM_REFUSED_STATUSES = (400, 415, 422, 500)
# How servers, and the gateways in front of them, answer a route that they do not offer.
NO_ROUTE_STATUSES = (403, 404, 405, 501)


class _StatusError(GuanacoError):
    status: int


class _RefusedStatusError(_StatusError, RefusedError):
    pass


class _TransientStatusError(_StatusError, TransientError):
    pass


class CompletionsClient:
    def __init__(self, url: str, workload: Workload, api_key: str | None) -> None:
        self.workload = workload
        self.prompts: TokenPrompts | TextPrompts = TokenPrompts(workload.vocab_size)
        self._server = Server("The server", _base_url(url), api_key and api_key.strip(), direct=True)
        # The limit's value is set for each request.
        self._chat_options: dict[str, Any] = {"max_tokens": None, "ignore_eos": True}
        self._streams = False

    def session(self, concurrency: int, timeout: float) -> aiohttp.ClientSession:
        """A request fails after `timeout` seconds of silence. Closing the session abandons those in flight."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=concurrency),
            timeout=aiohttp.ClientTimeout(
                total=LONGEST_REQUEST_SECONDS, sock_read=timeout, sock_connect=min(timeout, 10)
            ),
        )

    async def prepare(self, timeout: float) -> None:
        """Learns the model's name, the form of prompt that the server takes and whether it streams, and warms it up."""
        async with self.session(1, timeout) as session:
            if self.workload.model is None:
                self.workload = self.workload.model_copy(update={"model": await self._first_model(session)})
            try:
                await self.probe(session)
            except _StatusError as error:
                if error.status not in (*FORM_REFUSED_STATUSES, *NO_ROUTE_STATUSES):
                    raise
                self.prompts = text = ChatPrompts() if error.status in NO_ROUTE_STATUSES else TextPrompts()
                await self._calibrate(session, text)
                await self.probe(session)
            # At a larger best-of a user sees nothing until the best is chosen, so there is nothing to stream.
            if self.workload.best_of == 1:
                await self._try_streaming(session)

    async def probe(self, session: aiohttp.ClientSession) -> None:
        """A real completion that costs next to nothing."""
        prompt = self.prompts.make(min(self.workload.input_tokens, PROBE_INPUT_TOKENS))
        output_tokens = min(self.workload.output_tokens, PROBE_OUTPUT_TOKENS)
        await self._generate(session, prompt, output_tokens, self.workload.best_of)

    async def load(self) -> Load | None:
        """None from a server that is not Guanaco's, or does not answer now."""
        try:
            async with self.session(1, LOAD_TIMEOUT_SECONDS) as session:
                return Load.model_validate_json((await self._call(session, "/guanaco/load", None)).content)
        except (GuanacoError, ValidationError):
            return None

    async def complete(self, session: aiohttp.ClientSession, prompt: Prompt, asked: int, tokens: int) -> Body:
        """One request of the workload: a prompt of `asked` tokens, and a reply of `tokens`."""
        counted, answer = await self._generate(session, prompt, tokens, self.workload.best_of)
        if abs(counted - asked) > self.prompts.tolerance(asked):
            fix = (
                "If it cuts long prompts, give it a longer context or ask for fewer input tokens."
                if counted < asked
                else "If it adds a template of its own, ask for more input tokens than that takes."
            )
            raise RefusedError(
                f"The server counted {counted} prompt tokens where {asked} were meant, so its timings would "
                f"mislead. {fix}"
            )
        return answer

    async def _try_streaming(self, session: aiohttp.ClientSession) -> None:
        """The same request has just passed whole, so a refusal is of the stream, as is an answer with no `usage`."""
        self._streams = True
        try:
            await self.probe(session)
        except RefusedError:
            self._streams = False
        except _StatusError as error:
            if error.status not in (*FORM_REFUSED_STATUSES, *NO_ROUTE_STATUSES):
                raise
            self._streams = False

    async def _first_model(self, session: aiohttp.ClientSession) -> str | None:
        """None if the server lists none. One that has a single model may need no name."""
        try:
            answer = await self._call(session, "/v1/models", None)
        except _StatusError as error:
            if error.status not in NO_ROUTE_STATUSES:
                raise
            return None
        match json_in(answer.content):
            case {"data": [{"id": str(name)}, *_]} if name:
                return name
        raise self._malformed("/v1/models", answer)

    async def _calibrate(self, session: aiohttp.ClientSession, prompts: TextPrompts) -> None:
        # Half the input in words fits the context even at two tokens a word.
        few, many = 2, max(8, min(self.workload.input_tokens // 2, CALIBRATION_WORDS))
        short, long = [(await self._generate(session, prompts.of_words(words), 1, 1))[0] for words in (few, many)]
        if long <= short:
            raise RefusedError(
                "The server's `usage` does not follow the prompt's length, so token counts cannot be "
                "verified. Profile a server that reports them truly."
            )
        prompts.calibrate((few, short), (many, long))

    async def _generate(self, session: aiohttp.ClientSession, prompt: Prompt, tokens: int, n: int) -> tuple[int, Body]:
        """Has `n` choices of exactly `tokens` made. Returns the server's count of the prompt, and its answer."""
        body: dict[str, Any] = {"model": self.workload.model, "n": n} if self.workload.model else {"n": n}
        if self._streams:
            body |= STREAM
        path = CHAT if isinstance(self.prompts, ChatPrompts) else COMPLETIONS
        if path == CHAT:
            answer = await self._chat(session, body | {"messages": [{"role": "user", "content": prompt}]}, tokens)
        else:
            body |= {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stop": []}
            if n == 1:  # An endpoint of ours would otherwise draw its submission's best-of.
                body["best_of"] = 1
            answer = await self._call(session, path, body)
        if error := answer.error():
            said = self._excerpt(error.encode())
            raise TransientError(f"{self._shown(path)} failed during a reply: {said}. Check the server's log.")
        if not (made := answer.replies()):
            raise self._malformed(path, answer)
        return _verified_usage(made, tokens, n), answer

    async def _chat(self, session: aiohttp.ClientSession, body: dict[str, Any], tokens: int) -> Body:
        while True:
            options = {name: value or tokens for name, value in self._chat_options.items()}
            try:
                return await self._call(session, CHAT, body | options)
            except _StatusError as error:
                fewer = without_refused(self._chat_options, error.status, str(error))
                if not fewer or None not in fewer.values():  # With no limit, the work would not be the one asked for.
                    raise
                self._chat_options = fewer

    async def _call(self, session: aiohttp.ClientSession, path: str, body: dict[str, Any] | None) -> Body:
        url = self._shown(path)
        try:
            async with self._server.call(path, body, session) as response:
                answer = await read_body(response.content.iter_any(), session.timeout.sock_read or math.inf)
        except ReplyTimeoutError as error:
            raise TransientError(f"{url} was silent for too long. Check the server's log.") from error
        except NoAnswerError as error:
            cause = self._server.without_keys(str(error.__cause__))
            raise TransientError(f"No answer from {url}: {cause}. Check that the server is up.") from error
        if response.status != 200:
            raise _status_error(
                url, response.status, self._excerpt(answer.content), named=self.workload.model is not None
            )
        return answer

    def _malformed(self, path: str, answer: Body) -> TransientError:
        url = self._shown(path)
        if answer.is_stream:
            return TransientError(f"{url} ended a stream before its reply was finished. Check the server's log.")
        return TransientError(f"{url} did not answer in OpenAI's form: {self._excerpt(answer.content)}. Check the URL.")

    def _shown(self, path: str) -> str:
        return self._server.address(path).partition("?")[0]

    def _excerpt(self, content: bytes) -> str:
        return " ".join(self._server.without_keys(content.decode(errors="replace"))[:300].split()) or "(nothing)"


def _verified_usage(replies: list[Reply], tokens: int, n: int) -> int:
    if len(replies) != n:
        raise RefusedError(
            f"The server returned {len(replies)} choices where n was {n}, so its timings would "
            "mislead. Profile it at a best-of of 1."
        )
    if (usage := replies[0].tokens) is None:
        raise RefusedError("The server reports no `usage`, so token counts cannot be verified. Profile one that does.")
    made = usage.completion
    # vLLM counts all the choices. llama.cpp counts one, and then only the finish reasons vouch for the rest.
    none_stopped = all(reply.ending in (Ending.CUT_OFF, None) for reply in replies)
    if made != n * tokens and not (made == tokens and none_stopped):
        raise RefusedError(
            f"The server did not make {tokens} tokens for every choice (it counted {made}, with n = {n}), "
            "so its timings would mislead. It must honour `ignore_eos` and `max_tokens`, and have room in "
            "its context for the input and the output."
        )
    return usage.prompt


def _status_error(url: str, status: int, said: str, *, named: bool) -> _StatusError:
    message = f"{url} answered {status}: {said}."
    error: _StatusError
    if status >= 500 or status in (408, 429):
        error = _TransientStatusError(f"{message} Check the server's log.")
    elif status in (401, 403):
        error = _RefusedStatusError(f"{message} Give an API key that the server accepts.")
    elif not named:
        error = _RefusedStatusError(f"{message} The server lists no models. Check the URL, and name one with --model.")
    elif status in (400, 413, 422):
        error = _RefusedStatusError(f"{message} Check that the token counts and best-of suit the server.")
    else:
        error = _RefusedStatusError(f"{message} Check the URL and the model's name.")
    error.status = status
    return error


def _base_url(url: str) -> str:
    try:
        return server_address(url.strip(), "PROFILE_API_KEY")
    except ValueError as error:
        raise RefusedError(f"The server's URL {error}.") from None
