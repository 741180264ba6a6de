"""An alias's members stay out of the arena, come back first, and are replaced when they fail for good."""

import pytest

from guanaco_assets.errors import NoRoomError, SkippedError
from guanaco_assets.lifecycle.aliases.fallback import fall_back
from guanaco_assets.lifecycle.aliases.moves import settle_moves
from guanaco_assets.lifecycle.competition.gate import in_arena
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.lifecycle.leases.failures import fail_submission, work_on
from guanaco_assets.lifecycle.reconcile.due import deployments_due, teardowns_due
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.test_aliases import Production
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import add_submission


class Mishaps(Production):
    def voters_meet(self):
        with self.registry.read() as registry:
            return set(in_arena(registry, self.installation.settings))

    def crash(self, name, *, for_good=True):
        with self.registry.write() as registry:
            registry.submissions.change_status(registry.submissions.get(name), Status.PENDING, "reaper", "it died")
            registry.leases.end(leases := work_on(registry, name), "it died")
            for lease in leases:
                registry.leases.release(lease)
            if for_good:
                fail_submission(registry, registry.submissions.get(name), "reaper", "it died again")

    def due(self, launched=()):
        with self.registry.read() as registry:
            return [one.id for one in deployments_due(registry, self.installation.settings, launched)]

    def status(self, name):
        return self.record(name)["status"]


@pytest.fixture
def field(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalServing, "running", lambda *_: True)
    monkeypatch.setattr(LocalServing, "remove", lambda *_: True)
    with Site(tmp_path) as site:
        yield Mishaps(site)


def test_a_member_is_in_the_arena_only_with_the_flag_or_while_the_alias_follows_votes(field):
    a, others = field.a, {field.b, field.c}
    for words, is_in in [
        (["set", "production", a], False),
        (["follow", "production"], True),
        (["follow", "production", "--stop"], False),
        (["set", "production", a, "--arena"], True),
        (["set", "staging", a], False),
        (["remove", "staging"], True),
        (["rollback", "production"], False),
    ]:
        said = field.site.command("alias", *words).stdout
        assert field.voters_meet() == others | ({a} if is_in else set()), words
        if words[0] != "remove":
            assert ("anyone can prompt them" if is_in else "kept out of the arena") in said, words


def test_an_evaluate_only_model_meets_no_voter_before_during_or_after_its_time_in_an_alias(field):
    trial, late = field.deploy("trial", evaluate_only=True), add_submission(field.registry).id
    field.do("set", field.a, "--arena")
    field.do("set", f"{trial}=1", f"{late}=1")
    assert (field.members(), field.voters_meet()) == ({field.a: 1}, {field.a, field.b, field.c})
    field.come_up(late)
    assert field.voters_meet() == {field.a, field.b, field.c}
    field.do("set", field.a, "--arena")
    field.site.command("deactivate", trial)
    field.site.command("redeploy", trial)
    assert (field.status(trial), field.voters_meet()) == ("deployed", {field.a, field.b, field.c, late})


def test_an_evaluate_only_model_that_is_redeployed_meets_no_voter(field):
    trial = field.deploy("trial", evaluate_only=True)
    field.site.command("deactivate", trial)
    field.site.command("redeploy", trial)
    assert (field.status(trial), field.voters_meet()) == ("deployed", {field.a, field.b, field.c})


def test_the_member_of_another_alias_can_still_be_promoted(field):
    field.do("set", field.a)
    field.do("follow")
    field.site.command("alias", "set", "staging", field.b)
    field.play(field.b, wins=100, against=field.a)
    assert (len(field.promote()), field.members()) == (1, {field.b: 1})


def test_a_promoted_model_that_fails_is_replaced_by_the_last_that_worked_and_is_not_promoted_again(field):
    field.do("set", field.a)
    field.do("set", field.b)
    field.do("follow")
    field.play(field.c, wins=100, against=field.b)
    field.promote()
    field.crash(field.c, for_good=False)
    assert fall_back(field.installation) == []
    field.come_up(field.c)
    field.crash(field.c)
    assert [len(fall_back(field.installation)) for _ in range(2)] == [1, 0]
    assert (field.members(), field.view()["follows"]) == ({field.b: 1}, None)
    assert f"falls back to {field.b}. {field.c} is failed: it died again." in field.alerts()[-1]
    assert "fall back" in field.site.command("alias", "list", "production").stdout

    field.site.command("redeploy", field.c)
    field.come_up(field.c)
    field.do("follow")
    assert field.promote() == []
    field.crash(field.b)
    field.crash(field.c)
    fall_back(field.installation)
    assert field.members() == {field.a: 1}
    field.crash(field.a)
    assert [fall_back(field.installation) for _ in range(2)] == [[], []]
    assert sum("none to fall back to" in alert for alert in field.alerts()) == 1


def test_a_model_that_was_rolled_back_is_the_last_to_stand_in_and_none_from_before_a_removal_does(field):
    def formers():
        with field.registry.read() as registry:
            return registry.aliases.former_members("production")

    for name in (field.a, field.b, field.c):
        field.do("set", name)
    field.do("rollback")
    assert formers() == [field.a, field.c]
    field.do("remove")
    field.do("rollback")
    assert formers() == [field.a, field.c]
    field.do("remove")
    field.do("set", field.c)
    assert formers() == []


