"""Votes are taken back, and with them the retirements that rested on them."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from guanaco_assets.arena.votes.vote import Vote, vote_text
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.lifecycle.competition.leaderboard import is_stale, refit
from guanaco_assets.lifecycle.competition.voiding import void_votes
from guanaco_assets.lifecycle.competition.vote_import import import_votes
from guanaco_assets.lifecycle.views.votes import vote_rows
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.samples import pairs_in

SPAMMER = Chosen(voter="spammer")
KILLED_HALF_WAY = """
import os, signal, sys
from guanaco_assets.lifecycle.competition import voiding
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.settings import Settings

def report(line):
    if "50 of 100" in line:
        os.kill(os.getpid(), signal.SIGKILL)

voiding.ROWS_A_TRANSACTION = 10
settings = Settings(home=sys.argv[1], database_url=sys.argv[2] or None)
voiding.void_votes(Installation(settings), Chosen(voter="spammer"), "ada", report=report)
"""


@pytest.fixture
def field(installation):
    made = Field(installation)
    made.configure(retire_keep_best=0, lease_seconds=5)
    return made


def cast(field, model, count, voter="spammer", **more):
    with field.registry.write() as registry:
        record_votes(registry, [Vote(model, RIVAL, 0, voter=voter, **more)] * count)
    refit(field.installation)


def void(field, chosen=SPAMMER, **options):
    return void_votes(field.installation, chosen, "ada", **options)


def board(field):
    with field.registry.read() as registry:
        return registry.battles.count(), sorted(pairs_in(registry)), registry.leaderboard.standings()


def test_one_voter_retires_a_model_only_if_the_cap_is_raised(field):
    model = field.deploy("a")
    field.play(model, wins=60, losses=40)
    cast(field, model, 160)
    assert field.apply_policy() == []
    field.configure(voter_cap=1000)
    with field.registry.read() as registry:
        assert is_stale(registry, field.installation.settings)
    refit(field.installation)
    assert field.apply_policy() == [model]


def test_voiding_gives_exactly_the_board_without_those_votes_and_an_undo_the_one_with_them(field):
    model = field.deploy("a")
    field.play(model, wins=6, losses=4, ties=1)
    cast(field, model, 3, voter="honest")
    without = board(field)
    cast(field, model, 40)
    with_them = board(field)
    assert [void(field).changed, void(field).changed, board(field)] == [40, 0, without]
    assert sum(row["void"] for row in vote_rows(field.installation, Chosen())) == 40
    assert [void(field, undo=True).changed, board(field)] == [40, with_them]


def test_votes_of_two_stints_and_all_of_a_models_are_voided_in_many_transactions(field, monkeypatch):
    monkeypatch.setattr("guanaco_assets.lifecycle.competition.voiding.ROWS_A_TRANSACTION", 2)
    model, others = field.deploy("a"), [field.deploy(name) for name in "bcd"]
    cast(field, model, 3, timestamp=1)
    field.move(model, Status.INACTIVE, Status.PENDING, Status.DEPLOYED)
    field.play(model, wins=2, losses=1)
    for name in (model, *others):
        cast(field, name, 3)
    assert void(field).changed == 15
    count, pairs, standings = board(field)
    assert (count, pairs, [one.name for one in standings]) == (3, [(RIVAL, model, 1, 2, 0)], [model, RIVAL])
    assert (standings[0].stint, standings[0].stint_wins, standings[0].stint_losses) == (2, 2, 1)


def test_an_undo_that_an_erasure_overtakes_changes_nothing(field):
    model = field.deploy("a")
    field.play(model, wins=2)
    without = board(field)
    cast(field, model, 3)
    void(field)

    def erase_one(line):
        with field.registry.write() as registry:
            registry.battles.erase("spammer", 1)

    with pytest.raises(TransientError, match="erased meanwhile"):
        void(field, undo=True, report=erase_one)
    assert [board(field), void(field, undo=True).changed, board(field)[0]] == [without, 2, 4]


def test_an_undo_leaves_the_votes_that_are_void_for_another_reason(field, tmp_path):
    model, file = field.deploy("a"), tmp_path / "votes.csv"
    file.write_text("left,right,winner,voter\n" + "".join(f"{model},{RIVAL},left,{who}\n" for who in ("spammer", "bo")))
    imported = Chosen(import_id=import_votes(field.installation, file, "ada").import_id)
    assert [void(field).changed, void(field, imported).changed] == [1, 1]
    undone = void(field, imported, undo=True)
    assert (undone.changed, undone.still_void, board(field)[0]) == (1, 1, 1)


def test_a_mended_file_takes_the_place_of_a_voided_import_with_the_same_ids(field, tmp_path, monkeypatch):
    model, file = field.deploy("a"), tmp_path / "votes.csv"
    file.write_text("left,right,winner,battle_id\n" + "".join(f"{model},{RIVAL},left,{n}\n" for n in range(3)))
    first = Chosen(import_id=import_votes(field.installation, file, "ada").import_id)
    void(field, first)
    file.write_text(file.read_text().replace(",left,", ",right,"))

    def interrupt(line):
        if "2 of 3" in line:
            raise KeyboardInterrupt

    monkeypatch.setattr("guanaco_assets.lifecycle.competition.vote_import.ROWS_A_TRANSACTION", 2)
    with pytest.raises(KeyboardInterrupt):
        import_votes(field.installation, file, "ada", report=interrupt)
    assert void(field, first, undo=True).changed == 3
    assert import_votes(field.installation, file, "ada").repeated_ids == 3
    void(field, first)
    assert import_votes(field.installation, file, "ada").added == 3
    assert void(field, first, undo=True).changed == 0
    assert (field.record(model)["num_battles"], field.record(model)["num_wins"]) == (3, 0)


@pytest.mark.parametrize(("grace", "status"), [(600, "deployed"), (0, "inactive")])
def test_a_retirement_that_no_longer_holds_is_named_and_taken_back_within_the_grace_period(field, grace, status):
    field.configure(voter_cap=1000, grace_seconds=grace)
    wronged, loser = field.deploy("a"), field.deploy("b")
    field.play(wronged, wins=60, losses=40)
    field.play(loser, wins=10, losses=90)
    for model in (wronged, loser):
        cast(field, model, 160)
    assert sorted(field.apply_policy()) == [wronged, loser]
    [named] = void(field).retirements
    assert (named["submission_id"], named["stays"]) == (wronged, status == "deployed")
    assert [field.record(model)["status"] for model in (wronged, loser)] == [status, "inactive"]
    assert (field.record(wronged)["retirement"] is None, field.apply_policy()) == (status == "deployed", [])


def test_a_reinstated_model_keeps_its_battles_and_can_be_retired_again(field):
    field.configure(voter_cap=1000)
    model = field.deploy("a")
    field.play(model, wins=30, losses=40)
    cast(field, model, 160)
    assert field.apply_policy() == [model]
    void(field)
    field.move(model, Status.PENDING, Status.DEPLOYED)  # A restart.
    field.play(model, losses=50)
    assert field.apply_policy() == [model]
    assert field.record(model)["retirement"]["evidence"].items() >= {"wins": 30, "losses": 90}.items()


def test_voiding_a_win_takes_no_retirement_back(field):
    model = field.deploy("a")
    field.play(model, wins=40, losses=72)
    assert field.apply_policy() == [model]
    field.play(model, wins=10)
    assert void(field, Chosen(id="row:1")).retirements == []


def test_a_model_whose_teardown_has_begun_is_not_reinstated(field):
    field.configure(voter_cap=1000)
    model = field.deploy("a")
    cast(field, model, 160)
    field.apply_policy()
    with field.registry.write() as registry:
        registry.submissions.update(registry.submissions.get(model), teardown_error="the delete was refused")
    assert [(one["status"], one["stays"]) for one in void(field).retirements] == [("inactive", False)]


def test_erasing_finds_the_user_of_feedback_in_its_field_or_in_the_conversations_id(field):
    model = field.deploy("a")
    with field.registry.write() as registry:
        for key, user in (("_bot_x_spammer_1", None), ("_bot_unknown_2", "spammer"), ("_bot_spammer_bo_3", None)):
            registry.feedback.put(model, key, {"thumbs_up": True, "public": True, "text": "Hi", "user_id": user})
    assert void(field, erase=True).erased_feedback == 2


def test_erasing_leaves_no_trace_of_the_voter_and_cannot_be_undone(field):
    model = field.deploy("a")
    cast(field, model, 3, conversation_id="secret chat", text=vote_text("secret words", "one", "two"))
    cast(field, model, 1, voter="honest", text=vote_text("kept words", "one", "two"))
    assert void(field, erase=True).changed == 3
    rows = list(vote_rows(field.installation, Chosen()))
    assert ([row["void"] for row in rows], "kept words" in json.dumps(rows)) == ([True] * 3 + [False], True)
    files = b"".join(file.read_bytes() for file in field.installation.settings.home.glob("*.*") if file.is_file())
    assert not any(word in json.dumps(rows) or word.encode() in files for word in ("secret", "spammer"))
    assert void(field, Chosen(id=rows[0]["id"]), undo=True).still_void == 1


@pytest.mark.slow
def test_a_kill_half_way_changes_nothing_and_the_same_command_finishes(field):
    model, settings = field.deploy("a"), field.installation.settings
    field.play(model, wins=6, losses=4)
    without = board(field)
    cast(field, model, 100)
    with_them = board(field)
    url = settings.database_url.get_secret_value() if settings.database_url else ""
    assert subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, settings.home, url]).returncode == -signal.SIGKILL
    refit(field.installation)
    assert board(field) == with_them
    assert not any(row["void"] for row in vote_rows(field.installation, Chosen()))
    assert [void(field).changed, board(field)] == [100, without]


@pytest.mark.parametrize(
    ("chosen", "options", "words"),
    [
        (Chosen(), {}, "exactly one"),
        (replace(SPAMMER, import_id=2), {}, "exactly one"),
        (SPAMMER, {}, "no votes by the voter spammer"),
        (SPAMMER, {"erase": True}, "no votes by the voter spammer"),
        (Chosen(id="row:99"), {}, "No vote has the id"),
        (Chosen(import_id=2), {"erase": True}, "Only a voter can be erased"),
    ],
)
def test_a_slip_voids_nothing(field, chosen, options, words):
    cast(field, field.deploy("a"), 1, voter="honest")
    with pytest.raises(RefusedError, match=words):
        void(field, chosen, **options)
    assert board(field)[0] == 1
