"""Aliases through their commands, on models with no process behind them."""

import random

import pytest

from guanaco_assets.errors import SkippedError
from guanaco_assets.lifecycle.aliases.moves import settle_moves
from guanaco_assets.lifecycle.aliases.promotion import promote
from guanaco_assets.lifecycle.competition.gate import next_pair
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.reconcile.due import teardowns_due
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import add_results


class Production(Field):
    def __init__(self, site):
        super().__init__(site.installation)
        self.site = site
        self.a, self.b, self.c = (self.deploy(name, score=0.9) for name in "abc")

    def do(self, command, *words):
        return self.site.json("alias", command, "production", *words)

    def refusal(self, *words, status=1):
        return self.site.command(*words, status=status).stderr

    def view(self):
        return self.do("list")[0]

    def members(self):
        return {one["submission_id"]: one["share"] for one in self.view()["members"]}

    def come_up(self, name):
        self.move(name, Status.DEPLOYED)
        with self.registry.write() as registry:
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, registry.submissions.get(name))
        return settle_moves(self.installation)

    def promote(self):
        holder = Holder(self.installation, "test")
        try:
            return promote(holder)
        finally:
            holder.close()

    def alerts(self):
        with self.registry.read() as registry:
            return list(registry.alerts.unsent(10).values())


@pytest.fixture
def field(tmp_path, database, monkeypatch):
    monkeypatch.setattr(LocalServing, "running", lambda *_: True)
    monkeypatch.setattr(LocalServing, "remove", lambda *_: True)
    with Site(tmp_path, **database) as site:
        yield Production(site)


def test_rollbacks_walk_back_through_the_moves_and_the_history_says_who_and_why(field):
    a, b = field.a, field.b
    field.do("set", a)
    for _ in range(2):
        field.do("set", f"{a.upper()}=90%", f"{b}=10", f"{field.c}=0", "--reason", "A trial\x1b[2J")
    assert field.members() == {a: 0.9, b: 0.1}
    field.do("set", b)
    assert (field.record(b)["aliases"], field.record(a)["aliases"]) == (["production"], [])
    field.do("remove")
    assert field.site.json("alias", "list") == []
    shares = []
    for _ in range(3):
        field.do("rollback")
        shares.append(field.members())
    assert shares == [{b: 1}, {a: 0.9, b: 0.1}, {a: 1}]
    assert "nothing to roll back to" in field.refusal("alias", "rollback", "production")
    history = field.view()["history"]
    assert [one["action"] for one in history] == ["set"] * 3 + ["remove"] + ["rollback"] * 3
    printed = field.site.command("alias", "list", "production").stdout
    assert ("A trial" in printed, history[0]["actor"] in printed, "\x1b" in printed) == (True, True, False)


def test_what_cannot_be_an_alias_or_a_member_is_refused_and_leaves_nothing(field):
    a = field.a
    for words, said in [
        (["Prod uction", a], "cannot name an alias"),
        ([a, "production"], "There is no submission production"),
        (["mine_v2", a], "cannot name an alias"),
        (["production", a[:-1]], "Did you mean"),
        (["production", "An outside model"], "nothing serves it"),
        (["production", f"{a}=0"], "at least one above 0"),
        (["production", f"{a}=-1", f"{field.b}=2"], "0 or more"),
        (["production", f"{a}=nan"], "finite"),
        (["production", f"{a}=1", f"{a.upper()}=1"], "named twice"),
    ]:
        assert said in field.refusal("alias", "set", *words)
    for words in ([a, field.b], [f"{a}=most"]):
        assert "A=90 B=10" in field.refusal("alias", "set", "production", *words, status=2)
    for words in (["alias", "rollback", "production"], ["keys", "create", "app", "--alias", "production"]):
        assert "There is no alias production" in field.refusal(*words)
    field.do("set", a)
    assert "is an alias" in field.refusal("alias", "set", "staging", "production")
    assert "is an alias" in field.refusal("register", "Production", "--url", "http://127.0.0.1:1", "--model", "m")
    assert "No battle judge" in field.refusal("alias", "follow", "production", "--on", "judge")
    assert f"{a} is in the alias production" in field.refusal("delete", a)


def test_a_move_redeploys_its_model_and_waits_for_it_or_is_cancelled_with_an_alert(field):
    gone = add_submission(field.registry, status=Status.TORNDOWN, evaluate_only=True).id
    field.do("set", field.a)
    said = field.site.command("alias", "set", "production", gone)
    assert (f"It will move to {gone}" in said.stdout, "No daemon" in said.stderr) == (True, True)
    assert (settle_moves(field.installation), field.members()) == ([], {field.a: 1})
    field.move(gone, Status.FAILED)
    settle_moves(field.installation)
    assert field.alerts() == [f"The alias production was not moved. {gone} is failed: a sample"]
    assert (field.members(), field.view()["moving_to"]) == ({field.a: 1}, None)

    field.do("set", gone)
    assert field.do("rollback")["moving_to"] is None
    field.do("set", gone)
    assert field.come_up(gone) == [f"The alias production has moved to {gone}."]
    assert field.members() == {gone: 1}
    with field.registry.read() as registry:
        assert teardowns_due(registry, [], "local") == []


def test_a_rollback_rescues_an_inactive_model_at_once_and_one_that_waits_is_not_undone_by_repeating_it(field):
    field.do("set", field.a)
    field.do("set", field.b)
    field.do("set", field.c)
    field.site.command("deactivate", field.b)
    assert (field.do("rollback")["moving_to"], field.members()) == (None, {field.b: 1})
    field.site.command("teardown", field.a)
    assert [field.do("rollback")["moving_to"][0]["submission_id"] for _ in range(2)] == [field.a] * 2