def test_a_retired_former_member_is_deployed_again_after_a_crash_unless_the_operator_calls_it_off(field):
    field.do("set", field.a)
    field.do("set", field.b)
    field.site.command("teardown", field.a)
    field.site.command("deactivate", field.b, "--force")
    assert (fall_back(field.installation), field.status(field.a)) == ([], "torndown")
    field.site.command("redeploy", field.b)
    field.crash(field.b)
    assert "once" in fall_back(field.installation)[0]
    assert (field.due(), field.view()["moving_to"][0]["submission_id"]) == ([field.a], field.a)
    field.do("rollback")
    assert (fall_back(field.installation), field.status(field.a)) == ([], "inactive")


@pytest.mark.parametrize("cancel", ["rollback", "set", "remove", "failure"])
def test_a_cancelled_move_deploys_nothing_and_keeps_nothing(field, cancel):
    gone, other = (add_submission(field.registry, status=Status.TORNDOWN).id for _ in range(2))
    trial = field.deploy("trial", score=0.9, evaluate_only=True)
    field.do("set", field.a)
    field.do("set", f"{gone}=1", f"{trial}=1")
    field.do("set", f"{gone}=1", f"{trial}=1", f"{other}=1")
    assert {field.status(gone), field.status(other)} == {"pending"}
    if cancel == "failure":
        field.move(other, Status.FAILED)
        settle_moves(field.installation)
    else:
        field.do(cancel, *[field.b] * (cancel == "set"))
    with field.registry.read() as registry:
        leaving = {one.id for one in teardowns_due(registry, [], "local")}
    assert (field.status(gone), {gone, trial} <= leaving) == ("inactive", True)


def test_a_lone_member_cannot_be_given_a_part_of_the_chats(field):
    assert "and not 10% of them" in field.refusal("alias", "set", "production", f"{field.a}=10%")
    assert field.do("set", f"{field.a}=100%")["members"][0]["share"] == 1


def test_a_host_that_does_not_answer_joins_only_by_force(field):
    with chat_host(theirs=lambda _: "Hello") as host:
        field.site.command("register", "vendor", "--url", host.url, "--model", "theirs")
        field.do("set", "vendor")
        field.do("set", field.a)
        host.key = "another"
        for words in (["set", "production", "vendor"], ["rollback", "production"]):
            assert "vendor does not answer, so production was not moved" in field.refusal("alias", *words)
        assert field.members() == {field.a: 1}
        assert field.do("set", "vendor", "--force")["members"][0]["submission_id"] == "vendor"


def test_a_member_is_deployed_before_any_newcomer_and_behind_no_other_run(field):
    field.configure(max_live=3)
    newcomer = add_submission(field.registry).id
    field.do("set", field.a)
    field.crash(field.a, for_good=False)
    assert field.due() == field.due(launched=[f"other-{n}" for n in range(9)]) == [field.a]
    assert field.due(launched=[field.a]) == []
    field.configure(max_live=4)
    assert field.due() == [field.a, newcomer]


def test_a_members_stress_check_does_not_wait_for_another_models_evaluation(field, new_attempt):
    field.do("set", field.a)
    field.crash(field.a, for_good=False)
    attempt = new_attempt(field.installation)
    with field.registry.write() as registry:
        task = registry.leases.add(Kind.TASK, Purpose.PROFILE, registry.submissions.get(field.b), exclusive=True)
        registry.leases.update(task, granted_at=registry.now)
    step = attempt.claim(attempt.submission(field.a), Purpose.DEPLOY)
    step.show = lambda note: pytest.fail(note)
    with temporary_place(step, Purpose.STRESS, own_hardware=False):
        assert [bool(one.granted_at) for one in of_kind(field.site.leases(), Kind.TASK)] == [True, True]


def test_a_members_place_is_kept_for_it_and_it_takes_a_measurements_memory(site, pending, new_attempt, monkeypatch):
    field, attempt = Mishaps(site), new_attempt(site.installation)
    store_weights(attempt, pending)
    field.configure(max_live=3)
    field.do("set", field.a, "--force")
    with field.registry.write() as registry:
        registry.aliases.carry_out(registry.aliases.waiting()[0])
    field.crash(field.a, for_good=False)
    with pytest.raises(SkippedError, match="an alias's member"):
        deploy_endpoint(attempt, pending)

    field.configure(max_live=4)
    with field.registry.write() as registry:
        hardware, other = site.installation.wanted_hardware(), registry.submissions.get(field.b)
        task = registry.leases.add(Kind.TASK, Purpose.PROFILE, other, hardware=hardware)
        registry.leases.update(task, granted_at=registry.now)
    monkeypatch.setattr(LocalServing, "free_memory", lambda _: 0 if of_kind(site.leases(), Kind.TASK) else None)
    with pytest.raises(NoRoomError):
        deploy_endpoint(attempt, pending)
    field.do("set", pending)
    with field.registry.write() as registry:
        registry.aliases.carry_out(registry.aliases.waiting()[0])
    assert deploy_endpoint(attempt, pending).url
    assert "an alias's member needs the memory" in site.log(field.b)
