import random

from guanaco_assets.lifecycle.competition.gate import in_arena, next_pair
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.lifecycle.arena_field import Field


def test_a_model_stays_out_of_the_arena_until_it_has_passed(installation):
    field = Field(installation)
    just, good, bad, unscored = field.deploy("a", 0.9), field.deploy("b", 1), field.deploy("c", 0.8), field.deploy("d")
    field.deploy("measured-only", 1, evaluate_only=True)
    field.move(field.deploy("retired", 1), Status.INACTIVE)
    field.play(good, wins=3)
    with field.registry.read() as registry:
        assert set(in_arena(registry, installation.settings)) == {just, good, bad, unscored}
        field.configure(min_family_friendly=0.9)
        rng = random.Random(0)
        assert {next_pair(registry, installation.settings, rng) for _ in range(20)} == {(just, good), (good, just)}
    assert field.record(bad)["kept_out_of_arena"].endswith("score of 0.9, and has 0.800 (profanity only)")
