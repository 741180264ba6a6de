"""Tells whether other load disturbed a latency table, from what the endpoint saw and from the timings themselves."""

import math
from collections.abc import Sequence
from itertools import permutations

from pydantic import BaseModel
from scipy.special import stdtrit

from guanaco_assets.measurement.latency_curve import Curve
from guanaco_assets.measurement.latency_level import Visit

# Less than these would hardly show in the figures.
_CORES_LOST = 0.15
_SLOWER = 1.2
# For one pair of visits. A table has dozens of pairs.
_FALSE_ALARMS = 0.0005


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
    """Why the table should not be trusted, in one sentence. None if nothing was noticed."""
    if seen := [visit for visit in visits if visit.interference]:
        sizes = sorted({visit.batch_size for visit in seen})
        longest = max(seen, key=lambda visit: visit.seconds)
        where = f"batch size{'s' * (len(sizes) > 1)} {', '.join(map(str, sizes))}"
        return f"Other load disturbed {where}: at {longest.batch_size}, {longest.interference}."
    # More clients never make a server quicker, so a level that was slower than a larger one met something else.
    for slow, quick in permutations(visits, 2):
        if slow.batch_size <= quick.batch_size and slow.mean > _SLOWER * quick.mean:
            variance, freedom = curve.noise(slow.batch_size)
            error = math.sqrt(variance / len(slow.rounds) + variance / len(quick.rounds))
            if math.log(slow.mean / quick.mean) > stdtrit(freedom, 1 - _FALSE_ALARMS) * error:
                return (
                    f"Other load seems to have disturbed it: mean latency was {slow.mean:.2f} s at batch size "
                    f"{slow.batch_size}, and at another time {quick.mean:.2f} s at {quick.batch_size}."
                )
    return None
