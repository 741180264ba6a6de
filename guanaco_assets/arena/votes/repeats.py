"""Finds the votes of a file that repeat earlier imports.

Two honest votes can be alike in every way, so a repeat is known by its time, by its voter and conversation, or by
agreeing with an earlier file in order or in totals far more closely than chance would. Another voter's is never one.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
# Its import (0 if it is void), models, score, time, voter and conversation, and whether it has an id.
Row = tuple[int, str, str, float, float, str | None, str | None, bool]
Prints = NDArray[np.void]
_FIELDS = np.dtype([(name, np.int64) for name in ("source", "pair", "outcome", "timed", "traced", "voter", "has_id")])

_SHORTEST_RUN, _LONGEST_RUN, _CHANGES_IN_A_RUN = 12, 200, 6
_LOG_ODDS = 16  # Against a likeness by chance: nine million to one.
_CLOSER_THAN_CHANCE, _WIDEST_GAP, _WORST_STEP, _GIVE_UP = 0.85, 30, 5, 30
_DAY = 24 * 3600
_STARTS_TRIED, _SAMPLE = 400, 100_000
_KINDS_IN_TOTALS, _KINDS_IN_VOTERS_TOTALS, _VOTES_IN_TOTALS, _CLOSE_TOTALS = 12, 6, 12, 0.15


def prints_of(rows: Iterable[Row], began_at: float) -> Prints:
    """Each vote as a few numbers, which mean something only within this process.

    A date tells no votes apart. Nor does a time after the import began, which is given to a vote that has none.
    """
    return np.array(
        [
            (
                source,
                pair := hash((a, b)),
                outcome := hash((pair, score)),
                hash((outcome, int(at))) if at < began_at and at % _DAY else 0,
                hash((outcome, voter, conversation)) if voter and conversation else 0,
                hash(voter) if voter else 0,
                has_id,
            )
            for source, a, b, score, at, voter, conversation, has_id in rows
        ],
        _FIELDS,
    )


def repeats(new: Prints, earlier: Prints) -> Counter[int]:
    """How many of the new votes repeat each import. Both are in the order of storing."""
    if not (len(new) and len(earlier)):
        return Counter()
    (ours, theirs), sources = _numbered(new["outcome"], earlier["outcome"]), earlier["source"]
    timed = np.count_nonzero(np.unique(new["timed"])) > len(new) / 2
    found = [_by_detail(new, earlier, field) for field in (("timed", "traced") if timed else ("traced",))]
    # Files that follow one pattern are alike in order, and only their times or ids tell them apart.
    told_apart = timed or bool(new["has_id"].all())
    if not (told_apart and _recurs(ours)):
        found.append(_in_runs(ours, theirs, _run_length(ours, new["pair"], earlier["pair"])))
        found.append(_with_rows_left_out(ours, theirs, _starts(sources)))
    places = np.full(len(new), -1)
    for some in found:
        voters = earlier["voter"][some]
        is_anothers = (voters != new["voter"]) & (voters != 0) & (new["voter"] != 0)
        places = np.where((places < 0) & ~is_anothers, some, places)
    counts = Counter(sources[places[places >= 0]].tolist())
    del counts[0]
    if told_apart:
        return counts
    # Where both files name their voters, only each voter's own totals tell.
    unnamed = earlier["voter"] == 0 if new["voter"].any() else slice(None)
    in_totals = _in_totals(ours, theirs[unnamed], sources[unnamed], _KINDS_IN_TOTALS)
    return max(counts, in_totals, _in_voters_totals(new, earlier), key=Counter.total)


def _numbered(ours: Numbers, theirs: Numbers) -> tuple[Numbers, Numbers]:
    _, kinds = np.unique(np.concatenate([ours, theirs]), return_inverse=True)
    return kinds[: len(ours)], kinds[len(ours) :]


def _by_detail(new: Prints, earlier: Prints, field: str) -> Numbers:
    places = _places(new[field], earlier[field])
    have_other_ids = new["has_id"] & earlier["has_id"][places]
    return np.where((new[field] != 0) & (have_other_ids == 0), places, -1)


def _places(wanted: Numbers, among: Numbers) -> Numbers:
    """Where each is last found, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among, kind="stable")
    nearest = order[np.searchsorted(among[order], wanted, side="right") - 1]
    return np.where(among[nearest] == wanted, nearest, -1)


def _starts(sources: Numbers) -> list[int]:
    """Where each of the latest imports begins."""
    return [0, *np.sort(np.unique(sources, return_index=True)[1])[1:][-_STARTS_TRIED:].tolist()]


def _run_length(ours: Numbers, pairs: Numbers, earlier_pairs: Numbers) -> int:
    """The fewest votes in a row that would not be found among the earlier ones by chance."""
    alike = _chance_of_a_match(ours)
    if _recurs(pairs) or _recurs(earlier_pairs[-_SAMPLE:]):  # On a schedule, only the winners are left to chance.
        alike /= _chance_of_a_match(pairs)
    needed = (math.log(len(earlier_pairs)) + _LOG_ODDS) / max(-math.log(alike), 1e-9)
    return min(max(math.ceil(needed), _SHORTEST_RUN), _LONGEST_RUN)


