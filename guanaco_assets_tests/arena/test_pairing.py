import random
from collections import Counter
from itertools import combinations, permutations

import pytest

from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.arena.values import Rating
from guanaco_assets.errors import RefusedError

DRAWS = 4000


def rated(name, *, margin=20, battles=1000, connected=True):
    return Rating(name, 1000, 1000 - margin, 1000 + margin, battles, battles / 2, connected)


def draw(live, *ratings):
    rng, by_name = random.Random(0), {rating.name: rating for rating in ratings}
    return Counter(choose_pair(list(live), by_name, rng) for _ in range(DRAWS))


def share(pairs, name):
    return sum(count for pair, count in pairs.items() if name in pair) / DRAWS


def test_a_newcomer_is_in_most_battles():
    assert share(draw("abcdn", *map(rated, "abcd")), "n") > 0.9


@pytest.mark.parametrize("doubtful", [rated("d", margin=80), rated("d", battles=50)])
def test_an_uncertain_rating_is_favoured(doubtful):
    pairs = draw("abcd", *map(rated, "abc"), doubtful)
    assert share(pairs, "d") > 1.5 * share(pairs, "a")


def test_sides_are_even_also_for_the_model_that_is_drawn_first():
    pairs = draw("abn", *map(rated, "ab"))
    for a, b in combinations("abn", 2):
        assert abs(pairs[a, b] - pairs[b, a]) < 4 * (pairs[a, b] + pairs[b, a]) ** 0.5


def test_unlinked_models_meet_linked_ones_and_not_each_other():
    pairs = draw("abnxy", *map(rated, "ab"), rated("x", connected=False), rated("y", connected=False))
    assert all({"a", "b"} & set(pair) for pair in pairs)


@pytest.mark.parametrize("ratings", [[], [rated("a", margin=0), rated("b"), rated("c"), rated("retired")]])
def test_every_two_live_models_can_meet_and_no_others(ratings):
    assert set(draw("abc", *ratings)) == set(permutations("abc", 2))


def test_a_seed_gives_the_same_pairs_however_the_models_are_listed():
    assert draw("abc") == draw("cab")


@pytest.mark.parametrize("live", ["", "a", "aa"])
def test_a_battle_needs_two_models(live):
    with pytest.raises(RefusedError, match="two live models"):
        draw(live)
