"""The profiler's streamed requests. A loaded machine only adds time, so times are bounded from below."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
from rich.console import Console

from benchmarks.simulated_servers import Continuous, simulated_profile
from guanaco_assets.cli.printing.record import latency_lines
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement import openai_client
from guanaco_assets.measurement.latency import stream
from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.measurement.latency.table import measure_latency
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import Workload
from guanaco_assets_tests.measurement.queue_server import QueueServer, event

ROLE = event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
WORD = event({"choices": [{"delta": {"content": "Hi"}}]})
END = event({"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}})


def profile(server, target="mean<=3.7", samples=2, **workload):
    workload = Workload(**{"input_tokens": 101, "output_tokens": 4, "best_of": 1, **workload})
    settings = Settings(latency_target=target)
    return measure_latency(server.url, workload, settings, lambda line: None, batches=[1], samples=samples)


def read(monkeypatch, pieces, patience=100):
    """The first piece arrives at second 1, the next at second 2, and so on."""
    arrived = []

    async def arriving():
        for piece in pieces:
            arrived.append(piece)
            yield piece

    for module in (stream, openai_client):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=arrived.__len__))
    return asyncio.run(stream.read_body(arriving(), patience))


@pytest.mark.parametrize(
    ("pieces", "first", "in_one_piece"),
    [
        ([ROLE, b": waiting\n\n", WORD, WORD, END], 3, False),
        ([ROLE + WORD[:20], WORD[20:].replace(b"\n", b"\r\n"), END[:9], END[9:]], 2, False),
        ([ROLE, event({"choices": [{"delta": {"reasoning": "Hm"}}]}), WORD, END], 2, False),
        ([event({"choices": [{"text": ""}]}), event({"choices": [{"text": "Hi"}]}), END], 2, False),
        ([ROLE, WORD + WORD + END], 2, True),
        ([ROLE, END], None, True),
    ],
)
def test_the_first_token_is_the_first_that_a_user_could_see(monkeypatch, pieces, first, in_one_piece):
    body = read(monkeypatch, pieces)
    assert (body.first_token_at, body.in_one_piece) == (first, in_one_piece)
    assert [reply.tokens for reply in body.replies()] == [(3, 2)]


def test_only_silence_times_out_and_a_keep_alive_is_silence(monkeypatch):
    assert read(monkeypatch, [*[WORD] * 20, END], patience=2).replies()
    with pytest.raises(TimeoutError):
        read(monkeypatch, [WORD, *[b": ping\n\n"] * 3, END], patience=2)


def test_a_stream_that_broke_off_is_no_reply(monkeypatch):
    assert read(monkeypatch, [WORD, WORD]).replies() == []


def test_a_server_that_falls_silent_times_out():
    async def ask(client):
        await client.prepare(60)
        async with client.session(1, 0.05) as session:
            await client.complete(session, client.prompts.make(9), 9, 4)

    with QueueServer(0, token_seconds=300) as server, pytest.raises(TransientError, match="silent"):
        asyncio.run(ask(CompletionsClient(server.url, Workload(input_tokens=9, output_tokens=4, best_of=1), None)))


@pytest.mark.parametrize("chat_only", [False, True])
def test_a_reply_is_its_first_token_and_then_the_others(chat_only):
    with QueueServer(0.02, token_seconds=0.02, chat_only=chat_only) as server:
        [row] = profile(server, samples=4).latencies
    assert 0.02 <= row.ttft_mean < row.latency_mean
    assert row.tokens_per_second
    assert row.output_tokens_per_second == pytest.approx(4 * row.throughput)


@pytest.mark.parametrize("fault", [{"ignores": ["stream"]}, {"ignores": ["stream_options"]}, {"refuses": ["stream"]}])
def test_a_server_that_will_not_stream_gets_a_table_and_no_capacity_for_a_first_token(fault):
    with QueueServer(0, **fault) as server:
        measured = profile(server, "ttft_mean<=1")
    assert [(row.ttft_mean, row.tokens_per_second) for row in measured.latencies] == [(None, None)]
    assert measured.capacity.requests_per_second is None
    assert "does not stream" in measured.capacity.reason


def test_the_best_of_several_is_seen_only_at_its_end():
    with QueueServer(0) as server:
        measured = profile(server, "tokens_per_second>=1", best_of=2)
    [row] = measured.latencies
    assert (row.ttft_mean, row.tokens_per_second) == (row.latency_mean, None)
    assert row.output_tokens_per_second == pytest.approx(4 * row.throughput)
    assert measured.capacity.requests_per_second is None
    assert "best-of above 1" in measured.capacity.reason


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"usage": {"prompt_tokens": 101, "completion_tokens": 3}}, RefusedError, "did not make 4 tokens"),
        ({"error": {"message": "engine gone"}}, TransientError, "during a reply: engine gone"),
    ],
)
def test_a_stream_that_does_less_work_gets_no_number(change, error, message):
    def tamper(body, answer):
        answer.update(change if body["max_tokens"] == 4 else {})

    with QueueServer(0, tamper=tamper) as server, pytest.raises(error, match=message):
        profile(server)


def test_requests_follow_the_spread():
    spread = [(10, 3), (20, 5), (90, 7)]
    with QueueServer(0) as server:
        profile(server, samples=8, spread=spread)
    asked = [(len(body["prompt"]), body["max_tokens"]) for body in server.requests if body["max_tokens"] > 2]
    assert Counter(asked) == dict.fromkeys(spread, 3)


def test_the_tables_fit_100_columns():
    settings = Settings(preset="full")
    measured = simulated_profile(Continuous(0.3, 1, 0.001, prefill=0.1), settings, 0, batches=[1, 256])
    console = Console(width=200, record=True)
    console.print(*(part for part in latency_lines(priced(measured, 1)) if not isinstance(part, str)))
    text = console.export_text()
    assert "first token" in text
    assert max(len(line.rstrip()) for line in text.splitlines()) <= 98  # `guanaco show` indents by 2.
