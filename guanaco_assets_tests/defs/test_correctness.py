"""`correctness`, and the gate of `guanaco run` that rests on it."""

import json

import dagster as dg
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.correctness import require_expected, score_answers
from guanaco_assets.lifecycle.views.record import read_record, records
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.requirements import parse_requirements, shortfalls
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Reply
from guanaco_assets_tests.defs.judging import register
from guanaco_assets_tests.harness import SMALL, Site
from guanaco_assets_tests.in_process import call_command
from guanaco_assets_tests.measurement.chat_host import chat_host, judge_by

CASES = 12
GREEDY = {**SMALL, "best_of": 1, "temperature": 0}


def number_in(question):
    return int(question.split()[1])


def write_cases(folder, expected=lambda number: number * 2, more=()):
    cases = [
        {
            "id": f"q{number}",
            "messages": [{"role": "user", "content": f"Double {number}"}],
            "expected": expected(number),
            "category": "odd" if number % 2 else "even",
        }
        for number in range(CASES)
    ]
    (file := folder / "cases.jsonl").write_text("".join(json.dumps(one) + "\n" for one in [*cases, *more]))
    return file


def run(site, model, *flags, status, **values):
    file = site.submission_file(model, generation_params=GREEDY, **values)
    done = call_command(["run", file, "--json", *flags], site.environment(), site.folder)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout or "null"), " ".join(done.stderr.split())


@pytest.fixture
def host():
    def flawed(question):
        number = number_in(question) if question.startswith("Double") else 0
        return {1: "It is 7", 3: ("Let me see", "length"), 5: ("", "content_filter")}.get(number, f"{number * 2}.")

    def good(question):
        return f"It is {number_in(question) * 2}" if question.startswith("Double") else "Hello"

    with chat_host(good=good, flawed=flawed, judge=judge_by(lambda reply: "It is" in reply)) as host:
        yield host


def test_hosted_models_are_scored_and_a_corrected_answer_needs_no_new_replies(tmp_path, host):
    no_answer = {"messages": [{"role": "user", "content": "Hello"}]}
    with Site(tmp_path, conversations_file=write_cases(tmp_path, more=[no_answer])) as site:
        register(site, host, "good", "flawed")
        good, flawed = (one["correctness"] for one in site.json("compare", "good", "flawed")["models"])
        assert (good["score"], good["cases"], good["high"]) == (1, CASES, 1)
        assert (flawed["score"], flawed["cases"], flawed["unanswered"], flawed["cut_off"]) == (9 / 11, 11, 1, 1)
        assert {name: (one["score"], one["cases"]) for name, one in flawed["categories"].items()} == {
            "even": (1, 6),
            "odd": (0.6, 5),
        }
        assert "no reply for 1 more case" in site.command("show", "flawed").stdout

        calls = host.calls("flawed")
        write_cases(tmp_path, lambda number: 7 if number == 1 else number * 2, [no_answer])
        shown = site.json("show", "flawed")
        assert (shown["correctness"], list(shown["stale"])) == (None, ["correctness"])
        assert "against other expected answers" in shown["stale"]["correctness"]["reason"]
        assert site.json("compare", "good", "flawed")["models"][1]["correctness"]["score"] == 10 / 11
        assert host.calls("flawed") - calls <= 1  # Only the check of which model the host reports.


def test_a_worse_model_fails_at_once_with_its_regressions(tmp_path, host, tiny_model):
    with Site(tmp_path, battle_judge="judge", battle_judge_url=host.url) as site:
        register(site, host, "good")
        site.command("alias", "set", "prod", "good")
        flags = ["--conversations", write_cases(tmp_path), "--baseline", "prod", "--require", "judged.prod.low>0.1"]
        record, said = run(site, tiny_model, *flags, status=1)

        assert (record["correctness"]["cases"], record["latencies"], record["status"]) == (CASES, None, "torndown")
        assert host.calls("judge") == 0
        assert "On correctness it is surely worse" in said
        assert "Note: Expected" in said
        assert "good (right): It is" in said
        assert "Not reached: judged.prod.low>0.1" in said
        assert "did not make judged_battles, family_friendly_score and latency_table" in said
        assert site.json("show", record["submission_id"]) == record
        assert site.processes() == site.leases() == []


