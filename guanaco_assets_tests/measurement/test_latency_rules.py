"""The profiler's arithmetic and decisions, on made-up timings and with no clock."""

import numpy as np
import pytest
from scipy import stats

from guanaco_assets.measurement.latency_level import Timing, level_stop_reason, steady_rounds, summarize_level
from guanaco_assets.measurement.latency_plan import Plan, throughput_at_target
from guanaco_assets.settings import Settings

SETTINGS = Settings()
# Mean latency by batch size, from a submission page of the original.
ORIGINAL = {
    1: 1.9928627574443818,
    3: 3.1456333446502684,
    5: 3.872074782848358,
    6: 4.559356164932251,
    8: 5.655252355337143,
    10: 6.780414457321167,
}


def rounds_of(*latencies):
    return [[Timing(client, latency, 0) for client, latency in enumerate(batch)] for batch in latencies]


def table(means):
    return [summarize_level(rounds_of([mean] * size, [mean] * size), "", 0, False) for size, mean in means.items()]


def simulate(latency_at, plan):
    """The rows, in the order measured, and the seconds spent on a server that answers in lockstep."""
    measured, spent = [], 0.0
    budget = plan.settings.profile_seconds
    while level := plan.next_level(rows := sorted(measured, key=lambda row: row.batch_size), budget - spent):
        latency = latency_at(level.batch_size)
        share = plan.time_share(rows, level, latency, budget - spent)
        timings, seconds, reason = [], 0.0, None
        while reason is None:
            timings += rounds_of([latency] * level.batch_size)[0]
            seconds += latency
            rounds = steady_rounds(timings, level.batch_size, plan.settings)
            reason = level_stop_reason(rounds, share - seconds, plan.samples, plan.settings)
        measured.append(summarize_level(rounds, reason, seconds, level.filled_in))
        spent += seconds
    return measured, spent


def test_the_originals_throughput():
    assert throughput_at_target(table(ORIGINAL)) == (1.22, None)


def test_the_first_crossing_counts():
    assert throughput_at_target(table({1: 2.7, 3: 4.7, 4: 3.0, 8: 9.0})) == (round(2 / 3.7, 2), None)


@pytest.mark.parametrize(
    ("means", "reason"),
    [({1: 10, 2: 20}, "already 10.00 s at batch size 1"), ({1: 1, 2: 2}, "only 2.00 s at batch size 2")],
)
def test_nothing_is_extrapolated(means, reason):
    value, why = throughput_at_target(table(means))
    assert value is None
    assert reason in why


@pytest.mark.parametrize("service", [0.05, 0.3, 0.6, 0.9, 1.2, 1.5, 1.8, 2.4, 3.6])
def test_the_quick_budget_brackets_the_target_when_throughput_is_flat(service):
    measured, spent = simulate(lambda size: service * size, Plan(SETTINGS))
    value, _ = throughput_at_target(sorted(measured, key=lambda row: row.batch_size))
    assert value == pytest.approx(1 / service, abs=0.006)
    assert 45 <= spent <= 70


@pytest.mark.parametrize("service", [10, 30])
def test_a_slow_model_costs_two_rows_of_two_rounds_and_no_more(service):
    measured, spent = simulate(lambda size: service * size, Plan(SETTINGS))
    assert [(row.batch_size, row.samples) for row in measured] == [(1, 2), (2, 4)]
    assert spent == 6 * service


def test_with_time_to_spare_every_level_is_precise():
    def original(size):
        return float(np.interp(size, list(ORIGINAL), list(ORIGINAL.values())))

    measured, _ = simulate(original, Plan(Settings(preset="full")))
    assert [row.batch_size for row in measured] == [1, 2, 4, 8, 5, 6]
    assert {(row.stop_reason, row.samples / row.batch_size) for row in measured} == {("precision reached", 8)}


def test_growth_ends_at_the_largest_batch_size():
    plan = Plan(Settings(profile_max_batch_size=100))
    measured, _ = simulate(lambda size: 0.1, plan)
    assert [row.batch_size for row in measured] == [1, 2, 4, 8, 16, 32, 64, 100]
    assert plan.stop_reason(measured) == "batch size 100 reached"


def test_sizes_and_samples_given_by_hand_outrank_the_budget():
    measured, _ = simulate(lambda size: size, Plan(SETTINGS, batches=[10, 1, 20], samples=50, fill_in=1))
    assert [(row.batch_size, row.samples) for row in measured] == [(1, 50), (10, 50), (20, 60), (4, 52)]


@pytest.mark.parametrize(
    ("first", "later", "counted"),
    [
        ([1, 2], [2, 2], 2),
        ([2, 2], [2, 2], 2),
        ([10, 20], [20, 20], 2),
        ([30, 30], [20, 20], 2),
        ([20, 21], [20, 20], 3),
    ],
)
def test_the_first_round_counts_only_if_slow_and_like_the_next(first, later, counted):
    timings = [timing for batch in rounds_of(first, later, later) for timing in batch]
    assert len(steady_rounds(timings, 2, SETTINGS)) == counted


def test_the_ramp_lasts_until_every_client_has_had_an_answer():
    timings = [
        Timing(0, 1, 0),
        Timing(0, 1, 0),
        Timing(1, 9, 0),
        Timing(0, 2, 0),
        Timing(1, 3, 0),
        Timing(0, 4, 0),
    ]
    assert steady_rounds(timings, 2, SETTINGS) == [timings[3:5]]


def test_the_error_is_a_t_interval_over_rounds_not_requests():
    row = summarize_level(rounds_of([1, 1], [2, 2], [4, 4]), "", 0, False)
    _, high = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert row.latency_mean + row.latency_mean_error == pytest.approx(high)


def test_idle_clients_show_in_the_achieved_concurrency():
    row = summarize_level([[Timing(0, 3, 1), Timing(1, 3, 1)]] * 2, "", 0, False)
    assert (row.achieved_concurrency, row.throughput) == (1.5, 0.5)


def test_a_noisy_level_goes_on_to_the_sample_limit():
    noisy = rounds_of([1], [3]) * 100
    assert level_stop_reason(noisy[:-1], 1000, None, SETTINGS) is None
    assert level_stop_reason(noisy, 1000, None, SETTINGS) == "sample limit reached"
