"""The profiler against a real server. A loaded machine only adds time, so upper bounds are the loose ones."""

import signal
import threading
import time

import pytest
from aiohttp import web

from guanaco_assets.errors import LeaseLostError, RefusedError, TransientError
from guanaco_assets.measurement import background
from guanaco_assets.measurement.latency import table as latency
from guanaco_assets.measurement.latency.chart import latency_chart
from guanaco_assets.measurement.latency.level import summarize_level
from guanaco_assets.measurement.latency.table import measure_latency
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import LatencyProfile, Workload
from guanaco_assets_tests.measurement.queue_server import MODEL, QueueServer, count_tokens

WORKLOAD = Workload(input_tokens=101, output_tokens=8, best_of=2, vocab_size=1000)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(latency, "RECOVERY_PAUSES_SECONDS", (0, 0.2, 0.5))
    monkeypatch.setattr(background, "PROGRESS_SECONDS", 0.05)


def profile(server, settings=None, report=lambda line: None, **options):
    return measure_latency(server.url, WORKLOAD, settings or Settings(), report, **options)


def sizes(rows):
    return [row.batch_size for row in rows]


def full_size(server):
    return [body for body in server.requests if body["max_tokens"] == WORKLOAD.output_tokens]


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.alone
@pytest.mark.parametrize("finishes_abandoned", [False, True])
def test_rows_are_what_queueing_arithmetic_predicts(finishes_abandoned):
    with QueueServer(0.2, capacity=2, finishes_abandoned=finishes_abandoned) as server:
        rows = profile(server, batches=[1, 4, 6], samples=4).latencies

    for row, mean, rate in zip(rows, (0.2, 0.4, 0.6), (5, 10, 10), strict=True):
        assert 0.95 * mean <= row.latency_mean <= 1.25 * mean
        assert rate / 1.25 <= row.throughput <= rate / 0.95
        assert 0.9 * row.batch_size <= row.achieved_concurrency <= row.batch_size
    assert [row.samples for row in rows] == [4, 8, 12]


@pytest.mark.alone
def test_the_table_grows_past_the_limit_then_fills_in_around_the_target():
    settings = Settings(latency_target="mean<=0.185", profile_max_latency_seconds=0.4)  # A twentieth of the real scale.
    with QueueServer(0.06) as server:
        measured = profile(server, settings, samples=2, fill_in=1)

    assert measured.stop_reason == "mean latency passed 0.4 s"
    assert sizes(measured.latencies)[:3] == [1, 2, 3]
    assert sum(row.filled_in for row in measured.latencies) == 1
    assert 0.7 / 0.06 <= measured.capacity.requests_per_second <= 1.05 / 0.06
    assert LatencyProfile.model_validate_json(measured.model_dump_json()) == measured
    chart = latency_chart(measured)
    assert chart.startswith(b"\x89PNG")
    assert len(chart) < 80_000


def test_two_rows_of_two_rounds_outrank_the_time_budget():
    with QueueServer(0.02) as server:
        measured = profile(server, Settings(profile_seconds=0.001))

    assert [(row.batch_size, row.samples) for row in measured.latencies] == [(1, 2), (2, 4)]
    assert measured.stop_reason == "time spent"
    assert measured.throughput_3p7s is None


def test_requests_are_full_size_and_share_no_prefix():
    with QueueServer(0, capacity=8) as server:
        measured = profile(server, batches=[1, 8], samples=200)

    first_tokens = [body["prompt"][0] for body in server.requests]
    assert len(set(first_tokens)) == len(first_tokens) > 400
    assert len(full_size(server)) == len(server.requests) - 1
    for body in full_size(server):
        prompt = body.pop("prompt")
        assert (len(prompt), max(prompt) < 1000) == (101, True)
        assert body == {"model": MODEL, "n": 2, "max_tokens": 8, "ignore_eos": True, "stop": []}
    assert measured.workload.model == MODEL


def test_a_server_that_refuses_ids_gets_text_of_the_right_length():
    with QueueServer(0, accepts_token_ids=False) as server:
        measured = profile(server, batches=[1], samples=300)

    prompts = [body["prompt"] for body in full_size(server)]
    assert measured.prompt_form == "text"
    assert {count_tokens(prompt) for prompt in prompts} == {101}
    assert len({tuple(prompt.split()[:2]) for prompt in prompts}) == len(prompts)


@pytest.mark.alone
def test_no_connection_pool_holds_back_200_clients():
    with QueueServer(1, capacity=200) as server:
        [row] = profile(server, batches=[200]).latencies

    assert server.peak_in_flight == 200
    assert row.achieved_concurrency > 190
    assert (row.samples, row.stop_reason) == (400, "sample limit reached")


def stops_early(body, answer):
    answer["usage"]["completion_tokens"] -= 1


