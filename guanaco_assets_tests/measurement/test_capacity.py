"""Capacity, its interval and what is said of it, on servers in simulated time."""

import math
from statistics import fmean

import pytest
from pydantic import TypeAdapter

from benchmarks.capacity import STREAMED_TARGETS, held_share
from benchmarks.simulated_servers import Batches, Continuous, Slots, simulated_profile, true_capacity
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.measurement.latency.disturbance import Load
from guanaco_assets.measurement.latency.level import Visit
from guanaco_assets.measurement.latency.rows import shown_rows
from guanaco_assets.measurement.latency.wording import capacity_line, stress_timings, table_notes
from guanaco_assets.measurement.replies.stress import summarize_round
from guanaco_assets.settings import Settings


def profile(server, target="mean<=3.7", seed=0, preset="quick", **options):
    return simulated_profile(server, Settings(latency_target=target, preset=preset), seed, **options)


def said(measured, price=None):
    table = priced(measured, price)
    return " ".join([capacity_line(table.capacity), *table_notes(table)])


def endpoint(slots=16, cores=2, others=lambda now: 0):
    """`others` is the CPU time of other processes so far."""
    return lambda now: Load(
        slots=slots, other_requests=0, seconds=now, other_cpu_seconds=others(now), cores=cores, cores_wanted=2
    )


@pytest.mark.parametrize(
    ("server", "target", "share", "seconds"),
    [
        (Slots(0.25, 1.2), "mean<=3.7", None, 3.7),
        (Slots(0.2, 1, slots=4), "p90<=2", 0.9, 2),
        (Batches(0.1, 0.8, 0.15), "p90<=2", 0.9, 2),
    ],
)
def test_the_quick_interval_holds_the_truth(server, target, share, seconds):
    held, half_width, _ = held_share(server, target, range(20), true_capacity(server, share, seconds, rounds=1000))
    assert held >= 0.9
    assert half_width < 0.2


@pytest.mark.parametrize("target", STREAMED_TARGETS)
def test_the_interval_holds_the_truth_for_a_target_on_tokens(target):
    server = Continuous(0.1, 0.6, 0.25, slots=6, prefill=0.1)  # The wait for a first token leaps at 7 clients.
    truth = true_capacity(server, *STREAMED_TARGETS[target], rounds=500)
    held, half_width, _ = held_share(server, target, range(8), truth)
    assert held >= 7 / 8
    assert half_width < 0.15


def test_a_floor_that_full_slots_never_break_ends_the_table_where_throughput_is_flat():
    measured = profile(Continuous(0, 1, 0, slots=4, prefill=0.1), "tokens_per_second>=20", preset="full")
    assert (measured.capacity.requests_per_second, measured.capacity.high) == (pytest.approx(4, rel=0.02), None)
    assert measured.latencies[-1].batch_size < 64


def test_the_time_goes_to_the_sizes_near_the_target():
    runs = [profile(Slots(0.1, 0.82), seed=seed) for seed in range(20)]
    near = [sum(row.seconds for row in one.latencies if 3 <= row.batch_size <= 5) / one.seconds for one in runs]
    assert fmean(near) > 0.5
    assert math.sqrt(fmean((0.82 * one.throughput_3p7s - 1) ** 2 for one in runs)) < 0.018


@pytest.mark.parametrize(("target", "rate"), [("mean<=2", 10), ("p90<=1.5", 10 / 1.5), ("p50<=7", 120 / 7)])
def test_another_target_steers_the_table_and_throughput_3p7s_keeps_its_meaning(target, rate):
    measured = profile(Continuous(0, 1, 0.05), target)
    assert (measured.capacity.target, measured.capacity.requests_per_second) == (target, pytest.approx(rate, rel=0.04))
    assert measured.throughput_3p7s == pytest.approx(54 / 3.7, rel=0.04)


def test_a_model_that_is_too_slow_is_shown_as_that():
    measured = profile(Slots(0.05, 2.5), "p90<=2")
    assert (measured.capacity.requests_per_second, measured.capacity.high) == (0, 0)
    assert said(measured, price=1).startswith("Too slow for a p90 latency of 2 s With one client, mean latency is 2.")


