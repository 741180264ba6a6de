"""Quality against cost, as `guanaco compare` gives it."""

import pytest

from guanaco_assets.cli.printing.comparison import as_html, show_comparison
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.measurement.latency.workload import workload_of_sample
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.settings.latency_target import DEFAULT_TARGET
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.samples import BUILT_IN_SET
from guanaco_assets_tests.web.measured import add_capacity


@pytest.fixture
def field(site):
    return Field(site.installation)


def model(field, name, wins=None, rate=None, model_name=None, **measured):
    """`wins` are of 200 battles."""
    added = field.deploy(name, model_name=model_name)
    if wins is not None:
        field.play(added, wins=wins, losses=200 - wins)
    if rate is not None:
        add_capacity(field.registry, added, rate, **measured)
    return added


def compare(field, names):
    return read_comparison(field.installation, names, "other conversations")


def verdicts(found):
    return [(row[0].split()[0], row[-1]) for row in frontier_table(found).rows]


def test_each_model_is_marked_or_says_what_it_lacks_and_a_price_only_adds_money(field, capsys):
    expected = [
        (model(field, "unrated", rate=20), "no rating"),
        (cheap := model(field, "cheap", 100, 10, "<b>best_of=1"), "* unbeaten"),
        (model(field, "near", 95, 5), f"beaten by {cheap}, but not surely"),
        (model(field, "poor", 20, 4), f"beaten by {cheap}"),
        (model(field, "old", 20, 3, within=None), f"beaten by {cheap}, but not surely"),
        (model(field, "best", 180, 2), "* unbeaten"),
        (model(field, "slow", 190, 0), "too slow for the target"),
        (model(field, "other-target", 190, 99, target="p90<=2"), "speed not measured"),
        (model(field, "other-hardware", 190, 99, hardware="h100"), "speed not measured"),
    ]
    names = [name for name, _ in (*expected[5::-1], *expected[6:])]
    found = compare(field, names)
    assert (verdicts(found), frontier_table(found).rows[1][2]) == (expected, "10, 9 to 11")
    assert {one.cost_per_1000 for one in found.frontier.models} == {None}
    notes = " ".join(frontier_table(found).notes)
    assert all(words in notes for words in ("people's votes", "GUANACO_PRICE_PER_HOUR", "measured for p90<=2"))

    field.configure(price_per_hour=3.6)
    found = compare(field, names)
    assert verdicts(found) == expected
    _, first, _, _, old, *_ = found.frontier.models
    assert [first.cost_per_1000, first.cost_low, first.cost_high] == pytest.approx([0.1, 1 / 11, 1 / 9])
    assert (old.cost_low, old.cost_high, old.surely_beaten) == (None, None, False)
    show_comparison(found)
    report = as_html(found)
    for text in (report, capsys.readouterr().out):
        assert ("0.100, 0.0909 to 0.111" in text, "0.333, no interval" in text) == (True, True)
    assert ("&lt;b&gt;best_of=1" in report, "<b>best_of" in report) == (True, False)


def test_differing_workloads_are_shown_and_a_cost_outside_the_target_places_no_model(field, capsys):
    field.configure(price_per_hour=3.6)
    wordy = workload_of_sample([(50, 200), (70, 400)], 1, None, DEFAULT_TARGET)
    found = compare(field, [model(field, "brief", 100, 0.01), model(field, "wordy", 190, 0, workload=wordy)])
    assert [one.cost_per_1000 for one in found.frontier.models] == [pytest.approx(100), None]
    show_comparison(found)
    text = " ".join(capsys.readouterr().out.split())
    assert "60 tokens in, 300 out, best of 1 (the means of 2 sample replies)" in text
    assert "too slow at 300 tokens" in text
    assert "The workloads differ" in text
    assert "outside the target, 1,000 replies cost 0.700 and a million output tokens 2.33" in text


def test_a_cost_that_other_load_or_the_slots_raised_is_flagged(field):
    names = [
        model(field, "quiet", 100, 10),
        noisy := model(field, "noisy", 100, 2, disturbed="Other load disturbed it."),
        narrow := model(field, "narrow", 100, 2, limited_by_slots=True),
    ]
    notes = [note for note in frontier_table(compare(field, names)).notes if "may be cheaper" in note]
    assert [note.split()[0] for note in notes] == [noisy, narrow]


def test_one_scale_serves_all_and_with_none_the_setting_is_named(field):
    a, b, c, d, e = (model(field, name, rate=rate) for name, rate in zip("abcde", (2, 1, 1, 1, 1), strict=True))
    found = compare(field, [a, b])
    assert verdicts(found) == [(a, "no rating"), (b, "no rating")]
    assert "GUANACO_BATTLE_JUDGE" in frontier_table(found).notes[0]
    field.play(a, wins=200)
    assert verdicts(compare(field, [a, b])) == [(a, "no other has both"), (b, "no rating")]
    field.play(b, losses=1)
    assert verdicts(compare(field, [a, b]))[1] == (b, f"beaten by {a}")

    with field.registry.write() as registry:
        judge = registry.judged.use("stars", BUILT_IN_SET, "setup")
        for pair in ((a, b), (c, d), (d, e)):  # The judged board's main group is the other three.
            sides = ["a", "b", "b"] * 30
            registry.judged.put(judge, [JudgedBattle(*pair, str(n), 9, 9, won, won) for n, won in enumerate(sides)])
    refit_judged(field.installation)
    found = compare(field, [a, b])
    assert (found.frontier.quality, verdicts(found)) == ("judged", [(a, "* unbeaten"), (b, "* unbeaten")])
    assert verdicts(compare(field, [a, b, c]))[2] == (c, "no rating")
