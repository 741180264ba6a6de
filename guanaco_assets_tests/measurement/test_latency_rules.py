"""The profiler's arithmetic and decisions, on made-up timings and with no clock."""

import pytest
from scipy import stats

from benchmarks.simulated_servers import Batches, Slots, simulated_profile
from guanaco_assets.measurement.latency.capacity import throughput_3p7s
from guanaco_assets.measurement.latency.curve import Curve
from guanaco_assets.measurement.latency.level import Timing, Visit, level_stop_reason, steady_rounds, summarize_level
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


def curve(means):
    return Curve([Visit(rounds_of([mean] * size, [mean] * size), "", 0) for size, mean in means.items()])


def simulate(server, settings=SETTINGS, **options):
    return simulated_profile(server, settings, 0, **options)


def rows_of(profile):
    return [(row.batch_size, row.samples) for row in profile.latencies]


def test_the_originals_throughput():
    # The original draws a straight line between two rows. The curve bends with the others.
    assert throughput_3p7s(curve(ORIGINAL))[0] == pytest.approx(1.22, rel=0.02)


def test_the_first_crossing_counts():
    assert 1 < 3.7 * throughput_3p7s(curve({1: 2.7, 3: 4.7, 4: 3.0, 8: 9.0}))[0] < 3


@pytest.mark.parametrize(
    ("means", "reason"),
    [({1: 10, 2: 20}, "already 10.00 s at batch size 1"), ({1: 1, 2: 2}, "only 2.00 s at batch size 2")],
)
def test_nothing_is_extrapolated(means, reason):
    value, why = throughput_3p7s(curve(means))
    assert value is None
    assert reason in why


@pytest.mark.parametrize("service", [0.05, 0.3, 0.6, 0.9, 1.2, 1.5, 1.8, 2.4, 3.6])
def test_the_quick_budget_brackets_the_target_when_throughput_is_flat(service):
    measured = simulate(Slots(0, service))
    assert measured.throughput_3p7s == pytest.approx(1 / service, abs=0.006)
    assert measured.seconds <= 65


@pytest.mark.parametrize("service", [10, 30])
def test_a_slow_model_costs_two_rows_of_two_rounds_and_no_more(service):
    measured = simulate(Batches(0, 0, service))
    assert rows_of(measured) == [(1, 2), (2, 4)]
    assert measured.seconds == 6 * service


def test_with_time_to_spare_every_level_is_precise():
    measured = simulate(Batches(0, 1.5, 0.5), Settings(preset="full"))
    assert measured.stop_reason == "mean latency passed 5 s"
    assert {1, 2, 4, 5, 8} <= {row.batch_size for row in measured.latencies}
    assert {(row.stop_reason, row.samples / row.batch_size) for row in measured.latencies} == {("precision reached", 8)}


def test_a_raised_ceiling_is_reached_even_on_a_short_budget():
    assert simulate(Slots(0, 0.5)).stop_reason == "the target was passed"
    assert simulate(Slots(0, 0.5), Settings(profile_max_latency_seconds=7)).stop_reason == "mean latency passed 7 s"


def test_growth_ends_at_the_largest_batch_size():
    measured = simulate(Batches(0, 0.1, 0), Settings(profile_max_batch_size=100))
    assert [row.batch_size for row in measured.latencies] == [1, 2, 4, 8, 16, 32, 64, 100]
    assert measured.stop_reason == "batch size 100 reached"


def test_sizes_and_samples_given_by_hand_outrank_the_budget():
    measured = simulate(Slots(0, 1), batches=[10, 1, 20], samples=50, fill_in=1)
    assert rows_of(measured) == [(1, 50), (4, 52), (10, 50), (20, 60)]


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
    row = summarize_level(Visit(rounds_of([1, 1], [2, 2], [4, 4]), "", 0))
    _, high = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert row.latency_mean + row.latency_mean_error == pytest.approx(high)


def test_idle_clients_show_in_the_achieved_concurrency():
    row = summarize_level(Visit([[Timing(0, 3, 1), Timing(1, 3, 1)]] * 2, "", 0))
    assert (row.achieved_concurrency, row.throughput) == (1.5, 0.5)


def test_a_noisy_level_goes_on_to_the_sample_limit():
    noisy = rounds_of([1], [3]) * 100
    assert level_stop_reason(noisy[:-1], 1000, None, SETTINGS) is None
    assert level_stop_reason(noisy, 1000, None, SETTINGS) == "sample limit reached"