def test_long_replies_get_their_best_level_outside_the_target_and_a_target_that_they_meet():
    server = Continuous(0, 20, 0, slots=8, prefill=0.02)
    measured = profile(server, preset="full")
    capacity, text = priced(measured, 3.6).capacity, said(measured, 3.6)
    assert (capacity.requests_per_second, capacity.cost_per_1000, capacity.cost_per_million_tokens) == (0, None, None)
    best = capacity.outside_target
    assert (best.requests_per_second, best.cost_per_1000) == pytest.approx((0.4, 2.5))
    assert "outside the target, 1,000 replies cost 2.50 and a million output tokens 39.06" in text

    within = priced(profile(server, text.split("'")[1], preset="full"), 3.6).capacity
    assert (within.cost_per_million_tokens, within.outside_target) == (pytest.approx(39.06, rel=0.05), None)


def test_a_table_that_starts_beyond_the_target_does_not_call_the_model_too_slow():
    assert "Measure smaller ones" in said(profile(Slots(0, 1), batches=[8, 16]))


def test_a_table_that_ends_within_the_target_gives_a_lower_bound():
    measured = profile(Slots(0.1, 1, slots=8), batches=[1, 4])
    assert (measured.capacity.requests_per_second, measured.capacity.high) == (pytest.approx(4, rel=0.05), None)
    assert "or more It may carry more" in said(measured)


def test_a_percentile_gets_its_samples_if_time_allows_and_otherwise_no_figure():
    slow = Slots(0.05, 1.8)
    assert profile(slow, "p90<=5").capacity.requests_per_second == pytest.approx(1 / 1.8, rel=0.05)
    assert "A p99 takes 299 requests" in said(profile(slow, "p99<=5"))
    assert profile(slow, "p99<=5", preset="full").capacity.requests_per_second == pytest.approx(1 / 1.8, rel=0.05)


@pytest.mark.parametrize(
    ("server", "slots", "limited"),
    [
        (Continuous(0.1, 0.9, 0.05, slots=8), 8, True),
        (Slots(0.1, 1, slots=2), 2, True),
        (Continuous(0.1, 0, 0.3, slots=8), 8, False),  # Its slots fill too, but one request saturates the hardware.
        (Continuous(0.1, 1, 0.3, slots=64), 64, False),
    ],
)
def test_slots_are_blamed_only_if_they_filled_while_throughput_was_rising(server, slots, limited):
    assert ("GUANACO_ENGINE_SLOTS" in said(profile(server, load=endpoint(slots)))) == limited


@pytest.mark.parametrize(("cores", "marked"), [(2, True), (8, False)])
def test_other_processes_disturb_a_table_if_they_take_the_engines_cores(cores, marked):
    measured = profile(Slots(0.1, 1), load=endpoint(cores=cores, others=lambda now: max(now - 30, 0)))
    assert ("other processes used" in (measured.disturbed or "")) == marked


def test_timings_alone_show_a_disturbance():
    server = Slots(0.1, 0.82)
    assert profile(server).disturbed is None
    assert "Other load seems" in profile(server, slowdown=lambda now: 1 + (now > 30)).disturbed


def test_saved_visits_come_back_from_json():
    saved, visits = [], TypeAdapter(list[Visit])
    measured = profile(Slots(0.1, 1), save=saved.append)
    kept = visits.validate_python(visits.dump_python(saved[-1], mode="json"))
    assert profile(Slots(0.1, 1), seed=1, finished=kept).capacity == measured.capacity


def test_visits_that_were_saved_without_token_times_still_count():
    saved = [[[[[0, 1.5, 0]], [[0, 1.5, 0]]], "precision reached", 4.5, False, None]]
    kept = TypeAdapter(list[Visit]).validate_python(saved)
    rows = profile(Continuous(0, 1, 0.5, prefill=0.1), finished=kept, batches=[1, 2]).latencies
    assert [(row.latency_mean, row.ttft_mean) for row in rows] == [(1.5, None), pytest.approx((2, 0.2))]


def test_no_figure_is_shown_that_the_samples_cannot_carry():
    measured = [profile(Continuous(0.1, 1, 0, prefill=0.1), batches=[1], samples=samples) for samples in (2, 5, 28, 29)]
    hidden = [[name for name, value in shown_rows(one)[0].items() if value is None] for one in measured]
    assert hidden == [
        ["latency_p50", "latency_p90", "latency_mean_error", "ttft_p50", "ttft_p90"],
        *[["latency_p90", "ttft_p90"]] * 2,
        [],
    ]
    assert stress_timings(summarize_round([1, 2, 3, 4, 10], [], 0)) == {"mean": 4, "p50": 3, "slowest": 10}
