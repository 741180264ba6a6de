"""Carries chats to hosted competitors. A host's errors may name its address or its key, so only the log gets them."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from anyio import CapacityLimiter, to_thread
from requests.utils import get_environ_proxies, select_proxy

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.lifecycle.chat import open_competitor
from guanaco_assets.predictor.client import Exchange
from guanaco_assets.redaction import redact
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation

_CHATS_AT_ONCE = 32
_log = logging.getLogger(__name__)


class HostedRelay:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._threads = CapacityLimiter(_CHATS_AT_ONCE)  # Of their own, so that a silent host holds up nothing else.

    async def exchange(self, submission: Submission, conversation: Conversation) -> Exchange:
        def ask() -> str:
            with open_competitor(submission, None) as competitor:
                return competitor.reply(conversation, self._timeout)

        try:
            reply = await to_thread.run_sync(ask, limiter=self._threads)
        except GuanacoError as error:
            raise _no_reply(submission, str(error)) from None
        sent = json.dumps(as_messages(conversation), ensure_ascii=False, indent=2)
        return Exchange(model_input=sent, reward_input="", model_output=reply)

    @asynccontextmanager
    async def post(self, submission: Submission, body: dict[str, Any]) -> AsyncIterator[aiohttp.ClientResponse]:
        """Passes on an OpenAI request of the competitor's owner, with the host's name for the model, and its key."""
        assert submission.hosted
        url, key = f"{submission.hosted.url}/v1/chat/completions", submission.hosted.key()
        try:
            async with aiohttp.request(
                "POST",
                url,
                json={**body, "model": submission.hosted.model},
                headers={"Authorization": f"Bearer {key}"} if key else {},
                proxy=select_proxy(url, get_environ_proxies(url)),
                timeout=aiohttp.ClientTimeout(total=self._timeout),
            ) as response:
                if not response.ok:
                    said = f"{response.status}: {redact(await response.text(errors='replace'), key)[:300]}"
                    if response.status in (400, 413, 422):
                        raise RefusedError(f"The host of {submission.id} answered {said}")
                    raise _no_reply(submission, said)
                yield response
        except (TimeoutError, aiohttp.ClientError) as error:
            raise _no_reply(submission, f"{type(error).__name__}: {error}") from None


def _no_reply(submission: Submission, cause: str) -> TransientError:
    _log.warning("%s gave no reply. %s", submission.id, redact(cause))
    return TransientError(f"The host of {submission.id} gave no reply. Try again; the server's log has the cause.")
