import itertools
import random

import pytest

from guanaco_assets.arena.votes.repeats import prints_of, repeats


def votes(count, seed, models=4, first_model=0, odds=(1, 1, 1)):
    rng, names = random.Random(seed), [f"m{first_model + number}" for number in range(models)]
    return [(*rng.sample(names, 2), rng.choices([1.0, 0.0, 0.5], odds)[0], 0, None, None, False) for _ in range(count)]


def timed(rows, start):
    return [(*row[:3], start + 7 * number, *row[4:]) for number, row in enumerate(rows)]


def share(new, *imports):
    earlier = [(number, *row) for number, rows in enumerate(imports, 1) for row in rows]
    return repeats(prints_of([(99, *row) for row in new], 1e9), prints_of(earlier, 1e9)).total() / len(new)


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


EDITS = {
    "rows taken out": lambda rows, _: [row for number, row in enumerate(rows) if number % 4],
    "the first row taken out": lambda rows, _: rows[1:],
    "new rows on top": lambda rows, other: other[:200] + rows,
    "a row put in": lambda rows, other: rows[:5] + other[:1] + rows[5:],
    "some rows changed": lambda rows, other: [row if at % 100 else other[at] for at, row in enumerate(rows)],
    "a later window": lambda rows, other: rows[300:] + other[:300],
    "an excerpt": lambda rows, _: rows[500:600],
    "newest first": lambda rows, _: rows[::-1],
}


@pytest.mark.parametrize("models", [2, 4, 100])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_known_by_its_order_however_many_imports_ago(edit, models):
    rows, other, *rest = (votes(1000 if seed < 2 else 50, seed, models) for seed in range(16))
    assert share(EDITS[edit](rows, other), rest[0], rows, *rest[1:]) > 0.6


def test_a_sorted_or_shuffled_file_is_known_by_its_totals_times_or_voters():
    rows = votes(1000, 0)
    assert share(sorted(rows), rows) == share(shuffled(rows), votes(1000, 1), rows) == 1
    assert share(shuffled(timed(rows, 1000))[:5], timed(rows, 1000)) == 1
    traced = [(*row[:4], "ada", f"chat-{number}", False) for number, row in enumerate(rows)]
    assert share(shuffled(traced)[:5], traced) == 1


def voted(rows, voters, prefix="user", seed=0):
    rng = random.Random(seed)
    return [(*row[:4], f"{prefix}-{rng.randrange(voters)}", *row[5:]) for row in rows]


def test_a_file_is_known_by_each_voters_totals_in_any_order_and_with_voters_taken_out():
    rows = voted(votes(1000, 0), 30)
    cleaned = sorted((row for row in rows if not row[4].endswith("7")), key=lambda row: row[4])
    assert share(cleaned, voted(votes(1000, 1), 30), rows) == 1
    skewed = [("a", "b", 1.0, 0, "ada", None, False)] * 30 + [("a", "b", 0.0, 0, one, None, False) for one in "uvwxyz"]
    assert share(skewed[1:], skewed) == 1


@pytest.mark.parametrize(("count", "voters", "models"), [(20, 3, 2), (200, 3, 2), (200, 200, 2), (2000, 30, 4)])
def test_the_same_voters_next_votes_are_no_repeats(count, voters, models):
    nights = [voted(votes(count, seed, models), voters, seed=-seed - 99) for seed in range(20)]
    assert max(share(nights[night], *nights[:night]) for night in range(1, 20)) < 0.5


def test_other_voters_votes_are_no_repeats_however_alike_in_order_and_time():
    for rows in (votes(200, 0), timed(votes(200, 0), 1000)):
        assert share(voted(rows, 1, "ada"), voted(rows, 1, "bob")) == 0
        assert share(voted(rows, 1, "ada"), rows) == share(rows, voted(rows, 1, "ada")) == 1


def test_a_file_whose_times_were_shifted_is_still_known():
    rows = votes(1000, 0)
    assert share(timed(rows, 4601)[::2], timed(rows, 1000)) > 0.9


@pytest.mark.parametrize(("models", "odds"), [(2, (1, 1, 1)), (2, (18, 1, 1)), (4, (1, 1, 1)), (30, (5, 4, 1))])
def test_new_votes_on_the_same_models_are_not_taken_for_repeats(models, odds):
    earlier = [votes(2000, "others", first_model=500), *(votes(300, -seed, models, odds=odds) for seed in (1, 2, 3))]
    for seed, count in enumerate([1, 3, 10, 12, 20, 40, 300] * 4, 10):
        new = votes(count, seed, models, odds=odds)
        assert share(new, *earlier) < 0.5
        assert share(sorted(new), *map(sorted, earlier)) < 0.5


def test_files_on_one_schedule_are_not_taken_for_repeats():
    def night(seed, rounds):
        rng, pairs = random.Random(seed), list(itertools.permutations("abcde", 2)) * rounds
        return [(a, b, float(rng.random() < (0.75 if a < b else 0.25)), 0, None, None, False) for a, b in pairs]

    assert share(night(0, 10), night(1, 10), night(2, 100)) < 0.5
    alike = [("a", "b", 1.0, 0, None, None, False), ("b", "c", 0.5, 0, None, None, False)] * 100
    assert share(timed(alike, 5000), timed(alike, 1000)) == 0


def test_a_file_that_repeats_only_a_part_is_given_only_that_part():
    rows = votes(1000, 0)
    assert 0.29 < share(rows[:400:4] + rows[400:600] + votes(700, 1), rows, votes(30_000, 2)) < 0.45