def test_a_scheduled_teardown_spares_an_evaluate_only_model_that_has_since_joined(field, new_attempt):
    trial = field.deploy("trial", evaluate_only=True)
    field.do("set", f"{field.a}=1", f"{trial}=1")
    with pytest.raises(SkippedError, match="joined an alias"):
        teardown.tear_down(new_attempt(field.installation), trial, "evaluation complete", generation=1)
    assert field.record(trial)["status"] == "deployed"


def test_members_are_never_retired_and_the_last_needs_force(field):
    field.configure(retire_keep_best=0, require="family_friendly_score>=0.95")
    field.do("set", f"{field.a}=1", f"{field.b}=1")
    field.play(field.a, losses=200)
    assert field.apply_policy() == [field.c]
    field.site.command("deactivate", field.a)
    for command in ("deactivate", "teardown"):
        assert "the last model that answers for the alias production" in field.refusal(command, field.b)
    assert (field.record(field.b)["status"], field.alerts()) == ("deployed", [])
    assert field.site.json("teardown", field.b, "--force")["status"] == "torndown"
    assert "takes no chats" in field.view()["warnings"][0]


def test_votes_promote_once_with_evidence_and_an_alert_and_a_rollback_stops_the_following(field):
    field.do("set", field.a)
    field.play(field.b, wins=80, losses=20, against=field.a)
    field.play(field.c, wins=500)
    assert field.promote() == []
    field.do("follow", "--dry-run")
    assert [len(field.promote()) for _ in range(2)] == [1, 0]
    assert (field.members(), field.alerts()[0].startswith("Dry run")) == ({field.a: 1}, True)
    assert "80" in field.site.command("alias", "list").stdout

    field.do("follow")
    assert [len(field.promote()) for _ in range(2)] == [1, 0]
    promotion = field.view()["history"][-1]
    assert (field.members(), promotion["actor"]) == ({field.b: 1}, "promotions_due")
    expected = {"incumbent": field.a, "wins": 80, "losses": 20, "challengers_tried": 1}
    assert promotion["evidence"].items() >= expected.items()
    assert f"{field.b} is promoted to production" in field.alerts()[1]

    assert field.do("rollback")["follows"] is None
    assert (field.promote(), field.members()) == ([], {field.a: 1})
    field.do("follow")
    assert field.promote() == []  # The votes that promoted b are still there.
    field.play(field.c, wins=100, against=field.a)
    assert (len(field.promote()), field.members()) == (1, {field.c: 1})


def test_a_winner_is_promoted_only_once_guanaco_run_has_done_with_it(field):
    field.do("set", field.a)
    field.do("follow")
    field.play(field.b, wins=100, against=field.a)
    with field.registry.write() as registry:
        run = registry.leases.add(Kind.STEP, Purpose.FOREGROUND, registry.submissions.get(field.b))
    assert field.promote() == []
    with field.registry.write() as registry:
        registry.leases.end([run], "done")
        registry.leases.release(run)
    assert (len(field.promote()), field.members()) == (1, {field.b: 1})


def test_pointing_an_alias_at_a_model_that_is_not_coherent_gives_a_warning(field):
    with field.registry.write() as registry:
        add_results(registry, registry.submissions.get(field.b), coherent=False)
    assert field.do("set", field.a)["warnings"] == []
    assert f"{field.b} is not coherent" in field.site.command("alias", "set", "production", field.b).stderr


def test_a_rollback_to_a_deleted_model_says_how_to_go_on(field):
    field.do("set", field.a)
    field.do("set", field.b)
    field.site.command("delete", field.a)
    assert "`guanaco alias set` moves it" in field.refusal("alias", "rollback", "production")
    assert field.members() == {field.b: 1}


def test_a_model_that_the_alias_has_left_is_not_promoted_back_and_a_split_is_left_alone(field):
    field.do("set", field.b)
    field.do("follow")
    field.play(field.b, wins=100, against=field.a)
    field.do("set", field.a)
    assert field.promote() == []
    field.play(field.c, wins=100, against=field.a)
    assert "while the alias is split" in field.do("set", f"{field.a}=1", f"{field.b}=1")["warnings"][0]
    assert field.promote() == []
    field.do("set", field.a)
    assert (len(field.promote()), field.members()) == (1, {field.c: 1})


def test_no_promotion_for_one_voter_a_missed_requirement_or_the_luckiest_of_many(field):
    field.do("set", field.a)
    field.do("follow")
    field.play(field.b, wins=500, against=field.a, voter="its author")
    assert (field.promote(), field.view()["challengers"][0]["wins"]) == ([], 5)

    rude = field.deploy("rude", score=0.2)
    field.configure(require="family_friendly_score>=0.8")
    field.play(rude, wins=100, against=field.a)
    assert field.promote() == []

    for _ in range(25):
        field.play(add_submission(field.registry, status=Status.TORNDOWN).id, ties=1, against=field.a, refresh=False)
    field.play(field.c, wins=70, losses=30, against=field.a)
    assert field.promote() == []
    field.play(field.c, wins=5, against=field.a)
    assert len(field.promote()) == 1


def test_the_arena_shows_the_incumbent_more_often_once_the_alias_follows(field):
    def share():
        with field.registry.read() as registry:
            rng = random.Random(0)
            return sum(field.a in next_pair(registry, field.installation.settings, rng) for _ in range(60)) / 60

    field.do("set", field.a)
    before = share()
    field.do("follow")
    assert before < 0.8 < share()
