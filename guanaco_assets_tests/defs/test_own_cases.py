"""A team's evaluations with scores for each case, and with a time limit, as assets."""

import ctypes
import json
import runpy
import threading
import time
from pathlib import Path

import pytest

from guanaco_assets import GuanacoResource, build_definitions, evaluation
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations import time_limit
from guanaco_assets.lifecycle.evaluations.code_version import version_of
from guanaco_assets.lifecycle.views.paired import PairedReader
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.requirements import parse_requirements, shortfalls
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import deploy, materialize, run_job
from guanaco_assets_tests.defs.judging import register
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.predictor.engines import SERVICES
from guanaco_assets_tests.samples import add_sample, add_submission

EXAMPLE = Path(__file__).parents[2] / "examples" / "inspect_harness" / "definitions.py"
SCHEMA = {"json_schema": {"type": "object"}}


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, conversations_file=tmp_path / "cases.jsonl", score_seconds=600) as site:
        write_cases(site, ["yes", "yes", "no", 4, SCHEMA, None])
        yield site


def write_cases(site, answers):
    lines = [
        {"id": f"q{at}", "messages": [{"role": "user", "content": f"Is it {at}?"}], "expected": one, "category": "c"}
        for at, one in enumerate(answers)
    ]
    (site.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, lines)))


@evaluation
def agrees(replies):
    replies.sort_values("conversation_id", inplace=True, ascending=False)
    known = replies[replies["expected"].notna()]
    item = {"id": "own", "score": 1, "input": "Mine?", "reply": replies["reply"][0]}
    return {"right": known["reply"] == known["expected"], "items": [item], "first": [1, 0, 0, 0, 0, 0]}


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_scores_for_each_case_are_stored_required_and_paired(site, instance):
    definitions = build_definitions(evaluations=[agrees])
    with chat_host(yea=lambda _: "yes", nay=lambda _: "no") as host:
        register(site, host, "yea", "nay")
        for model in ("yea", "nay"):
            assert materialize(instance, model, ["agrees"], definitions)[1] == {"agrees"}

    assert "agrees: right 0.4 (95% interval 0.05274 to 0.8534, 5 cases); items 1" in site.log("yea")
    needs = parse_requirements(["evaluations.agrees.right.low>=0.05", "evaluations.agrees.right.cases>5"])
    assert [one.value for one in shortfalls(needs, read_record(site.installation, "yea"))] == [5]
    with site.installation.registry.read() as registry:
        right, items, _ = PairedReader(registry, site.installation.settings).between("nay", "yea", with_cases=True)
        assert registry.measurements.cases("yea", "evaluations.agrees", {}).scores["first"]["q5"] == 1
    assert (right.measure, items.measure) == ("evaluations.agrees.right", "evaluations.agrees.items")
    assert (right.difference, right.better, sorted(right.worse)) == (-0.2, ["q2"], ["q0", "q1"])
    assert (right.gains[0].messages[0]["content"], right.gains[0].reply_a) == ("Is it 2?", "no")

    replies = GuanacoResource().replies("yea").set_index("conversation_id")
    assert replies["expected"].dropna().to_dict() == {
        "q0": "yes",
        "q1": "yes",
        "q2": "no",
        "q3": {"number": 4, "tolerance": 0},
        "q4": SCHEMA,
    }
    assert set(replies["category"]) == {"c"}
    write_cases(site, ["maybe", "yes", "no", 4, SCHEMA, None])
    assert site.record("yea")["stale"]["agrees"]["reason"] == "It was measured against other expected answers."


@pytest.mark.slow
def test_one_that_hangs_fails_for_good_and_frees_its_endpoint(site, instance, tiny_model):
    lent = []

    @evaluation(timeout_seconds=0.2)
    def hangs(endpoint):
        lent.append(endpoint)
        time.sleep(3600)

    model = deploy(site, instance, tiny_model)
    run_job(instance, "teardown", model)
    materialize(instance, model, ["hangs"], build_definitions(evaluations=[hangs]))

    error, line = site.record(model)["measurement_errors"]["hangs"], hangs.__code__.co_firstlineno + 3
    assert error.startswith(f"It did not finish within 0.2 s (at {__file__}, line {line}). If it needs longer, write @")
    assert (len(lent), site.workers(), site.leases()) == (1, [], [])
    with pytest.raises(RefusedError, match="taken back"):
        lent[0].reply("Hello")


def test_one_that_cannot_be_stopped_fails_and_gives_up_its_leases_meanwhile(site, instance, monkeypatch):
    libc, mutex, seen = ctypes.CDLL(None), ctypes.create_string_buffer(64), []

    def release():
        try:
            eventually(lambda: not site.leases(), "its leases to end", 60, 0.05)
            seen.append(site.record(model.id)["measurement_errors"]["deadlocks"])
        finally:
            libc.pthread_mutex_unlock(mutex)

    @evaluation(timeout_seconds=0.2)
    def deadlocks(replies):
        libc.pthread_mutex_lock(mutex)
        threading.Thread(target=release).start()
        libc.pthread_mutex_lock(mutex)

    monkeypatch.setattr(time_limit, "_GIVE_UP_SECONDS", 0)
    monkeypatch.delenv("GUANACO_CONVERSATIONS_FILE")
    model = add_submission(site.installation.registry, status=Status.TORNDOWN)
    with site.installation.registry.write() as registry:
        add_sample(registry, model)
    materialize(instance, model.id, ["deadlocks"], build_definitions(evaluations=[deadlocks]))
    assert seen[0].startswith("It did not finish within 0.2 s")


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "60"])
def test_a_time_limit_is_a_named_number_above_zero(limit):
    for decorate in (lambda: evaluation(timeout_seconds=limit), lambda: evaluation(limit)):
        with pytest.raises(RefusedError, match="timeout_seconds=3600"):
            decorate()


def test_a_new_time_limit_makes_no_result_stale(tmp_path):
    versions = set()
    for at, limit in enumerate(["", "()", "(timeout_seconds=HOUR)"]):
        code = f"from guanaco_assets import evaluation\nHOUR = 3600\n@evaluation{limit}\ndef one(replies): ..."
        (file := tmp_path / f"team{at}.py").write_text(code)
        versions.add(version_of(runpy.run_path(str(file))["one"]))
    assert len(versions) == 1


@pytest.mark.soak
@pytest.mark.services
def test_the_example_returns_inspects_score_for_each_sample(site, model_folder):
    team = {"GUANACO_DEFINITIONS": str(EXAMPLE), "INSPECT_PROGRAM": str(SERVICES / "inspect" / "bin" / "inspect")}
    file = site.submission_file(model_folder)
    record = site.json("run", file, "--require", "evaluations.capitals.right.low>=0.2", env=team)
    with site.installation.registry.read() as registry:
        cases = registry.measurements.cases(record["submission_id"], "evaluations.capitals", {})
    samples = list(map(json.loads, EXAMPLE.with_name("capitals.jsonl").read_text().splitlines()))
    assert {key: texts["input"] for key, texts in cases.texts.items()} == {one["id"]: one["input"] for one in samples}
    right = {one["id"]: one["target"].lower() in cases.texts[one["id"]]["reply"].lower() for one in samples}
    assert (cases.scores, set(right.values())) == ({"right": right}, {True, False})
    assert record["evaluations"]["capitals"]["right"] == pytest.approx(sum(right.values()) / 12)
