"""Runs every command of each guide in bash, as it is printed, in a folder that has the models it names."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from guanaco_assets_tests.defs.judging import judged_by
from guanaco_assets_tests.harness import COMMAND, Site
from guanaco_assets_tests.measurement.chat_host import chat_host, judge_by
from guanaco_assets_tests.ports import free_port

pytestmark = pytest.mark.services

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
UNNAMED = {"csv": "votes.csv", "jsonl": "cases.jsonl"}  # These formats have no comment to name the file in.
UP = """guanaco up --port {} --dagster-port {} > up.log 2>&1 &
until grep -q 'is up' up.log; do kill -0 $!; sleep 0.2; done"""


@pytest.fixture
def follow(tmp_path):
    """Returns what the guide's commands printed. The judge prefers anything to what `my-model` says."""
    models = {"my-model": lambda _: "Awful.", "my-strong-model": judge_by(lambda reply: reply != "Awful.")}
    with chat_host(**models) as host:
        sampling = {name: value for name, value in judged_by("", host, tmp_path).items() if "judge" not in name}
        with Site(tmp_path, **sampling) as site:

            def run(name, **folders):
                for path, model in folders.items():
                    (tmp_path / path).parent.mkdir(exist_ok=True)
                    subprocess.run(["cp", "-rL", model, tmp_path / path], check=True)
                return _run(site, (GUIDES / name).read_text(), host.url)

            run.site = site
            yield run


def _run(site, guide, host_url):
    port, script = free_port(), ["set -eu"]
    guide = re.sub(r"http://127.0.0.1:900\d", host_url, guide).replace(":8000", f":{port}")
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
        if language == "sh":
            script.append(re.sub(r"^guanaco up\b.*", UP.format(port, free_port()), text, flags=re.MULTILINE))
        else:
            name = UNNAMED.get(language) or text.split()[1].replace("~/.guanaco", str(site.home))
            (site.folder / name).write_text(text)
    environment = site.environment({"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"})
    with (log := site.folder / "printed").open("w") as printed:
        arguments = ["bash", "-c", "\n".join(script)]
        done = subprocess.run(arguments, cwd=site.folder, env=environment, stdout=printed, stderr=printed, timeout=900)
    assert done.returncode == 0, log.read_text()
    return log.read_text()


@pytest.fixture
def two_repos(hub, tiny_model):
    for repo in ("my-org/old", "my-org/new"):
        hub.add(repo, tiny_model)


def test_every_guide_has_a_test():
    assert [
        guide.name for guide in GUIDES.iterdir() if f'follow("{guide.name}"' not in Path(__file__).read_text()
    ] == []


@pytest.mark.soak
def test_finding_the_best_checkpoint(follow, tiny_model):
    printed = follow("best-checkpoint.md", **{f"run/checkpoint-{step}": tiny_model for step in (500, 1000)})
    assert "local-checkpoint-1000_v1" in (follow.site.folder / "report.html").read_text()
    grid = [one for one in follow.site.json("list") if "best_of=" in one["model_name"]]
    assert [bool(one["capacity"] and one["judged"]) for one in grid] == [True, True], printed


@pytest.mark.soak
def test_gating_a_release(follow, model_folder):
    assert "On correctness it is not surely worse" in follow("release-gate.md", checkpoint=model_folder)
    record = json.loads((follow.site.folder / "record.json").read_text())
    assert (record["status"], record["correctness"]["cases"]) == ("torndown", 3)
    assert record["correctness"]["score"] > 0
    assert "Paris" in (follow.site.folder / "report.md").read_text()


@pytest.mark.soak
def test_shipping_and_rolling_back(follow, two_repos):
    assert re.search(r'"model": ?"my-org-old_v1"', follow("ship.md"))
    [alias] = follow.site.json("alias", "list")
    moves = [list(move["members"].values()) for move in alias["history"] if move["action"] in ("set", "rollback")]
    assert (moves, alias["follows"], alias["dry_run"]) == ([[1], [0.9, 0.1], [1], [0.9, 0.1], [1]], "votes", True)


def test_adding_an_evaluation(follow, tiny_model):
    assert "reply_length: mean_characters" in follow("evaluation.md", checkpoint=tiny_model)


@pytest.mark.soak
def test_running_an_arena(follow, two_repos):
    follow("arena.md")
    assert {one["developer_uid"] for one in follow.site.json("list")} == {"ada"}
    board = [(one["name"], one["num_wins"]) for one in follow.site.json("leaderboard")]
    assert board == [("my-org-new_v1", 1.5), ("my-org-old_v1", 0.5)]