def stops_half_way(body, answer):
    """The sum then looks like llama.cpp's count of one choice."""
    answer["usage"]["completion_tokens"] //= 2
    answer["choices"][1]["finish_reason"] = "stop"


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (stops_early, "ignore_eos"),
        (stops_half_way, "ignore_eos"),
        (lambda body, answer: answer.update(choices=answer["choices"][:1]), "1 choices where n was 2"),
        (lambda body, answer: answer.update(usage=None), "no `usage`"),
        (lambda body, answer: answer["usage"].update(prompt_tokens=64), "64 prompt tokens where 101"),
        (lambda body, answer: web.Response(status=400, text="context too short"), "400: context too short"),
    ],
)
def test_a_server_that_does_less_work_gets_no_number(tamper, message):
    with QueueServer(0, tamper=tamper) as server, pytest.raises(RefusedError, match=message):
        profile(server)


def test_usage_that_counts_one_choice_is_accepted():
    def count_one(body, answer):
        answer["usage"]["completion_tokens"] = body["max_tokens"]

    with QueueServer(0, tamper=count_one) as server:
        assert sizes(profile(server, batches=[1], samples=2).latencies) == [1]


def test_an_api_key_is_sent_and_a_trailing_v1_is_forgiven():
    with QueueServer(0, api_key="sesame") as server:
        server.url += "/v1/"
        with pytest.raises(RefusedError, match="API key"):
            profile(server)
        assert sizes(profile(server, batches=[1], samples=2, api_key="sesame").latencies) == [1]


@pytest.mark.parametrize(
    ("refuses", "options"),
    [((), {"max_tokens": 8, "ignore_eos": True}), (("ignore_eos", "max_tokens"), {"max_completion_tokens": 8})],
)
def test_a_server_with_only_the_chat_route_is_profiled_there(refuses, options):
    with QueueServer(0, chat_only=True, refuses=refuses) as server:
        measured = profile(server, batches=[1], samples=2)
    assert (sizes(measured.latencies), measured.prompt_form) == ([1], "chat messages")
    [message] = server.requests[-1].pop("messages")
    assert server.requests[-1] == {"n": 2, **options}
    assert count_tokens(message["content"]) == WORKLOAD.input_tokens


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"tamper": lambda body, answer: answer["usage"].update(completion_tokens=1)}, "did not make 2 tokens"),
        ({"tamper": lambda body, answer: web.Response(status=400, text="model is required")}, "--model"),
        ({"refuses": ("max_tokens", "max_completion_tokens")}, "Unsupported parameter"),
    ],
)
def test_a_chat_server_that_will_not_do_the_work_gets_no_number(fault, message):
    with QueueServer(0, chat_only=True, **fault) as server, pytest.raises(RefusedError, match=message):
        profile(server)


def test_a_url_with_no_scheme_is_refused():
    with QueueServer(0) as server:
        server.url = server.url.removeprefix("http://")
        with pytest.raises(RefusedError, match="http://host:8000"):
            profile(server)


def test_an_overloaded_server_ends_the_table():
    with QueueServer(0.1, capacity=8, max_waiting=4) as server:
        measured = profile(server, batches=[1, 2, 16, 32], samples=2)

    assert sizes(measured.latencies) == [1, 2]
    assert measured.stop_reason == "requests failed at batch size 16"


def test_a_server_that_dies_gives_no_table():
    with QueueServer(0.01) as server, pytest.raises(TransientError, match="batch size 4"):
        profile(server, samples=2, save=lambda rows: len(rows) == 2 and server.stop())


def test_a_server_that_outlives_its_engine_gives_no_table():
    def kill_engine(rows):
        server.tamper = lambda body, answer: web.Response(status=503, text="engine gone")

    with QueueServer(0.01) as server, pytest.raises(TransientError, match="engine gone"):
        profile(server, samples=2, save=kill_engine)


def test_finished_levels_are_kept_and_not_measured_again():
    saved = []

    def lose_lease_after_two(rows):
        saved[:] = rows
        if len(rows) == 2:
            raise LeaseLostError

    settings = Settings(profile_max_batch_size=4)
    with QueueServer(0.01) as server, pytest.raises(LeaseLostError):
        profile(server, settings, samples=2, save=lose_lease_after_two)
    with QueueServer(0.01) as server:
        measured = profile(server, settings, samples=2, finished=saved)

    assert measured.latencies[:2] == list(map(summarize_level, saved))
    assert sizes(measured.latencies) == [1, 2, 4]
    assert len(server.requests) <= 1 + 4 * 4  # the probe, the ramp, two rounds and what was abandoned


@pytest.mark.parametrize("error", [LeaseLostError, TransientError])
def test_an_error_from_report_passes_through_and_abandons_the_requests(error):
    raised = error()

    def report(line):
        assert threading.current_thread() is threading.main_thread()
        if server.in_flight == 3:
            raise raised

    with QueueServer(300) as server:
        with pytest.raises(error) as caught:
            profile(server, report=report, batches=[3])
        assert caught.value is raised
        assert eventually(lambda: server.in_flight == 0)


@pytest.mark.timeout(30)
def test_an_interrupt_from_a_signal_handler_is_not_swallowed():
    class Cancelled(BaseException):
        pass

    def cancel(*_):
        raise Cancelled

    def signal_once_busy():
        eventually(lambda: server.in_flight)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, cancel)
    try:
        with QueueServer(300) as server:
            threading.Thread(target=signal_once_busy).start()
            with pytest.raises(Cancelled):
                profile(server)
            assert eventually(lambda: server.in_flight == 0)
    finally:
        signal.signal(signal.SIGUSR1, previous)
