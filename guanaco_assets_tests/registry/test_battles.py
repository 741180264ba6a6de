import random
from collections import Counter
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command, config

from guanaco_assets.errors import LeaseLostError
from guanaco_assets.registry import queries
from guanaco_assets.registry.battles import Battle, Tally
from guanaco_assets.registry.leaderboard import Fit
from guanaco_assets.registry.registry import Registry
from guanaco_assets_tests.samples import add_submission, pairs_in


def test_totals_are_those_of_the_battles_before_and_after_a_merge(registry, monkeypatch):
    monkeypatch.setattr(queries, "_KEYS_A_STATEMENT", 2)
    rng = random.Random(0)
    battles = [Battle(*rng.sample("aBcdé", 2), rng.choice([0, 0.5, 1])) for _ in range(300)]
    scores = Counter([*(one[:3] for one in battles), *((b, a, 1 - score) for a, b, score, *_ in battles)])
    pairs = {(a, b, scores[a, b, 1], scores[a, b, 0], scores[a, b, 0.5]) for a, b, _ in scores if a < b}
    tallies = {a: Tally(*(sum(scores[a, b, score] for b in "aBcdé") for score in (1, 0, 0.5))) for a in "aBcdé"}
    with registry.write() as writing:
        import_id = writing.imports.begin("votes.csv", "ada", 200, "digest")
        writing.battles.add(battles[:100])
        writing.battles.add(battles[100:200], import_id)
        writing.battles.add(battles[200:], import_id)
        assert writing.battles.count() == 100
        assert sum(sum(pair[2:]) for pair in pairs_in(writing)) == 100
        assert writing.imports.count(import_id) == 200
        [counted] = writing.imports.untidy()
        more = True
        while more:
            more = writing.battles.tidy(counted, limit=3)
            assert (set(pairs_in(writing)), writing.battles.tallies("aBcdé")) == (pairs, tallies)
        writing.imports.mark_tidy(import_id)
        assert (set(pairs_in(writing)), writing.battles.tallies("aBcdé")) == (pairs, tallies)
        assert writing.battles.count() == 300


def test_only_an_id_makes_two_battles_one(registry):
    batch = [Battle("a", "b", 1, "x"), Battle("a", "b", 0, "x"), Battle("a", "b", 0.5), Battle("a", "b", 0.5)]
    with registry.write() as writing:
        assert (writing.battles.add(batch), writing.battles.add(batch)) == (3, 2)
        assert pairs_in(writing) == [("a", "b", 1, 0, 4)]


@pytest.mark.parametrize("ending", ["count", "abandon"])
def test_a_vote_posted_while_an_import_holds_its_id_counts_once(registry, ending):
    with registry.write() as writing:
        import_id = writing.imports.begin("votes.csv", "ada", 1, "digest")
        writing.battles.add([Battle("a", "c", 1, "x")], import_id)
        assert writing.battles.add([Battle("a", "b", 1, "x")]) == 1
        getattr(writing.imports, ending)(import_id)
        assert (writing.battles.count(), pairs_in(writing)) == (1, [("a", "b", 1, 0, 0)])
        assert writing.battles.tallies("a") == {"a": Tally(wins=1)}


def test_an_import_that_was_given_up_cannot_count(registry):
    with registry.write() as writing:
        import_id = writing.imports.begin("votes.csv", "ada", 1, "digest")
        writing.imports.abandon(import_id)
        with pytest.raises(LeaseLostError, match="Run it again"):
            writing.imports.count(import_id)


def test_a_slow_fit_does_not_replace_a_newer_one(registry):
    with registry.write() as writing:
        writing.leaderboard.store(Fit(battles=9), [])
        writing.leaderboard.store(Fit(battles=8), [])
        assert writing.leaderboard.fit().battles == 9


def test_a_submission_does_not_take_an_outside_models_name(registry):
    with registry.write() as writing:
        writing.competitors.register(["Org-Model_v1"], "ada")
    assert add_submission(registry, "org/model").id == "org-model_v2"


def test_a_registry_from_before_the_arena_is_upgraded(registry_url, home):
    home.mkdir(exist_ok=True)
    engine = sa.create_engine(registry_url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        options = config.Config(attributes={"connection": connection})
        options.set_main_option("script_location", "guanaco_assets.registry:migrations")
        command.upgrade(options, "0001")
    with closing(Registry(registry_url)) as registry, registry.write() as writing:
        writing.battles.add([Battle("a", "b", 1)])
        assert writing.battles.count() == 1
