"""Tells whether other load disturbed a latency table, from what the endpoint saw and from the timings themselves."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from guanaco_assets.measurement.latency.curve import Curve
from guanaco_assets.measurement.latency.fit import Noise, noise_near
from guanaco_assets.measurement.latency.level import MIN_ROUNDS, Visit, mean_latency

# Less than these would hardly show in the figures.
_CORES_LOST = 0.15
_SLOWER = 1.2
# For one pair of visits. A table has dozens of pairs.
_FALSE_ALARMS = 0.0005
_FIX = "Profile it again at a quiet time."


class Load(BaseModel):
    """What a Guanaco endpoint says of itself. The totals run from its start."""

    slots: int
    other_requests: int  # on the routes that the profiler does not use
    seconds: float
    other_cpu_seconds: float | None  # of the machine's other processes; None where they cannot be told apart
    cores: int
    cores_wanted: int


def interference(before: Load | None, after: Load | None) -> str | None:
    """The other load that the endpoint saw between two readings, if it was enough to matter."""
    if not before or not after or after.seconds <= before.seconds:
        return None
    if (requests := after.other_requests - before.other_requests) > 0:
        return f"the endpoint answered {requests} other request{'s' * (requests > 1)}"
    # The clock of CPU time ticks too coarsely for a shorter level.
    if before.other_cpu_seconds is None or after.other_cpu_seconds is None or after.seconds - before.seconds < 1:
        return None
    used = (after.other_cpu_seconds - before.other_cpu_seconds) / (after.seconds - before.seconds)
    spare = max(after.cores - after.cores_wanted, 0)
    if used - spare > _CORES_LOST * after.cores_wanted:
        return f"other processes used {used:.1f} of the machine's {after.cores} cores"
    return None


def disturbance(visits: Sequence[Visit], curve: Curve) -> str | None:
    """Why the table should not be trusted, and what to do. None if nothing was noticed."""
    if seen := [visit for visit in visits if visit.interference]:
        sizes = sorted({visit.batch_size for visit in seen})
        longest = max(seen, key=lambda visit: visit.seconds)
        where = f"batch size{'s' * (len(sizes) > 1)} {', '.join(map(str, sizes))}"
        return f"Other load disturbed {where}: {longest.interference}. {_FIX}"
    for slow, quick, noise in _comparable(visits, curve):
        if _differ(slow, quick, noise):
            return (
                f"Other load seems to have disturbed it: mean latency was {slow.mean:.2f} s at batch size "
                f"{slow.batch_size}, and at another time {quick.mean:.2f} s at {quick.batch_size}. {_FIX}"
            )
    return None


def _comparable(visits: Sequence[Visit], curve: Curve) -> Iterator[tuple[Visit, Visit, Noise]]:
    """More clients never make a server quicker, and its speed does not change in the middle of a level."""
    for slow, quick in permutations(visits, 2):
        if slow.batch_size <= quick.batch_size:
            yield slow, quick, curve.latency.noise(slow.batch_size)
    for level in curve.levels:
        if len(level.rounds) >= 2 * MIN_ROUNDS:
            halves = _either_side_of_a_change(level)
            quick, slow = sorted(halves, key=lambda half: half.mean)
            # A change of speed would itself pass for noise, so the noise is taken from either side of it.
            others = [one for one in curve.levels if one is not level]
            yield slow, quick, noise_near([*others, *halves], level.batch_size)


def _either_side_of_a_change(level: Visit) -> list[Visit]:
    """Cut where that leaves the least scatter."""
    logs = np.log([mean_latency([timings]) for timings in level.rounds])
    cuts = range(MIN_ROUNDS, len(logs) - MIN_ROUNDS + 1)
    cut = min(cuts, key=lambda at: at * logs[:at].var() + (len(logs) - at) * logs[at:].var())
    return [level._replace(rounds=level.rounds[:cut]), level._replace(rounds=level.rounds[cut:])]


def _differ(slow: Visit, quick: Visit, noise: Noise) -> bool:
    error = math.sqrt(noise.variance / len(slow.rounds) + noise.variance / len(quick.rounds))
    beyond_chance = float(stdtrit(noise.freedom, 1 - _FALSE_ALARMS)) * error
    return math.log(slow.mean / quick.mean) > max(math.log(_SLOWER), beyond_chance)
