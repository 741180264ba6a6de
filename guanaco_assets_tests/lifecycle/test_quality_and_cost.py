"""Quality against cost, as `guanaco compare` gives it."""

from unittest.mock import ANY

import pytest

from guanaco_assets.cli.printing.comparison import as_html, show_comparison
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.lifecycle.views.comparison.tables import model_rows, pair_rows
from guanaco_assets.measurement.latency.workload import workload_of_sample
from guanaco_assets.measurement.replies.conversations import EXAMPLE, current_set
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.judged import CUT_OFF, FAILED, JudgedBattle
from guanaco_assets.settings.latency_target import DEFAULT_TARGET
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.samples import DEVELOPER, sample_of
from guanaco_assets_tests.web.measured import add_capacity, add_coherence


@pytest.fixture
def field(site):
    return Field(site.installation)


def model(field, name, wins=None, rate=None, model_name=None, shape=None, **measured):
    """`wins` are of 200 battles. Each has a shape of its own, unless it is given one."""
    added = field.deploy(name, model_name=model_name, reward_repo=f"org/{shape or name}")
    if wins is not None:
        field.play(added, wins=wins, losses=200 - wins)
    if rate is not None:
        add_capacity(field.registry, added, rate, **measured)
    return added


def compare(field, names):
    return read_comparison(field.installation, names)


def judge(field, *battles):
    """Each is a pair, and its verdicts."""
    with field.registry.write() as registry:
        in_use = registry.judged.use("stars", current_set(None)[0], "setup")
        for pair, sides in battles:
            registry.judged.put(in_use, [JudgedBattle(*pair, str(n), 9, 9, won, won) for n, won in enumerate(sides)])
    refit_judged(field.installation)


def add_hosted(field):
    with field.registry.write() as registry:
        registry.submissions.add_hosted("prod", Hosted(url="http://127.0.0.1:9", model="large"), DEVELOPER)
    return "prod"


def verdicts(found):
    return [(one.name, row[-1]) for one, row in zip(found.frontier.models, frontier_table(found).rows, strict=True)]


