"""`guanaco backfill`, on hosted competitors, so that no engine has to start."""

import json

import pytest

from guanaco_assets.defs.launching import backfilling
from guanaco_assets.lifecycle.reconcile.daemon import note_stop, note_tick
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.registry.weights import MODEL
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.judging import register
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import add_submission, sample_of
from guanaco_assets_tests.web.measured import add_coherence, coherence

CASES = 12
OWN = """
from guanaco_assets import build_definitions, evaluation

@evaluation
def rows(replies):
    return {"count": len(replies)}

defs = build_definitions(evaluations=[rows])
"""


@pytest.fixture
def host():
    with chat_host(echo=lambda question: question, no=lambda _: "No.") as running:
        yield running


@pytest.fixture
def site(tmp_path):
    lines = [{"messages": [{"role": "user", "content": f"{n}"}], "expected": f"{n}"} for n in range(CASES)]
    (file := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with Site(tmp_path, conversations_file=file, score_seconds=1e-9, score_max_attempts=4) as made:
        yield made


def with_weights(site, status=Status.TORNDOWN):
    model = add_submission(site.installation.registry, status=status)
    with site.installation.registry.write() as registry:
        registry.weights.attach(model.id, MODEL, "key", {})
    return model.id


def test_with_no_daemon_the_command_measures_those_that_lack_a_result(site, host):
    register(site, host, "echo", "no")
    assert site.json("backfill", "correctness", "echo") == {
        "backfill_id": None,
        "submission_ids": ["echo"],
        "failed": [],
    }
    done = site.command("backfill", "correctness", "--all", "--wait")
    assert ("for 1 of 1 model" in done.stdout, "1 model with a current result" in done.stderr) == (True, True)
    found = [site.record(name)["correctness"] for name in ("echo", "no")]
    assert [(one["score"], one["cases"]) for one in found] == [(1, CASES), (0, CASES)]


@pytest.mark.slow
def test_a_sample_that_an_earlier_release_cut_short_is_finished_and_what_came_of_the_part_is_stale(site, host):
    register(site, host, "echo")
    conversations = load_conversation_set(site.settings["conversations_file"])
    version, setup = conversations.version, {"conversations": conversations.version}
    with site.installation.registry.write() as registry:
        model, first = registry.submissions.get("echo"), conversations.at(0)
        registry.replies.add_conversations(version, {first.id: first.content()})
        registry.replies.add("echo", version, [StoredReply(0, first.id, Reply("Wrong."), 60)])
        part = {**sample_of(version), "conversations": CASES, "stop_reason": "attempt limit reached"}
        registry.measurements.add(model, REPLIES, "local", {}, part, setup)
        registry.measurements.add(model, "evaluations.rows", "local", {}, {"count": 1}, setup)
        registry.measurements.add(model, "coherence", "local", {}, coherence(True).model_dump(), setup)
    assert "cut short, after 1 of 12 conversations" in site.command("show", "echo").stdout

    site.command("backfill", "correctness", "--all")
    record = site.record("echo")
    assert (record["correctness"]["score"], record["correctness"]["cases"]) == (pytest.approx(11 / 12), CASES)
    assert (record["evaluations"], list(record["stale"])) == ({}, ["rows"])

    (file := site.folder / "own.py").write_text(OWN)
    site.command("backfill", "rows", "--all", env={"GUANACO_DEFINITIONS": str(file)})
    assert site.record("echo")["evaluations"] == {"rows": {"count": CASES}}


def test_what_cannot_be_backfilled_is_refused_with_the_reason(site, host):
    register(site, host, "echo")
    pending = with_weights(site, Status.PENDING)
    for arguments, words in [
        (["corectness", "--all"], "The nearest is correctness."),
        (["stress_report", "--all"], "stress_report is no evaluation. Name one of latency_table"),
        (["judged_battles", "--all"], "GUANACO_BATTLE_JUDGE"),
        (["coherence", "echo"], "hosted competitor"),
        (["coherence", pending], "until it is deployed"),
        (["correctness", "--all", "--hardware", "h100"], "Leave --hardware out"),
    ]:
        assert words in site.command("backfill", *arguments, status=1).stderr


def test_a_daemon_gets_the_backfill_and_is_not_awaited_once_it_has_stopped(site, monkeypatch):
    sound, broken = with_weights(site), with_weights(site)
    add_coherence(site.installation.registry, broken, passed=False)

    def with_a_daemon(*arguments, **options):
        with site.installation.registry.write() as registry:
            note_tick(registry, site.installation.settings)
        return site.command(*arguments, "--all", "--json", env={"GUANACO_REQUIRE_COHERENT": "true"}, **options)

    found = json.loads(with_a_daemon("backfill", "latency_table").stdout)
    assert (bool(found["backfill_id"]), found["submission_ids"], found["failed"]) == (True, [sound], None)
    assert json.loads(with_a_daemon("reprofile").stdout)["submission_ids"] == [sound, broken]

    monkeypatch.setattr(backfilling, "_RESTART_SECONDS", 0.1)
    monkeypatch.setattr(backfilling, "_POLL_SECONDS", 0.1)
    monkeypatch.setattr("guanaco_assets.cli.commands.backfill.warn_if_no_daemon", note_stop)
    assert "The daemon has stopped" in with_a_daemon("backfill", "correctness", "--wait", status=1).stderr
