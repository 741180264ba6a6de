"""What `guanaco compare` and the pages say of models that were scored on the same cases."""

import json
import re

import pytest

from guanaco_assets.cli.printing.comparison import as_html, show_comparison
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.setups import conversations_now, current_setup
from guanaco_assets.lifecycle.views.comparison.differences import paired_table
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.lifecycle.views.comparison.tables import model_rows
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.reply import Reply, ToolCall
from guanaco_assets.submission.results import Cases
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.answered import answer, write_sums
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import DEVELOPER, add_submission
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.measured import add_capacity
from guanaco_assets_tests.web.reading import text_of


@pytest.fixture
def ours(tmp_path):
    with Site(tmp_path, conversations_file=write_sums(tmp_path)) as site:
        yield site.installation


def compare(installation, *ids, reader=DEVELOPER):
    return read_comparison(installation, ids, reader)


def evaluate(installation, name, scores, texts=None):
    with installation.registry.write() as registry:
        setup, cases = current_setup(registry, installation.settings, "evaluations.tone"), Cases(scores, texts or {})
        registry.measurements.add(registry.submissions.get(name), "evaluations.tone", "local", {}, {}, setup, cases)


def judge(installation, a, b, sides):
    with installation.registry.write() as registry:
        in_use = registry.judged.use("stars", conversations_now(registry, installation.settings), "setup")
        registry.judged.put(in_use, [JudgedBattle(a, b, f"sum-{n}", 9, 9, won, won) for n, won in enumerate(sides)])
    refit_judged(installation)


def printed(found, capsys):
    show_comparison(found)
    return " ".join(capsys.readouterr().out.split())


def test_either_order_names_the_same_winner_and_lists_the_losses_of_both(ours, capsys):
    new, base = answer(ours, "new", {58, 59}, says="Seven."), answer(ours, "base", range(17))
    found, turned = compare(ours, new, base), compare(ours, base, new)
    [one], [other] = (each.model_dump(mode="json")["paired"] for each in (found, turned))
    assert (one["measure"], one["difference"], one["cases"]) == ("correctness", 0.25, 60)
    assert (sorted(one["worse"]), len(one["better"])) == (["sum-58", "sum-59"], 17)
    assert (other["difference"], other["low"], other["better"]) == (-0.25, pytest.approx(-one["high"]), one["worse"])
    assert (found.better, turned.better, found.verdicts[0].by) == (new, new, "correctness")
    assert found.conclusion == turned.conclusion
    assert re.fullmatch(
        r"new is better than base by correctness: it is ahead by 0.250 \(95% interval \+0.\d+ to \+0.\d+\), "
        r"better on 17 of 60 cases and worse on 2\.",
        found.conclusion,
    )
    for text in (printed(found, capsys), printed(turned, capsys), text_of(as_html(found))):
        assert "Where new is worse than base on correctness: 2 of 60 cases" in text
        assert "Where base is worse than new on correctness: 17 of 60 cases" in text
        assert re.search(r"What is 58 \+ 58\? new \(wrong\):? ?Seven. base \(right\):? ?116 Note: [^:]*116", text)
        assert re.search(r"Correctness: odd (96.7%|73.3%), \S+ to \S+ \(30 cases\)", text)


@pytest.mark.parametrize(
    ("behind", "failed", "outcome", "cell", "words"),
    [
        (4, 0, "close", r"cannot tell: needs about (\d+ more cases)", "a is ahead by 0.067"),
        (0, 0, "close", r"cannot tell: needs about (\d+ more cases)", "they score the same"),
        (6, 1, "better", "(a is better)", "better on 6 of 59 cases"),
        (
            20,
            19,
            "blocked",
            "nothing: too many (cases) are left out",
            "19 of 60 cases of correctness have no score for b",
        ),
    ],
)
def test_the_table_says_what_the_verdict_says(ours, behind, failed, outcome, cell, words):
    found = compare(ours, answer(ours, "a"), answer(ours, "b", range(behind), range(60 - failed, 60)))
    shown = paired_table(found.paired, found.names)
    assert (found.verdicts[0].outcome, words in found.conclusion) == (outcome, True), found.conclusion
    assert re.fullmatch(cell, shown.rows[0][-1])[1] in found.conclusion
    assert ("no score for" in shown.notes[-1]) == bool(failed)