def test_each_model_is_marked_or_says_what_it_lacks_and_a_price_only_adds_money(field, capsys):
    expected = [
        (model(field, "unrated", rate=20), "no rating"),
        (model(field, "cheap", 100, 10, "<b>best_of=1"), "* unbeaten"),
        (model(field, "near", 95, 6), "* unbeaten"),
        (model(field, "poor", 20, 4), "beaten by <b>best_of=1"),
        (model(field, "old", 20, 3, within=None), "* unbeaten, but <b>best_of=1 is better and may cost no more"),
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
        assert ("of 1,000 replies, at 3.60 an hour" in text, "in the currency of" in text) == (True, True)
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

    # The judged board's main group is the other three.
    judge(field, *((pair, "abbb" * 30) for pair in ((a, b), (c, d), (d, e))))
    found = compare(field, [a, b])
    assert (found.frontier.quality, found.better, verdicts(found)[1]) == ("people", a, (b, f"beaten by {a}"))
    assert verdicts(compare(field, [a, b, c]))[2] == (c, "no rating")
    found = compare(field, [c, d])
    assert (found.frontier.quality, found.better, found.frontier.models[0].name) == ("judged", d, d)


def test_the_better_model_is_never_beaten_though_a_cheaper_one_is_rated_a_little_higher(field):
    dear, cheap = model(field, "dear", 100, 1), model(field, "cheap", 104, 10)
    judge(field, ((cheap, dear), "abbbb" * 12))
    found = compare(field, [dear, cheap])
    assert (found.better, verdicts(found)) == (dear, [(cheap, "* unbeaten"), (dear, "* unbeaten")])
    assert pair_rows(found) == [[dear, cheap, "the judge", "80% of 60 battles", ANY, "won 48, tied 0, lost 12"]]
    assert found.model_dump(mode="json")["verdicts"] == [
        {"model_a": dear, "model_b": cheap, "outcome": "better", "by": "judge", "reason": found.conclusion}
    ]


def test_a_model_that_is_not_coherent_is_listed_last_and_beats_none(field):
    gibberish, sound, dear = model(field, "gibberish", 190, 50), model(field, "a", 100, 5), model(field, "b", 100, 1)
    for name in (gibberish, sound, dear):
        add_coherence(field.registry, name, passed=name != gibberish)
    found = compare(field, [gibberish, sound, dear])
    assert verdicts(found) == [(sound, "* unbeaten"), (dear, "* unbeaten"), (gibberish, "not coherent")]
    assert (found.better, found.frontier.models[-1].unbeaten) == (None, False)


def test_models_of_one_shape_are_not_ranked_on_their_timings(field):
    lucky, equal, better = (
        model(field, name, wins, rate, shape="same")
        for name, wins, rate in (("a", 96, 9), ("b", 100, 6), ("c", 180, 4))
    )
    found = compare(field, [lucky, equal])
    assert verdicts(found) == [(equal, "* unbeaten"), (lucky, "* unbeaten")]
    assert "their costs count as equal" in " ".join(frontier_table(found).notes)
    assert verdicts(compare(field, [lucky, better])) == [(better, "* unbeaten"), (lucky, f"beaten by {better}")]


def test_cost_is_shown_beside_models_whose_own_is_not_known(field):
    field.configure(price_per_hour=3.6)
    ours = model(field, "ours", 100, 10)
    for other, kind in ((RIVAL, "outside"), (add_hosted(field), "hosted")):
        found = compare(field, [other, ours])
        assert [row[2:] for row in frontier_table(found).rows] == [
            ["0.100, 0.0909 to 0.111", "no other has both"],
            ["not known", f"{kind}, so its cost is not known"],
        ]
        row = ["Cost of a million output tokens, at 3.60 an hour", "not known", "1.56"]
        assert row in model_rows(found, [other, ours])


def test_reports_use_the_leaderboards_names_and_say_what_was_measured_on(field, capsys):
    (file := field.installation.settings.home / "support.jsonl").write_text(EXAMPLE)
    field.configure(price_per_hour=3.6)
    ids = [model(field, "a", 180, 10, "Alpha"), model(field, "b", 20, 2, "Beta")]

    def answer(path):
        field.configure(conversations_file=path)
        version = current_set(path)[0]
        with field.registry.write() as registry:
            for one in registry.submissions.among(ids):
                registry.measurements.add(one, REPLIES, "local", {}, sample_of(version))
        return version

    version = answer(None)
    assert read_comparison(field.installation, ids).conversations.name == "built-in"
    version = answer(file)
    assert read_comparison(field.installation, ids, None).conversations.name == "custom"
    show_comparison(found := read_comparison(field.installation, ids))
    for text in (as_html(found), capsys.readouterr().out):
        assert [text.count(one) for one in ids] == [1, 1]
        for words in (
            *("Alpha is better than Beta", "beaten by Alpha", f"Conversations: support.jsonl (1, version {version})"),
            *("Battle judge: none", "Hardware: local", "a mean latency of 3.7 s", "Price: 3.60 an hour"),
        ):
            assert words in text


def test_conversations_that_are_left_out_are_counted_and_many_block_the_verdict(field):
    a, b, c = (model(field, name) for name in "abc")
    judge(field, ((a, b), ["a"] * 40 + [CUT_OFF] * 20), ((a, c), [FAILED] * 5))
    found = compare(field, [a, b])
    assert (pair_rows(found)[0][3], found.verdicts[0].outcome) == ("100% of 40 battles, and 20 cut off", "blocked")
    assert (found.better, found.conclusion) == (None, f"There is no verdict. {found.judged[0].blocked}")
    assert pair_rows(compare(field, [c, a]))[0][3:5] == ["no battles, and 5 failed", "-"]


def test_a_stale_result_has_no_figure_and_a_hosts_replies_have_their_age(field):
    ours, prod, version = model(field, "ours"), add_hosted(field), current_set(None)[0]
    with field.registry.write() as registry:
        for name, asked, kind, result in (
            (ours, "earlier", "evaluations.accuracy", {"share": 0.47}),
            (ours, "earlier", "evaluations.brevity", {"share": 0.63}),
            (prod, version, "evaluations.accuracy", {"share": 0.9}),
            (prod, version, REPLIES, sample_of(version) | {"reported_models": ["large-0125"]}),
        ):
            submission = registry.submissions.get(name)
            registry.measurements.add(submission, kind, "local", {}, result, setup={"conversations": asked})
    found = compare(field, [ours, prod])
    rows = {label: cells for label, *cells in model_rows(found, [ours, prod])}
    assert (rows["accuracy.share"], rows["brevity"]) == (["stale", "0.9"], ["stale", "-"])
    assert (rows["Its host reported"][1], rows["Age of its replies"][1][:10]) == ("large-0125", "0 minutes ")
    assert f"{ours} has a stale result for accuracy and brevity. It was measured on other" in as_html(found)
