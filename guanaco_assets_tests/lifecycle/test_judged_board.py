"""What the stored judged board shows of two models, and whom it promotes and retires."""

import pytest

from guanaco_assets.lifecycle.aliases.promotion import contests, promotion_in
from guanaco_assets.lifecycle.competition.judged_board import (
    judged_gaps,
    judged_rows,
    refit_judged,
)
from guanaco_assets.lifecycle.competition.retirement import retirements_due
from guanaco_assets.lifecycle.setups import current_judge, judge_setup
from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.serving.local import LocalServing
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.arena_field import Field


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalServing, "running", lambda *_: True)
    with Site(tmp_path, battle_judge="org/judge", retire_on="judge", retire_keep_best=0) as made:
        yield made


def deployed(site, count):
    return [Field(site.installation).deploy(f"model{number}") for number in range(count)]


def beats(site, winner, loser, lengths=(100, 100)):
    """In 90 of 100 battles."""
    (a, length_a), (b, length_b) = sorted(zip((winner, loser), lengths, strict=True))
    verdicts = ("aaaaaaaaab" if a == winner else "bbbbbbbbba") * 10
    with site.installation.registry.write() as registry:
        judge = registry.judged.use("judge", current_set(None)[0], judge_setup(site.installation.settings))
        registry.judged.put(
            judge, [JudgedBattle(a, b, str(n), length_a, length_b, won, won) for n, won in enumerate(verdicts)]
        )
    refit_judged(site.installation)


def findings(site, names):
    with site.installation.registry.read() as registry:
        return {pair: gap.finding for pair, gap in judged_gaps(registry, site.installation.settings, names).items()}


def promoted_and_retired(site, incumbent):
    """Who would be retired, and then who would take an alias from the incumbent, which spares it."""
    settings = site.installation.settings
    with site.installation.registry.read() as registry:
        retired = [one.submission.id for one in retirements_due(registry, settings)]
    site.command("alias", "set", "production", incumbent)
    site.command("alias", "follow", "production", "--on", "judge")
    with site.installation.registry.read() as registry:
        [contest] = contests(registry, settings)
        won = promotion_in(registry, settings, contest)
    return won and won.challenger, retired


@pytest.mark.parametrize(
    ("lengths", "finding"), [((400, 100), "length"), ((100, 400), "length"), ((101, 100), "better")]
)
def test_the_verdict_promotion_and_retirement_agree(site, lengths, finding):
    old, new = deployed(site, 2)
    beats(site, new, old, lengths)
    assert findings(site, [old, new])[new, old] == finding
    assert promoted_and_retired(site, old) == ((new, [old]) if finding == "better" else (None, []))


def test_models_that_never_met_are_compared_only_through_others(site):
    top, middle, bottom, apart, other = deployed(site, 5)
    for pair in ((top, middle), (middle, bottom), (apart, other)):
        beats(site, *pair)
    assert findings(site, [top, bottom, apart, "unknown"]) == {(top, bottom): "better", (bottom, top): "worse"}


def test_a_board_of_an_earlier_version_opens_and_decides_nothing(site):
    old, new = deployed(site, 2)
    beats(site, new, old, (400, 100))
    with site.installation.registry.write() as registry:
        registry.judged.note_change()
        judge = current_judge(registry, site.installation.settings)
        rows = [
            {key: value for key, value in one.items() if key not in ("group", "leads", "overall")}
            | {"opponents_rating": 2000 - one["rating"], "stint_tally": [100, one["wins"], 100 - one["wins"]]}
            for one in registry.judged.board(judge)
        ]
        registry.judged.store_board(judge, rows)
        assert [one.name for one in judged_rows(registry, site.installation.settings)] == [new, old]
    assert (findings(site, [old, new]), promoted_and_retired(site, old)) == ({}, (None, []))