def test_luck_among_several_measures_names_no_winner(ours):
    a, b = answer(ours, "a"), answer(ours, "b", range(6))  # Six of six is p = 0.031.
    assert compare(ours, a, b).better == a
    for name in (a, b):
        evaluate(ours, name, {"polite": dict.fromkeys(map(str, range(1000)), 1)})
    found = compare(ours, a, b)
    assert (found.better, found.paired[0].low > 0, "among 2 measures may be luck" in found.conclusion) == (
        None,
        True,
        True,
    )
    lucky, equal = (row[-1] for row in paired_table(found.paired, found.names).rows)
    assert (lucky.startswith("a is ahead, perhaps by luck: needs about"), equal) == (True, "they are within 0.02")


def test_measures_that_surely_disagree_name_no_winner_whatever_the_judge_says(ours, capsys):
    a, b, c = answer(ours, "a"), answer(ours, "b", range(20)), answer(ours, "c", range(50))
    for name, score in ((a, 0.25), (b, 1)):
        evaluate(ours, name, {"polite": {f"item-{n}": score for n in range(30)}}, {"item-0": {"input": "Greet me."}})
    judge(ours, a, b, "aaaab" * 12)
    found = compare(ours, a, b)
    assert (found.better, found.verdicts[0].outcome) == (None, "mixed")
    for sentence in (found.conclusion, compare(ours, a, b, c).conclusion):
        assert re.search(r"a is ahead on correctness by 0.333 .*, and b on evaluations.tone.polite by 0.750", sentence)
    text = printed(found, capsys)
    assert re.search(r"judged \+0.600 \S+ to \S+ 60 48 12 a wins more battles .* no allowance for length", text)
    assert "Case item-0: Greet me. a (scored 0.25) b (scored 1) Case" in text


def test_scores_come_after_people_and_before_the_judge(ours):
    a, b = answer(ours, "a"), answer(ours, "b")
    judge(ours, a, b, "abbbb" * 12)
    assert compare(ours, a, b).verdicts[0].by == "judge"
    for name, score in ((a, 1), (b, 0)):
        evaluate(ours, name, {"polite": dict.fromkeys(map(str, range(20)), score)})
    found = compare(ours, a, b)
    assert (found.better, found.verdicts[0].by) == (a, "evaluations")
    assert found.conclusion.endswith("though b is ahead by the judge.")
    Field(ours).play(a, wins=5, losses=45, against=b)
    assert compare(ours, a, b).conclusion.endswith("though a is ahead by the evaluations.")


def test_correctness_places_models_against_cost_if_it_covers_more_than_a_rating(ours):
    field = Field(ours)
    names = [field.deploy(name, reward_repo=f"org/{name}") for name in ("cheap", "poor")]
    for name, rate, wrong in zip(names, (10, 2), ((), range(60)), strict=True):
        add_capacity(field.registry, answer(ours, name, wrong), rate)
    field.play(names[0], wins=20, losses=20)
    found = compare(ours, *names)
    assert (found.frontier.quality, [(row[1], row[3]) for row in frontier_table(found).rows]) == (
        "correctness",
        [("100.0%, 94.0% to 100.0%", "* unbeaten"), ("0.0%, 0.0% to 6.0%", f"beaten by {names[0]}")],
    )
    field.play(names[1], wins=20, losses=20)
    assert compare(ours, *names).frontier.quality == "people"


