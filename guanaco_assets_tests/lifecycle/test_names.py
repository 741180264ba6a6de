"""A `model_name` or an alias in place of an id, and telling checkpoints of one name apart."""

import csv
import shutil

from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.judging import register
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import FACTS, add_submission
from guanaco_assets_tests.web.front_door import FrontDoor


def test_checkpoints_of_two_runs_are_told_apart_and_only_their_owner_sees_the_path(tmp_path, tiny_model):
    folders = [shutil.copytree(tiny_model, tmp_path / run / "checkpoint-500") for run in ("run-a", "run-b")]
    with FrontDoor(tmp_path) as door:
        site = door.site
        a, b = [one["submission_id"] for one in site.json("submit", *folders)]
        assert (a, b) == ("local-checkpoint-500_v1", "local-checkpoint-500_v2")
        newest, oldest = site.command("list").stdout.splitlines()[2:]
        assert (newest.split()[:2], oldest.split()[:2]) == ([b, "run-b/checkpoint-500"], [a, "run-a/checkpoint-500"])
        assert str(folders[0]) in "".join(site.command("show", a).stdout.split())
        assert door.json("GET", f"/models/{a}", "admin")["source"] == str(folders[0])
        door.json("POST", "/battles", "admin", json=[{"model_a": a, "model_b": b, "winner": a}])
        assert (door.json("GET", "/standings", "admin")[0]["model_name"], door.json("GET", "/standings")) == (a, [])
        with door.registry.write() as registry:
            registry.submissions.publish(registry.submissions.among([a, b]))
        board = door.call("GET", "/leaderboard")
        assert ([one["source"] for one in board.json().values()], "checkpoint-500" in board.text) == ([None] * 2, False)


def test_a_name_is_shown_and_stands_for_its_id(site):
    registry = site.installation.registry
    named = add_submission(registry, "org/a", Status.DEPLOYED, model_name="=Lr 2e-5").id
    plain = add_submission(registry, "org/b", Status.DEPLOYED).id
    (site.folder / "votes.csv").write_text(f"model_a,model_b,winner\n{named},{plain},model_a\n")
    site.command("battles", "import", "votes.csv")
    for command in (["list"], ["show", "=Lr 2e-5"], ["leaderboard"]):
        assert "=Lr 2e-5" in site.command(*command).stdout
    rows = list(csv.DictReader(site.command("leaderboard", "--csv").stdout.splitlines()))
    assert [(row["name"], row["model_name"]) for row in rows] == [(named, "'=Lr 2e-5"), (plain, plain)]
    assert site.json("pin", "=Lr 2e-5")["pinned"]
    assert f"the same model, {named}" in site.command("compare", named, "=Lr 2e-5", status=1).stderr
    assert f"{named} is deployed, and cannot be profiled" in site.command("reprofile", "=Lr 2e-5", status=1).stderr
    assert site.json("deactivate", "=Lr 2e-5")["submission_id"] == named
    assert [site.record(one)["status"] for one in (named, plain)] == ["inactive", "deployed"]


def test_ids_and_aliases_outrank_names_and_a_shared_name_is_refused(site):
    registry = site.installation.registry
    first = add_submission(registry, "org/a", Status.DEPLOYED, model_name="best").id
    for name in (first, "production", "twin", "twin"):
        last = add_submission(registry, "org/b", Status.DEPLOYED, model_name=name).id
    assert site.json("show", "production")["submission_id"] == "org-b_v2"
    with chat_host(vendor=lambda _: "Hello.") as host:
        register(site, host, "vendor")
        site.command("alias", "set", "production", "vendor")
    assert [site.json("show", one)["submission_id"] for one in (first, "production")] == [first, "vendor"]
    assert site.json("alias", "set", "staging", "best")["moving_to"][0]["submission_id"] == first
    refusal = site.command("teardown", "twin", status=1).stderr
    assert f"2 submissions are named twin: {last}, org-b_v3" in refusal
    assert site.record(last)["status"] == "deployed"


def test_over_http_a_name_finds_only_the_callers_own(tmp_path, database):
    with FrontDoor(tmp_path, **database) as door:
        mine = add_submission(door.registry, "org/a", Status.DEPLOYED, model_name="best").id
        assert door.json("GET", "/models/best", "owner")["submission_id"] == mine
        for who in ("other", "admin"):
            assert "no submission best" in door.refusal("POST", "/models/best/deactivate", who, 404)
        with door.registry.write() as registry:
            spec = SubmissionSpec(model_repo="org/b", model_name="best")
            theirs = registry.submissions.add(spec, FACTS, Submitter("dev-2", is_admin=False), evaluate_only=False).id
        assert [door.json("GET", "/models/best", who)["submission_id"] for who in ("owner", "other")] == [mine, theirs]
        assert door.json("POST", "/models/best/deactivate", "owner")["submission_id"] == mine
