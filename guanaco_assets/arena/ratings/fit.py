"""Ratings with 95% intervals, from the totals of battles, if the fit has the memory that it needs."""

import math
import resource
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from guanaco_assets.arena.ratings.bradley_terry import Fit, fit_group
from guanaco_assets.arena.ratings.totals import Floats, Integers, Totals, total_pairs
from guanaco_assets.arena.ratings.traced import Traced, within_the_cap
from guanaco_assets.arena.ratings.uncertainty import Z_95, Uncertainty, uncertainty
from guanaco_assets.arena.values import VOTER_CAP, Anchor, PairTotals, Rating, TracedVote
from guanaco_assets.errors import RefusedError

MEAN_RATING = 1000.0
POINTS_PER_LOG_ODDS = 400 / math.log(10)
_ESTABLISHED_SHARE = 0.3
_FIRST_BATTLES, _SHARE_IN_A_YOUNG_FIELD = 30, 0.75
MAX_LINKED_MODELS = 20_000  # Intervals need 8 bytes for every two models of a group: 3.2 GB.
_BYTES_A_PAIR = 150  # The working arrays of a fit.
_LAPACK_BYTES = 100_000_000  # Its buffers. OpenBLAS ends the process if it cannot have them.
# For each version of cgroups: its folder, and the names of its limit, its usage and the cache that it would give up.
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_CGROUP_V2 = ("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def fit_ratings(
    pairs: Iterable[PairTotals],
    *,
    prior: bool = True,
    anchor: Anchor | None = None,
    traced: Sequence[TracedVote] = (),
    cap: int = VOTER_CAP,
) -> list[Rating]:
    """Every model that has a battle, best first.

    The main group is the anchor's, or else the largest. Nothing says how another group compares with it, so each is
    flagged and given the same level. `traced` are those of the battles that name a voter or a conversation.
    """
    groups = _linked_groups(total_pairs(pairs))
    if not groups:
        return []
    for group in groups:
        _check_size(group)
        if not prior:
            _check_finite_fit(group)
    _check_memory(max(groups, key=_bytes_needed))

    main, ratings = _main_of(groups, anchor), []
    by_group = _split(traced, groups)
    level = MEAN_RATING
    for group in (main, *(other for other in groups if other is not main)):
        fit = fit_group(group, prior=prior)
        baseline = established = _established(group, fit)
        if anchor and anchor.name in group.names:
            baseline = np.eye(1, len(group.names), group.names.index(anchor.name))[0]
            level = anchor.rating + POINTS_PER_LOG_ODDS * float((established - baseline) @ fit.strengths)
        here = anchor.rating if anchor and baseline is not established else level
        points = here + POINTS_PER_LOG_ODDS * (fit.strengths - baseline @ fit.strengths)
        doubt = uncertainty(group, fit, baseline, Traced.of(by_group[group], group.names), cap)
        ratings += _rate(group, points, doubt, connected=group is main)
    # Rounding lets equal models fall in order of name, whatever the last bits of the arithmetic.
    return sorted(ratings, key=lambda rating: (-round(rating.rating, 6), rating.name))


def capped_ratings(
    pairs: Iterable[PairTotals], ratings: Sequence[Rating], traced: Sequence[TracedVote], cap: int
) -> dict[str, float]:
    """The ratings as they would be with only each voter's first votes on each pair, which no one voter can sway."""
    totals, found = total_pairs(pairs), {one.name: one.rating for one in ratings}
    if (capped := within_the_cap(totals, traced, cap)) is not totals:
        for group in _linked_groups(capped):
            points = POINTS_PER_LOG_ODDS * fit_group(group, prior=True).strengths
            points += np.median([found[name] for name in group.names] - points)
            found.update(zip(group.names, points.tolist(), strict=True))
    return found


def established_models(pairs: Iterable[PairTotals]) -> list[str]:
    """Those whose mean rating is the level, for a simulation to compare the ratings with the truth."""
    weights = (
        (group, _established(group, fit_group(group, prior=True))) for group in _linked_groups(total_pairs(pairs))
    )
    return [name for group, each in weights for name, weight in zip(group.names, each, strict=True) if weight]


def _main_of(groups: Sequence[Totals], anchor: Anchor | None) -> Totals:
    anchor_name = anchor.name if anchor else None
    return max(groups, key=lambda group: (anchor_name in group.names, len(group.names), group.battles.sum()))


def _split(votes: Sequence[TracedVote], groups: Sequence[Totals]) -> dict[Totals, list[TracedVote]]:
    found: dict[Totals, list[TracedVote]] = {group: [] for group in groups}
    of_model = {name: found[group] for group in groups for name in group.names}
    for vote in votes:
        of_model[vote[0]].append(vote)
    return found


def _established(group: Totals, fit: Fit) -> Floats:
    """Equal weights on the models that set the level: those of which about as much is known as of the typical one.

    A newcomer would make the level, and so every other model's interval, as uncertain as its own rating. Typical is
    by battles, so that a crowd of newcomers cannot be it.
    """
    known = group.by_model(fit.curvature, fit.curvature)
    battles = group.by_model(group.battles, group.battles)
    chosen = known >= _ESTABLISHED_SHARE * _typical(known)
    chosen &= battles >= min(_FIRST_BATTLES, _SHARE_IN_A_YOUNG_FIELD * _typical(battles[chosen]))
    weights: Floats = chosen / chosen.sum()
    return weights


