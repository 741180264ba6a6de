"""The profiler's arithmetic and decisions, on made-up timings and with no clock."""

import pytest
from scipy import stats

from benchmarks.simulated_servers import Batches, Continuous, Slots, simulated_profile
from guanaco_assets.measurement.latency.capacity import throughput_3p7s
from guanaco_assets.measurement.latency.curve import Curve
from guanaco_assets.measurement.latency.level import Timing, Visit, level_stop_reason, steady_rounds, summarize_level
from guanaco_assets.measurement.latency.workload import workload_of_sample
from guanaco_assets.settings import Settings
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, parse_target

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


@pytest.mark.parametrize("target", ["mean<=3.7", "mean<=60", "ttft_mean<=5", "ttft_p90<=5", "tokens_per_second>=1"])
@pytest.mark.parametrize("seconds", [(3.5, 0.7), (6, 1.5), (0, 7.5), (0, 12), (19, 1), (0, 30)])
def test_long_replies_keep_near_the_budget(seconds, target):
    measured = simulate(Continuous(0.02, *seconds, prefill=0.05), Settings(latency_target=target))
    assert measured.seconds <= (95 if "p90" in target else 75)


def test_a_model_that_takes_half_the_budget_costs_one_row_of_two_rounds():
    measured = simulate(Batches(0, 0, 30))
    assert (rows_of(measured), measured.seconds) == ([(1, 2)], 60)


@pytest.mark.parametrize(("server", "least", "most"), [(Slots(0, 20, slots=32), 32, 256), (Slots(0, 20), 2, 2)])
def test_a_model_that_is_too_slow_gets_larger_sizes_while_its_throughput_rises(server, least, most):
    assert least <= simulate(server, Settings(preset="full")).latencies[-1].batch_size <= most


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


def test_a_row_has_the_figures_that_most_of_its_requests_have():
    streamed, silent = Timing(0, 4, 0, 1, 0.1, 31), Timing(1, 4, 0, None, None, 9)
    row = summarize_level(Visit([[streamed, silent], [streamed._replace(ttft=2, token_seconds=0.3), silent]], "", 0))
    assert (row.ttft_mean, row.ttft_p90, row.tokens_per_second, row.output_tokens_per_second) == (1.5, 1.9, 5, 10)
    assert summarize_level(Visit([[streamed, silent], [silent, silent]], "", 0)).ttft_mean is None


def test_a_level_is_precise_only_when_what_the_target_limits_is():
    rounds = [[Timing(0, 4, 0, ttft)] for ttft in (1, 2) * 4]
    assert level_stop_reason(rounds, 1000, None, SETTINGS) == "precision reached"
    assert level_stop_reason(rounds, 1000, None, Settings(latency_target="ttft_mean<=1")) is None


def test_a_sample_gives_its_means_and_for_a_percentile_its_spread():
    lengths = [(1000 - 2 * place, 1 + 2 * place) for place in range(300)]
    workload = workload_of_sample(lengths, 1, 100, DEFAULT_TARGET)
    assert (workload.input_tokens, workload.output_tokens, workload.replies, workload.spread) == (701, 300, 300, [])
    for target, side, percentile in (("p90<=2", 1, 540), ("p99<=2", 1, 594), ("ttft_p90<=2", 0, 941)):
        spread = workload_of_sample(lengths, 1, 100, parse_target(target)).spread
        assert spread[int(parse_target(target).share * len(spread))][side] == percentile
        assert sum(output for _, output in spread) == 300 * len(spread)
    assert workload_of_sample([(9, 0), (9, 8)], 1, 100, parse_target("p90<=2")).spread == [(9, 1), (9, 8)]


def test_a_noisy_level_goes_on_to_the_sample_limit():
    noisy = rounds_of([1], [3]) * 100
    assert level_stop_reason(noisy[:-1], 1000, None, SETTINGS) is None
    assert level_stop_reason(noisy, 1000, None, SETTINGS) == "sample limit reached"
