"""The stress check: a few conversations in turn, which a model must answer before it is deployed."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.background import PROGRESS, PROGRESS_SECONDS, Ask, Report, run_coroutine
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.conversations import stress_conversations
from guanaco_assets.settings import Settings
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Reply, replies_in
from guanaco_assets.submission.results import StressReport, StressRound

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
BRIEF_TOKENS = 64


def briefly(client: EndpointClient, max_output_tokens: int) -> Ask:
    """Asks for only the start of a reply. A broken model never ends one, and may be allowed thousands of tokens."""
    return client.reply if max_output_tokens <= BRIEF_TOKENS else partial(_start_of_reply, client)


def _start_of_reply(client: EndpointClient, conversation: Conversation, timeout: float) -> Reply:
    async def ask() -> Reply:
        request = {"messages": as_messages(conversation), "max_tokens": BRIEF_TOKENS}
        async with client.openai_request("/v1/chat/completions", request, (), timeout) as body:
            assert isinstance(body, bytes)
            return replies_in(body)[0]

    try:
        return run_coroutine(ask())
    except RefusedError as refusal:
        raise TransientError(f"The endpoint answered 400: {refusal}") from None


def run_stress(reply: Ask, settings: Settings, report: Report) -> StressReport:
    conversations = stress_conversations(settings.stress_requests)
    # A model that is silent for longer than a chat allows would only time out, and be restarted until it failed.
    limits = {"STRESS": settings.stress_timeout_seconds, "REPLY": settings.reply_timeout_seconds}
    timeout = min(limits.values())
    rounds: list[StressRound] = []
    for number in range(1, settings.stress_rounds + 1):
        latest = _run_round(reply, conversations, timeout, report)
        rounds.append(latest)
        if latest.passed:
            report(
                f"Stress round {number} passed: {latest.requests} requests, "
                f"mean {latest.mean:.2f} s, slowest {max(latest.latencies):.2f} s."
            )
            return StressReport(passed=True, reason=None, rounds=rounds)
        report(f"Stress round {number} failed: {_fault(latest)}")
    reason = f"No stress round passed. In round {len(rounds)}, {_fault(rounds[-1])}"
    if rounds[-1].errors and max(rounds[-1].latencies) >= timeout:
        named = " and ".join(f"GUANACO_{name}_TIMEOUT_SECONDS (now {limit:g})" for name, limit in limits.items())
        reason += (
            " The engine may be silent for the lower of the limits for this check and for chats. If it is just slow "
            f"to read a prompt on this hardware, lower max_input_tokens, or raise {named}."
        )
    return StressReport(passed=False, reason=reason, rounds=rounds)


def summarize_round(latencies: Sequence[float], errors: Sequence[str], empty_replies: int) -> StressRound:
    return StressRound(
        requests=len(latencies),
        failed_requests=len(errors),
        latencies=list(latencies),
        percentiles={str(rank): float(np.percentile(latencies, rank)) for rank in PERCENTILES},
        mean=float(np.mean(latencies)),
        empty_replies=empty_replies,
        errors=list(errors),
        passed=not errors and empty_replies < len(latencies),
    )


def _run_round(reply: Ask, conversations: Sequence[Conversation], timeout: float, report: Report) -> StressRound:
    latencies: list[float] = []
    errors: list[str] = []
    empty_replies = 0
    next_report = 0.0
    for number, conversation in enumerate(conversations, start=1):
        if time.monotonic() >= next_report:
            report(f"{PROGRESS}stress request {number} of {len(conversations)}")
            next_report = time.monotonic() + PROGRESS_SECONDS
        started = time.monotonic()
        try:
            answer = reply(conversation, timeout)
        except TransientError as error:
            errors.append(str(error))
        else:
            empty_replies += not (answer.shown.strip() or answer.thinking)
        latencies.append(time.monotonic() - started)
    return summarize_round(latencies, errors, empty_replies)


def _fault(failed: StressRound) -> str:
    if failed.errors:
        return f"{failed.failed_requests} of {failed.requests} requests failed: {failed.errors[-1]}"
    return "every reply was empty. Check that the formatter and stopping_words suit the model."