def test_a_grid_has_every_pair_in_order_and_prints_only_the_leaders(ours, capsys):
    names = [answer(ours, f"m{n}", range(3 * abs(n - 5))) for n in range(16)]
    found = compare(ours, *names)
    assert [(one.model_a, one.model_b) for one in found.paired] == [(a.model_a, a.model_b) for a in found.verdicts]
    shown = paired_table(found.paired, found.names)
    assert ([row[:2].count("m5") for row in shown.rows], "105 more" in shown.notes[-1]) == ([1] * 15, True)
    show_comparison(found)
    assert len(capsys.readouterr().out.splitlines()) < 200


def test_only_the_owner_of_both_gets_their_paired_scores(ours):
    a, b = answer(ours, "a", {59}), answer(ours, "b", range(17), owner=Submitter("dev-2", is_admin=False))
    assert "sum-59" in compare(ours, a, b, reader=Submitter("boss", is_admin=True)).model_dump_json()
    for reader in (DEVELOPER, None):
        found = compare(ours, a, b, reader=reader)
        assert not re.search("sum-|What is|No idea", found.model_dump_json())
        assert (found.paired, found.better, found.models[1].correctness) == ([], None, None)
        categories = [row[2] for row in model_rows(found, [a, b]) if row[0].startswith("Correctness: ")]
        assert categories == ["-", "-"] * bool(reader)


def test_the_pages_show_correctness_to_the_owner_alone(tmp_path):
    with FrontDoor(tmp_path, conversations_file=write_sums(tmp_path, text="<img src=x>")) as door:
        answer(door.site.installation, "a")
        answer(door.site.installation, "b", range(30), says="<img src=x>" + "long " * 10_000 + "The end.")
        for who in ("owner", "admin", "other", None):
            browser = door.browser(who)
            compared, own = browser.get("/compare", a="a", b="b"), browser.get("/submissions/b")
            paired = re.search(r"correctness \+0.500 \S+ to \S+ 60 30 0 a is better", text_of(compared))
            assert bool(paired) == ("Right in 50.0% of 60 cases" in text_of(own)) == (who in ("owner", "admin"))
            for page in (compared, own):
                private = [words in page.text for words in ("sum-", "What is", "The end.", "Note: ", "odd&lt;")]
                assert private == [who in ("owner", "admin")] * 5
                assert (page.text.count("<img"), len(page.text) < 60_000) == (1, True)


@pytest.mark.slow
def test_the_command_tells_two_models_apart_with_no_judge(tmp_path):
    def adds(question):
        return str(2 * int(question.split()[2])) if "+" in question else "Hello."

    with (
        chat_host(new=adds, base=lambda _: "4") as host,
        Site(tmp_path, conversations_file=write_sums(tmp_path, 12)) as site,
    ):
        for name in host.models:
            site.command("register", name, "--url", host.url, "--model", name)
        done = site.command("compare", "base", "new", "--markdown", "report.md", "--json")
    found, report = json.loads(done.stdout), (tmp_path / "report.md").read_text()
    assert ("No battle judge" in done.stderr, found["better"], len(found["paired"][0]["worse"])) == (False, "new", 11)
    assert report.startswith(f"**{found['conclusion']}**\n")


def test_a_conversations_first_reply_is_read_with_its_calls(registry):
    call = Reply("\0", thinking="\0", tool_calls=(ToolCall("1", "add", "{}"),))
    given = [
        ("a", None),
        ("b", call),
        ("c", Reply("", thinking="So.")),
        ("d", None),
        ("a", Reply("1")),
        ("a", Reply("2")),
    ]
    model = add_submission(registry).id
    with registry.write() as writing:
        writing.replies.add(model, "v", [StoredReply(place, *one, 0) for place, one in enumerate(given)])
        assert writing.replies.shown(model, "v") == {"b": "\0\n[Calls add with {}]", "c": "", "a": "1"}
        assert writing.replies.shown(model, "v", ["a", "d"]) == {"a": "1"}