def _typical(amounts: Floats) -> float:
    """The median with each weighted by itself, but never above the second largest."""
    rising = np.sort(amounts)
    return float(min(rising[np.searchsorted(rising.cumsum(), rising.sum() / 2)], rising[-2]))


def _rate(group: Totals, points: Floats, doubt: Uncertainty, *, connected: bool) -> list[Rating]:
    margins = Z_95 * POINTS_PER_LOG_ODDS * doubt.errors
    battles = group.by_model(group.battles, group.battles).astype(int)
    wins = group.by_model(group.wins_a + group.ties / 2, group.wins_b + group.ties / 2)
    columns = (points, points - margins, points + margins, battles, wins, doubt.rank_best, doubt.rank_worst)
    return [
        Rating(name, rating, low, high, fought, won, connected, *(ranks if connected else ()))
        for name, rating, low, high, fought, won, *ranks in zip(
            group.names, *(column.tolist() for column in columns), strict=True
        )
    ]


def _linked_groups(totals: Totals) -> list[Totals]:
    """Splits the models into groups that no battle joins."""
    if not totals:
        return []
    count, group_of = connected_components(totals.matrix(totals.battles), directed=False)
    if count == 1:
        return [totals]
    return [
        Totals(
            [totals.names[model] for model in models],
            np.searchsorted(models, totals.a[rows]),
            np.searchsorted(models, totals.b[rows]),
            totals.wins_a[rows],
            totals.wins_b[rows],
            totals.ties[rows],
        )
        for models, rows in zip(_positions_by_label(group_of), _positions_by_label(group_of[totals.a]), strict=True)
    ]


def _positions_by_label(labels: np.ndarray) -> list[Integers]:
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def _check_size(group: Totals) -> None:
    if len(group.names) > MAX_LINKED_MODELS:
        raise RefusedError(
            f"The votes link {len(group.names):,} models, and the limit is {MAX_LINKED_MODELS:,}. "
            "Check that each model has one name, or rate fewer."
        )


def _bytes_needed(group: Totals) -> int:
    matrix = 8 * len(group.names) ** 2
    return matrix + min(matrix, _LAPACK_BYTES) + _BYTES_A_PAIR * len(group)


def _check_memory(group: Totals) -> None:
    """Beforehand, since a cgroup kills a process that takes too much."""
    needed, room = _bytes_needed(group), memory_room()
    if needed > room.free_bytes:
        raise RefusedError(
            f"Rating {len(group.names):,} linked models needs {needed / 1e6:,.0f} MB of memory, and {room.limit} "
            f"leaves {room.free_bytes / 1e6:,.0f} MB. Allow more memory, or rate fewer models."
        )


def _check_finite_fit(group: Totals) -> None:
    """With no prior, ratings are finite only if a chain of wins and ties leads from each model to every other."""
    a_scored, b_scored = group.wins_a + group.ties > 0, group.wins_b + group.ties > 0
    scorers = np.concatenate([group.a[a_scored], group.b[b_scored]])
    opponents = np.concatenate([group.b[a_scored], group.a[b_scored]])
    size = len(group.names)
    graph = sparse.csr_array((np.ones(len(scorers)), (scorers, opponents)), shape=(size, size))
    count, tier_of = connected_components(graph, connection="strong")
    if count == 1:
        return
    across = tier_of[scorers] != tier_of[opponents]
    winning, losing = set(tier_of[scorers[across]].tolist()), set(tier_of[opponents[across]].tolist())
    # Blame the smallest tier at the very top or bottom: that is the newcomer, and not the field it met.
    sizes = np.bincount(tier_of)
    tier = min(winning ^ losing, key=lambda tier: (sizes[tier], tier in losing, tier))
    names = [repr(group.names[model]) for model in np.flatnonzero(tier_of == tier).tolist()]
    shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    raise RefusedError(
        f"Without the prior there are no finite ratings: {shown} {'won' if tier in winning else 'lost'} every battle "
        "against the rest. Keep the prior (leave out --no-prior), or add votes."
    )


class Room(NamedTuple):
    free_bytes: int
    limit: str


def memory_room(root: Path = Path("/")) -> Room:
    """The tightest of the machine's memory, the process's limits and those of its cgroups."""
    return min(
        [Room(psutil.virtual_memory().available, "this machine's memory"), *_process_limits(), *_cgroup_limits(root)]
    )


def _process_limits() -> Iterator[Room]:
    used = psutil.Process().memory_info()
    for kind, taken, flag in (
        (resource.RLIMIT_AS, used.vms, "v"),
        (resource.RLIMIT_DATA, getattr(used, "data", 0), "d"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield Room(max(limit - taken, 0), f"the process's limit of {limit / 1e9:.1f} GB (ulimit -{flag})")


def _cgroup_limits(root: Path) -> Iterator[Room]:
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, caches = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(path.lstrip("/"))
        # A parent's limit binds too, and a container sees its own group at the top.
        for folder in (root / "sys/fs/cgroup" / mount / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # A group with no limit has no file, or one that says "max".
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free = limit - usage + sum(int(counts.get(name, 0)) for name in caches)
                yield Room(max(free, 0), f"the container's or cgroup's limit of {limit / 1e9:.1f} GB")
