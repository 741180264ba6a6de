import pytest

from guanaco_assets.lifecycle.aliases.promotion import contests
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.evaluations.opponents import references
from guanaco_assets.lifecycle.setups import current_judge, judge_setup
from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.serving.local import LocalServing
from guanaco_assets_tests.defs.driving import run_job, tick
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.web.measured import add_results


@pytest.fixture
def field(site, monkeypatch):
    monkeypatch.setattr(LocalServing, "running", lambda *_: True)
    monkeypatch.setenv("GUANACO_BATTLE_JUDGE", "org/judge")
    made = Field(site.installation)
    made.configure(battle_judge="org/judge")
    return made


def members(site):
    return [one["submission_id"] for one in site.json("alias", "list")[0]["members"]]


def test_the_sensor_asks_for_a_run_only_while_a_promotion_is_due(site, instance, field):
    old, new, cursor = field.deploy("old"), field.deploy("new"), None

    def asks():
        nonlocal cursor
        result = tick(site, instance, "promotions_due", cursor=cursor)
        cursor = result.cursor
        return bool(result.run_requests)

    site.command("alias", "set", "production", old)
    site.command("alias", "follow", "production")
    field.play(new, wins=100, losses=50, against=old)
    field.play(new, losses=5, against=old, voter="a rival")
    field.play(new, losses=10, against=old)
    assert [asks(), asks()] == [False, False]
    field.play(new, wins=14, against=old)
    assert not asks()
    site.command("battles", "void", "--voter", "a rival")
    assert [asks(), asks()] == [True, True]
    assert run_job(instance, "promote_winners").success
    assert (members(site), asks()) == ([new], False)


def test_a_judge_promotes_but_not_for_wins_that_length_explains(site, instance, field):
    old, wordy, good = map(field.deploy, ("old", "wordy", "good"))
    settings = site.installation.settings
    site.command("alias", "set", "production", old)
    site.command("alias", "follow", "production", "--on", "judge")

    def judge(challenger, verdicts):
        """Each verdict is who won, and the lengths of the challenger's reply and the incumbent's."""
        with field.registry.write() as registry:
            registry.judged.use("judge", current_set(None)[0], judge_setup(settings))
            battles = []
            for number, (won, own, other) in enumerate(verdicts):
                (a, length_a), (b, length_b) = sorted([(challenger, own), (old, other)])
                winner = "a" if won == (a == challenger) else "b"
                battles.append(JudgedBattle(a, b, str(number), length_a, length_b, winner, winner))
            registry.judged.put(current_judge(registry, settings), battles)
            assert [one.id for one in references(registry, settings)] == [old]
        refit_judged(site.installation)
        assert run_job(instance, "promote_winners").success
        return members(site)

    assert judge(wordy, [(True, 400, 100)] * 150 + [(False, 100, 100)] * 30 + [(False, 50, 100)] * 20) == [old]
    assert judge(good, [(True, 100, 100)] * 80 + [(False, 100, 100)] * 20) == [good]
    assert site.json("alias", "list")[0]["history"][-1]["evidence"]["on"] == "judge"


def test_a_model_that_is_not_coherent_stays_out_of_the_arena_and_of_aliases(site, field):
    field.configure(require_coherent=True)
    strict = {"GUANACO_REQUIRE_COHERENT": "true"}
    old, broken, unmeasured = map(field.deploy, ("old", "broken", "unmeasured"))

    def measure(name, coherent):
        with field.registry.write() as registry:
            add_results(registry, registry.submissions.get(name), coherent=coherent)

    measure(broken, coherent=False)
    assert [field.record(one)["kept_out_of_arena"] for one in (broken, unmeasured)] == ["it is not coherent", None]
    assert "--force" in site.command("alias", "set", "production", broken, env=strict, status=1).stderr
    assert site.json("alias", "list") == []
    site.command("alias", "set", "canary", broken, "--force", env=strict)
    site.command("alias", "set", "canary", f"{broken}=1", f"{old}=9", env=strict)  # Its share may still go down.
    site.command("alias", "remove", "canary")

    site.command("alias", "set", "production", old, env=strict)
    site.command("alias", "follow", "production")
    for challenger in (broken, unmeasured):
        field.play(challenger, wins=300, losses=10, against=old)

    def challengers():
        with field.registry.read() as registry:
            [contest] = contests(registry, field.installation.settings)
        return [one.challenger for one in contest.challenges]

    assert challengers() == []
    measure(unmeasured, coherent=True)
    assert challengers() == [unmeasured]
    field.configure(require_coherent=False)
    assert challengers() == [broken, unmeasured]