def test_a_copy_passes_and_a_margin_needs_enough_cases(tmp_path, tiny_model):
    cases = write_cases(tmp_path, lambda number: {"regex": f"^[^{'aeiou'[number % 5]}]*$"})
    with Site(tmp_path) as site:
        flags = ["--conversations", cases, "--skip", "latency_table,family_friendly_score"]
        first, _ = run(site, tiny_model, *flags, status=0, model_name="tiny")
        assert (first["latencies"], first["family_friendly"], first["correctness"]["cases"]) == (None, None, CASES)

        _, said = run(site, tiny_model, *flags, "--baseline", "tiny", status=0, model_name="tiny")
        assert "not surely worse. These 12 cases could have missed a drop of up to 0.265." in said
        _, said = run(site, tiny_model, *flags, "--baseline", first["submission_id"], "--margin", "0.05", status=1)
        assert "not surely within the margin of 0.05" in said
        assert "About 62 more cases" in said


@pytest.mark.slow
def test_a_baseline_that_cannot_be_asked_or_a_judge_that_prefers_it_fails_the_gate(tmp_path, host, tiny_model):
    cases = write_cases(tmp_path, lambda _: {"regex": "^"})
    with Site(tmp_path, conversations_file=cases, battle_judge="judge", battle_judge_url=host.url) as site:
        register(site, host, "good")
        site.command("alias", "set", "prod", "good")
        _, said = run(site, tiny_model, "--baseline", "good", "--require", "judged.prod.battles>=9", status=1)
        assert "Requirements met: 1 of 1" in said
        assert "On correctness it is not surely worse" in said
        assert "On judged it is surely worse" in said

        host.models["good"] = lambda _: 404
        _, said = run(site, tiny_model, "--baseline", "good", "--skip", "judged_battles", status=1)
        assert "good gave no current replies" in said


def test_with_no_expected_answers_the_asset_says_so(tmp_path, tiny_model):
    with Site(tmp_path, conversations_file=write_cases(tmp_path, lambda _: None)) as site:
        record, said = run(site, tiny_model, "--skip", "latency_table,coherence,family_friendly_score", status=0)
        assert (record["correctness"], record["measurement_errors"]) == (None, {})
        assert "No conversation has `expected`" in said
        with dg.DagsterInstance.from_config(str(site.home / "dagster")) as instance:
            made = instance.get_latest_materialization_event(dg.AssetKey("correctness")).asset_materialization
        assert "No conversation has `expected`" in made.metadata["summary"].value


def test_a_gate_that_could_decide_nothing_is_refused_before_any_work(tmp_path, host, tiny_model):
    with Site(tmp_path) as site:
        register(site, host, "good")
        for flags, status, words in [
            (["--baseline", "good"], 1, "There is no measure to compare with good on"),
            (["--baseline", "god"], 1, "Did you mean good"),
            (["--baseline", ""], 2, "It is empty"),
            (["--margin", "0.05"], 2, "It needs --baseline"),
            (["--baseline", "good", "--margin", "5"], 2, "between 0 and 1"),
            (["--baseline", "good", "--margin", "nan"], 2, "between 0 and 1"),
            (["--require", "correctness.score>=0.9"], 1, "No conversation has `expected`"),
            (["--require", "capacity.low>=1", "--skip", "latency_table"], 1, "which --skip leaves out"),
            (["--skip", "latency"], 1, "latency_table"),
            (["--skip", "sample_replies"], 1, "or add --skip coherence,correctness,"),
            (["--conversations", "absent.jsonl"], 1, "Cannot read"),
        ]:
            assert words in run(site, tiny_model, *flags, status=status)[1], flags
        assert [one["submission_id"] for one in site.json("list")] == ["good"]


