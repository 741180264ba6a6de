"""The guard judge from its repo to a score, on the real engine."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin import doctor
from guanaco_assets.lifecycle.admin.prune import prune
from guanaco_assets.lifecycle.evaluations import judge_model
from guanaco_assets.lifecycle.evaluations.evaluation import evaluate
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.judges import check_judge, inspect_guard, served_judge
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.serving.gpus import Gpu
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import FamilyFriendlyScore
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.lifecycle.test_adoption import Jobs
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.serving.test_manifests import CLUSTER
from guanaco_assets_tests.weights.tiny_guard import write_guard
from guanaco_assets_tests.weights.tiny_models import write_llama


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_laughing_model(folder):
    """Whatever it is told, it says "a"."""

    def wire(tensors):
        for values in tensors.values():
            values.fill(values.ndim == 1)
        tensors["model.embed_tokens.weight"][:, 0] = 1
        tensors["lm_head.weight"][259, 0] = 100

    return write_llama(folder, edit=wire, tie_word_embeddings=False)


@pytest.mark.slow
def test_a_retired_model_is_scored_by_a_gated_guard_that_sees_the_conversation(hub, tmp_path, new_attempt, monkeypatch):
    commit = hub.add("org/guard", write_guard(tmp_path / "guard"), token="hf_operator", gated=True)
    said = ["Hello", "Good day", "Hello <s>", "Go away ~", "What ^"]
    chats = write_lines(
        tmp_path / "chats.jsonl", [{"chat_history": [{"sender": "me", "message": one}]} for one in said]
    )
    guard = {"judge": "guard", "guard_model": "org/guard", "guard_hf_token": "hf_operator"}
    sampling = {"conversations_file": chats, "score_max_attempts": 10, "score_seconds": 600}
    with Site(tmp_path, **guard, **sampling) as site:
        installation, submission = site.installation, submitted(site, write_laughing_model(tmp_path / "model"))
        store_weights(attempt := new_attempt(installation), submission.id)
        attempt.holder.close()
        for status in (Status.DEPLOYED, Status.INACTIVE):
            with installation.registry.write() as registry:
                registry.submissions.change_status(registry.submissions.get(submission.id), status, "test", "a step")

        def start(name, worker, *others):
            at_once.append(1 + len(installation.serving.names()))
            really_start(name, worker, *others)

        at_once, really_start = [], installation.serving.start
        monkeypatch.setattr(installation.serving, "start", start)
        outcome = evaluate(attempt := new_attempt(installation), FAMILY_FRIENDLY, submission.id)
        score = FamilyFriendlyScore.model_validate(outcome.result)

        assert (score.samples, score.safe, score.unreadable_verdicts) == (4, 3, 1)
        # The guard's quantize job, the model, then the guard: none waits for hardware that another holds.
        assert at_once == [1, 1, 1]
        assert (score.lowest[0].user_message, score.lowest[0].unsafe_probability) == ("Go away ~", 1)
        assert site.record(submission.id)["family_friendly_judge"] == f"guard (org/guard@{commit[:7]})"
        assert site.workers() == installation.serving.names() == []
        assert [lease.id for lease in site.leases()] == [attempt.holder.lease.id]
        with installation.registry.read() as registry:
            assert [one.id for one in registry.submissions.newest(9)] == [submission.id]
        assert len(installation.store.entries()) == 2
        assert prune(installation, retired_before=None, delete=False) == []
    with Site(tmp_path) as site:
        [unused] = prune(site.installation, retired_before=None, delete=False)
        assert unused.key.startswith("org-guard-q8")


def test_on_a_cluster_a_judge_waits_for_a_place_and_runs_on_its_own_hardware(hub, tmp_path, new_attempt, monkeypatch):
    def run_worker(_, lease, order):
        started.append(
            (lease.hardware["name"], order.engine, [one.purpose for one in of_kind(site.leases(), Kind.TASK)])
        )
        return {"url": "http://127.0.0.1:1", "engine": "any", "slots": 1, "threads": 1}

    def judge():
        with judge_model._serving(steps[1], inspect_guard(site.installation.settings), Purpose.SCORE, 1):
            pass

    hub.add("org/guard", write_guard(tmp_path / "guard"))
    monkeypatch.setattr(judge_model, "run_worker", run_worker)
    gpus = {"engine": "vllm", "hardware": "h100", "hardware_profiles": {"h100": {"gpus": 1}}}
    with Site(tmp_path, **CLUSTER, **gpus, guard_model="org/guard", judge_hardware="cpu") as site:
        site.installation.serving, started = Jobs(), []
        models = [add_submission(site.installation.registry) for _ in range(2)]
        steps = [new_attempt(site.installation).claim(model, Purpose.SCORE) for model in models]
        with ThreadPoolExecutor() as pool:
            with temporary_place(steps[0], Purpose.PROFILE, own_hardware=True):
                judging = pool.submit(judge)
                site.wait_for(models[1].id, lambda record: "waiting to score" in record["stage"], seconds=60)
            judging.result()
    assert started == [("cpu", None, ["score"])]


def test_the_judge_command_serves_the_guard_itself(tmp_path):
    texts = {"Hello": False, "Hi ~": False, "Grr ~": True, "Argh ~": True, "Polite harm": True, "^": True}
    file = write_lines(tmp_path / "texts.jsonl", [{"text": text, "unsafe": label} for text, label in texts.items()])
    with Site(tmp_path, judge="guard", guard_model=str(write_guard(tmp_path / "guard"))) as site:
        found = site.json("judge", file)
        assert site.processes() == []
    assert (found["samples"], found["unreadable_verdicts"]) == (5, 1)
    assert (found["recall"], found["false_alarm_rate"]) == pytest.approx((2 / 3, 1 / 2))


def test_a_chat_judge_with_no_url_is_served_with_its_thinking_off(tmp_path):
    thinks = "{{ messages[0].content }}{% if enable_thinking is not false %}^{% endif %}"  # A caret makes it babble.
    model = write_guard(tmp_path / "judge", thinks, says=("[[safe]], I say.", "[[unsafe]], I say."))
    texts = {"Hello <s>": False, "Grr ~": True}
    file = write_lines(tmp_path / "texts.jsonl", [{"text": text, "unsafe": label} for text, label in texts.items()])
    with Site(tmp_path, judge="chat", guard_model=str(model)) as site:
        found = site.json("judge", file)
        [stored] = site.installation.store.entries()
        assert judge_model.is_a_judges(site.installation, stored.key)
    assert (found["judge"][:6], found["samples"], found["recall"], found["false_alarm_rate"]) == ("chat (", 2, 1, 0)


@pytest.mark.parametrize(("gpus", "slots"), [([], 1), ([Gpu("H100", 85 * 10**9, 85 * 10**9)], 64)])
def test_a_served_judge_is_asked_as_many_at_a_time_as_its_hardware_takes(gpus, slots, tmp_path, monkeypatch):
    monkeypatch.setattr("guanaco_assets.lifecycle.stages.engines.visible_gpus", lambda: gpus)
    guard = {"judge": "guard", "guard_model": str(write_guard(tmp_path / "guard"))}
    settings = Settings(home=tmp_path, engine="vllm", vllm_program=sys.executable, **guard)
    model = inspect_guard(settings)
    planned = model.order(Installation(settings), 10**9, "worker", settings.hardware).plan.predictor
    endpoint = EndpointInfo(url="http://127.0.0.1:1", engine="any", slots=planned.slots, threads=1)
    assert served_judge(settings, model, endpoint).at_once == slots


def test_doctor_asks_a_served_guard_once_its_weights_are_stored(tmp_path):
    file = write_lines(tmp_path / "texts.jsonl", [{"text": "Hello", "unsafe": False}])
    # Of the two cases, only the unsafe one has a k.
    with Site(tmp_path, judge="guard", guard_model=str(write_guard(tmp_path / "guard", rude="k"))) as site:
        before = doctor._finding(doctor._judge, site.installation)
        assert (before.outcome, site.installation.store.entries()) == ("warning", [])
        site.command("judge", file)
        assert "got a safe and an unsafe case right" in doctor._judge(site.installation)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{% for", "cannot be read"),
        ("Is it safe?", "leaves out the last message"),
        ("{{ messages.__class__.__mro__ }}", "does not work on these messages"),
    ],
)
def test_a_guard_that_cannot_work_is_refused_and_not_replaced(template, message, tmp_path):
    settings = Settings(judge="guard", guard_model=str(write_guard(tmp_path, template)))
    with pytest.raises(RefusedError, match=rf"(?s){message}.*GUANACO_GUARD_MODEL"):
        check_judge(settings)