def _chance_of_a_match(values: Numbers) -> float:
    return float(((np.unique(values, return_counts=True)[1] / len(values)) ** 2).sum())


def _recurs(values: Numbers) -> bool:
    runs = _runs(values[:_SAMPLE], _SHORTEST_RUN)
    return len(np.unique(runs)) < len(runs) / 2


def _runs(kinds: Numbers, length: int) -> Numbers:
    """A hash of the run that starts at each vote."""
    hashes = np.zeros(max(len(kinds) - length + 1, 0), np.int64)
    for offset in range(length):
        hashes *= 0x5851F42D4C957F2D
        hashes += kinds[offset : offset + len(hashes)]
    return hashes


def _in_runs(ours: Numbers, theirs: Numbers, length: int) -> Numbers:
    """Finds stretches of an earlier file, forwards or backwards, whatever was added, changed or cut between them."""
    places = np.full(len(ours), -1)
    if len(ours) < length:
        return places
    earlier = _runs(theirs, length)
    for step in (1, -1):
        kinds = ours[::step]
        runs = _runs(kinds, length)
        changes = np.concatenate([[0], np.cumsum(kinds[1:] != kinds[:-1])])
        _, which, times = np.unique(runs, return_inverse=True, return_counts=True)
        # A stretch that recurs, or that is sorted, may be in any file.
        telling = (times[which] == 1) & (changes[length - 1 :] - changes[: len(runs)] >= _CHANGES_IN_A_RUN)
        there = _places(runs, earlier)
        here = np.flatnonzero(telling & (there >= 0))
        for offset in range(length):
            places[::step][here + offset] = there[here] + offset
    return places


def _with_rows_left_out(ours: Numbers, theirs: Numbers, starts: Sequence[int]) -> Numbers:
    """Follows the earlier votes from the start of each import, for as long as the next one comes sooner than usual."""
    by_kind = np.argsort(theirs, kind="stable")
    bounds = np.searchsorted(theirs[by_kind], np.arange(ours.max() + 2)).data
    longest = max((_follow(ours.data, by_kind.data, bounds, start) for start in starts), key=len)
    return np.array(longest + [-1] * (len(ours) - len(longest)))


def _follow(ours: Sequence[int], by_kind: Sequence[int], bounds: Sequence[int], reached: int) -> list[int]:
    """The places of the first votes. By chance, a step to the next one of its kind is 1 usual gap on average."""
    places: list[int] = []
    steps, best, kept, kept_steps = 0.0, 0.0, 0, 0.0
    for kind in ours:
        end = bounds[kind + 1]
        if (found := bisect_left(by_kind, reached, bounds[kind], end)) == end:
            places.append(-1)
            steps += _WORST_STEP
        else:
            place, last = by_kind[found], min(found + 8, end - 1)
            # The gap just ahead, since models come and go, and a sorted file has none.
            gap = (by_kind[last] - place) / (last - found) if last > found else _WIDEST_GAP
            steps += min((place + 1 - reached) / min(gap, _WIDEST_GAP), _WORST_STEP)
            places.append(place)
            reached = place + 1
        if (lead := _CLOSER_THAN_CHANCE * len(places) - steps) > best:
            best, kept, kept_steps = lead, len(places), steps
        elif lead < best - _GIVE_UP:
            break
    mean = kept_steps / kept if kept else 1
    # Chernoff's bound on so small a mean of exponential steps.
    return places[:kept] if kept * (mean - 1 - math.log(mean)) > _LOG_ODDS else []


def _in_voters_totals(new: Prints, earlier: Prints) -> Counter[int]:
    """Finds an earlier file in any order, even with some voters taken out."""
    if not new["voter"].any():
        return Counter()
    same = earlier[np.isin(earlier["voter"], new["voter"])]
    ours, theirs = _numbered(new["voter"] ^ new["outcome"], same["voter"] ^ same["outcome"])
    return _in_totals(ours, theirs, same["source"], _KINDS_IN_VOTERS_TOTALS)


def _in_totals(ours: Numbers, theirs: Numbers, sources: Numbers, least_kinds: int) -> Counter[int]:
    """Finds an earlier file that was sorted or shuffled."""
    if len(ours) < _VOTES_IN_TOTALS or not len(theirs):
        return Counter()
    imports, sizes = np.unique(sources, return_counts=True)
    kinds = int(max(ours.max(), theirs.max())) + 1
    totals = np.bincount(ours, minlength=kinds)
    for source in imports[(imports > 0) & (abs(sizes - len(ours)) < len(ours) / 10)][::-1]:
        its = np.bincount(theirs[sources == source], minlength=kinds)
        is_close = abs(totals - its).sum() < _CLOSE_TOTALS * np.sqrt(totals + its).sum()
        if is_close and np.count_nonzero(totals) >= least_kinds:
            return Counter({int(source): int(np.minimum(totals, its).sum())})
    return Counter()
