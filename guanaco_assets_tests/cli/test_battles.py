"""Listing, voiding and exporting votes."""

import json

import pytest

from guanaco_assets import GuanacoResource
from guanaco_assets.arena.ratings.diagnostics import EVEN
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.cli.test_arena import guanaco
from guanaco_assets_tests.lifecycle.arena_field import Field

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Hi, "you"\n; 你好'}]
TEXT = {"messages": CHAT, "reply_a": "=1+1", "reply_b": "  - a list,\n- of two"}
VOTES = [
    {"model_a": "a", "model_b": "=b", "winner": "model_b", "voter": "ada", "timestamp": "2026-03-01", **TEXT},
    {"model_a": "a", "model_b": "c", "winner": "tie", "user_id": 7, "conversation_id": "chat", **TEXT},
    {"model_a": "c", "model_b": "=b", "winner": "model_a", "battle_id": "007"},
    *[{"model_a": "a", "model_b": "c", "winner": "model_a", "voter": "spammer"}] * 9,
]


def listed(*options):
    return json.loads(guanaco("battles", "list", "--json", *options))


@pytest.fixture
def imported(tmp_path):
    (tmp_path / "votes.json").write_text(json.dumps(VOTES))
    return json.loads(guanaco("battles", "import", tmp_path / "votes.json", "--register-unknown", "--json"))


def test_votes_are_listed_by_model_voter_source_and_date(imported):
    options = [(), ("--model", "=B"), ("--voter", 7), ("--source", "api"), ("--before", "2026-03-02"), ("--limit", 3)]
    assert [len(listed(*some)) for some in options] == [12, 2, 1, 0, 1, 3]
    assert listed("--voter", "ada")[0].items() >= {**TEXT, "source": "import", "void": False}.items()
    assert "Voided 9 votes" in guanaco("battles", "void", "--voter", "spammer")
    assert "Voided 1 vote," in guanaco("battles", "void", "--id", "007")
    summary = listed("--summary")
    assert summary["voters"][0].items() >= {"voter": "spammer", "votes": 9, "void": 9}.items()
    assert [(one["import_id"], one["source"], one["void"]) for one in summary["imports"]] == [
        (imported["import_id"], "votes.json", 10)
    ]
    assert "votes.json" in guanaco("battles", "list", "--summary")
    assert guanaco("battles", "list").count(", void") == 10


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_export_imports_again_to_the_same_ratings_and_text(imported, tmp_path, monkeypatch, form):
    guanaco("battles", "void", "--id", listed()[0]["id"])
    kept = ("model_a", "model_b", "winner", "voter", "conversation_id", "battle_id", "timestamp", *TEXT)

    def stored():
        return guanaco("leaderboard", "--json"), [[row[key] for key in kept] for row in listed() if not row["void"]]

    before, file = stored(), tmp_path / "export"
    file.write_text(guanaco("battles", "export", "--format", form))
    assert (form == "csv") == ("'=1+1" in file.read_text())
    monkeypatch.setenv("GUANACO_HOME", str(tmp_path / "another"))
    guanaco("battles", "import", file, "--register-unknown")
    assert stored() == before


def test_dpo_has_the_decided_votes_with_text(imported):
    assert json.loads(guanaco("battles", "export", "--format", "dpo")) == {
        "prompt": CHAT,
        "chosen": [{"role": "assistant", "content": TEXT["reply_b"]}],
        "rejected": [{"role": "assistant", "content": "=1+1"}],
    }


def test_the_resource_gives_the_votes_that_count_as_a_table(home, imported):
    guanaco("battles", "void", "--voter", "spammer")
    table = GuanacoResource(home=str(home)).battles()
    assert (list(table["winner"]), table["timestamp"].dt.month[0]) == (["model_b", "tie", "model_a"], 3)
    assert "verdict" in GuanacoResource(home=str(home)).battles(judged=True)


@pytest.mark.parametrize(("step", "warned"), [(0, True), (110, False)])
def test_the_leaderboard_warns_of_retired_models_that_are_nearly_equal(site, step, warned):
    field = Field(site.installation)
    for number in range(8):
        model = field.deploy(f"m{number}")
        field.play(model, wins=500 + step * (number - 4), losses=500 - step * (number - 4), refresh=False)
        field.move(model, Status.INACTIVE)
    assert ("nearly equal" in site.command("leaderboard").stderr) == warned
    with field.registry.read() as registry:
        assert registry.ranking.retired(EVEN) == (8, 8 if warned else 1)


@pytest.mark.parametrize("heading", ["judge", "judge_hash"])
def test_the_judge_of_an_lmsys_file_is_its_voter(tmp_path, heading):
    rows = "alder,birch,model_a,user_1\n" * 30 + "".join(f"alder,birch,model_b,user_{n}\n" for n in range(2, 8))

    def rated(voter):
        (tmp_path / "votes.csv").write_text(f"model_a,model_b,winner,{voter}\n{rows}")
        return guanaco("rate", tmp_path / "votes.csv", "--json")

    assert rated(heading) == rated("voter") != rated("note")


def test_two_conversations_of_an_lmsys_file_make_a_pair_if_only_their_last_replies_differ(site):
    def side(*texts):
        parts = [[{"type": "text", "text": text, "image": None}] for text in texts]
        return [{"role": ("user", "assistant")[at % 2], "content": part} for at, part in enumerate(parts)]

    vote = {"model_a": "alder", "model_b": "birch", "winner": "model_b", "evaluation_session_id": "s1"}
    votes = [
        {**vote, "conversation_a": side("A tree?", "Tuesday."), "conversation_b": side("A tree?", "Larch.")},
        {**vote, "conversation_a": side("Hi", "Hey", "And?", "No"), "conversation_b": side("Hi", "Yo", "And?", "Yes")},
    ]
    (site.folder / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    assert "The text of 1 of the votes" in site.command("battles", "import", "votes.jsonl", "--register-unknown").stderr
    assert [one["conversation_id"] for one in site.json("battles", "list")] == ["s1", "s1"]
    assert json.loads(site.command("battles", "export", "--format", "dpo").stdout) == {
        "prompt": [{"role": "user", "content": "A tree?"}],
        "chosen": [{"role": "assistant", "content": "Larch."}],
        "rejected": [{"role": "assistant", "content": "Tuesday."}],
    }