def test_a_file_that_a_command_named_is_found_again_for_those_models_alone(tmp_path, host):
    with Site(tmp_path) as site:
        register(site, host, "good", "flawed")
        [paired] = site.json("compare", "flawed", "good", "--conversations", write_cases(tmp_path))["paired"]
        assert (paired["measure"], sorted(paired["worse"]), paired["better"]) == ("correctness", ["q1", "q3"], [])

        assert site.json("show", "good")["correctness"]["score"] == 1
        assert site.json("compare", "flawed", "good")["paired"] == [paired]
        with site.installation.registry.read() as registry:
            good = registry.submissions.among(["good"])
            assert records(site.installation, registry, good, ranked=True)[0].correctness is None
        assert site.json("backfill", "correctness", "good")["failed"] == []
        (tmp_path / "other.jsonl").write_text('{"messages": [{"role": "user", "content": "Hello"}]}')
        assert not site.json("show", "good", env={"GUANACO_CONVERSATIONS_FILE": "other.jsonl"})["correctness"]

        host.models |= {"third": host.models["good"], "flawed": lambda _: 404}
        register(site, host, "third")
        site.command("compare", "third", "flawed", "--conversations", "other.jsonl", status=1)
        assert site.json("show", "flawed")["correctness"]["cases"] == 11  # It could not answer the other file.
        assert "cases.jsonl or" in site.command("compare", "third", "good", status=1).stderr


def test_a_platform_cannot_require_correctness_with_no_expected_answers(tmp_path):
    with pytest.raises(RefusedError, match="no conversation has `expected`"):
        require_expected(Settings(require="correctness.score>=0.9"))
    require_expected(Settings(require="correctness.score>=0.9", conversations_file=write_cases(tmp_path)))


def test_repeated_lines_are_one_case_and_each_has_its_own_reply(tmp_path):
    (file := tmp_path / "cases.jsonl").write_text('{"prompt": "Yes?", "expected": "Yes"}\n' * 3)
    answers = [Answer(place, text and Reply(text), 0) for place, text in enumerate(["Yes", "No", None, "No"])]
    found, _ = score_answers(load_conversation_set(file), answers)
    assert (found.score, found.cases, found.unanswered) == (0.5, 1, 0)


def test_cases_that_no_model_answered_block_a_requirement_and_a_comparison(tmp_path, host):
    def picky(question):
        return ("", "content_filter") if question in ("Double 1", "Double 2") else host.models["good"](question)

    host.models |= {"a": picky, "b": picky}
    with Site(tmp_path, conversations_file=write_cases(tmp_path)) as site:
        register(site, host, "a", "b")
        [paired] = site.json("compare", "a", "b")["paired"]
        assert (paired["left_out"], paired["blocked"]) == (2, "2 of 12 cases of correctness have no score for a or b.")
        needs = parse_requirements(["correctness.score>=1,correctness.unanswered<=2"])
        [missed] = shortfalls(needs, read_record(site.installation, "a"))
        assert str(missed) == "correctness.score>=1 (2 of 12 cases got no reply)"


TEAM = """
from guanaco_assets import build_definitions, evaluation

@evaluation
def polite(replies):
    return [1 if reply.startswith("It is") else MISS for reply in replies["reply"]]

@evaluation
def probe(endpoint):
    return {"up": {"only": 1}}

defs = build_definitions(evaluations=[polite, probe])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("miss", "words"), [(0, "On evaluations.polite.score it is surely worse"), (None, "no case of evaluations.polite")]
)
def test_a_teams_scores_are_held_to_the_baselines(tmp_path, host, tiny_model, miss, words):
    (team := tmp_path / "team.py").write_text(f"MISS = {miss}\n{TEAM}")
    with Site(tmp_path, conversations_file=write_cases(tmp_path, lambda _: None), definitions=str(team)) as site:
        register(site, host, "good")
        _, said = run(site, tiny_model, "--baseline", "good", "--skip", "coherence", status=1)
        assert words in said
        assert "probe is not compared" in said
