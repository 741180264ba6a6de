"""One row of the latency table, from the timings of a closed loop: what counts, and when there is enough."""

import math
from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from guanaco_assets.settings import Settings
from guanaco_assets.settings.latency_target import Measure
from guanaco_assets.submission.results import TIME_SPENT, LatencyRow

MIN_ROUNDS = 2  # the fewest that give an error
STEADY_WITHIN = 0.1


class Timing(NamedTuple):
    """One completed request. Lists of them are in order of completion."""

    client: int
    latency: float
    idle: float  # how long the client had no request out before this one
    # The next three have defaults, since saved progress may lack them.
    ttft: float | None = None  # the time to first token
    token_seconds: float | None = None  # what each token after the first took, on average
    tokens: int | None = None  # of the reply that a user would get


Round = Sequence[Timing]


class Visit(NamedTuple):
    """One stay at a batch size. A level may get several."""

    rounds: Sequence[Round]
    stop_reason: str
    seconds: float
    filled_in: bool = False
    interference: str | None = None  # the other load that the endpoint saw meanwhile

    @property
    def batch_size(self) -> int:
        return len(self.rounds[0])

    @property
    def samples(self) -> int:
        return len(self.rounds) * self.batch_size

    @property
    def mean(self) -> float:
        return mean_latency(self.rounds)


def by_size(visits: Sequence[Visit]) -> list[Visit]:
    """The levels, in order: the visits to each batch size, taken as one."""
    levels: dict[int, Visit] = {}
    for visit in visits:
        first = levels.get(visit.batch_size)
        levels[visit.batch_size] = (
            visit
            if first is None
            else first._replace(
                rounds=[*first.rounds, *visit.rounds],
                stop_reason=visit.stop_reason,
                seconds=first.seconds + visit.seconds,
            )
        )
    return [levels[size] for size in sorted(levels)]


def measured_as(rounds: Sequence[Round], measure: Measure) -> Sequence[Round] | None:
    """The rounds with that measure's seconds in place of each latency. None if the server gives no such figure.

    The odd request that has none, such as a reply of no visible text, counts as an average one.
    """
    if measure is Measure.LATENCY:
        return rounds
    seconds = attrgetter("ttft" if measure is Measure.TTFT else "token_seconds")
    if not (known := _carried([seconds(timing) for timings in rounds for timing in timings])):
        return None
    average = fmean(known)
    return [[timing._replace(latency=seconds(timing) or average) for timing in timings] for timings in rounds]


def _carried(values: Sequence[float | None]) -> list[float]:
    """Those that are known, unless they are too few to speak for the rest."""
    known = [value for value in values if value]
    return known if 2 * len(known) >= len(values) else []


def steady_rounds(timings: Sequence[Timing], batch_size: int, settings: Settings) -> list[Round]:
    """Whole rounds of `batch_size` completions, without the ramp.

    The ramp lasts until every client has had an answer: those first requests met a cold or empty
    server, or one still busy with what the level before abandoned. Where a round is slow enough to be
    worth saving, and the next round shows that there was no ramp, the first one counts.
    """
    answered: set[int] = set()
    ramp = 0
    while ramp < len(timings) and len(answered) < batch_size:
        answered.add(timings[ramp].client)
        ramp += 1
    starts = range(ramp, len(timings) - batch_size + 1, batch_size)
    rounds = [timings[start : start + batch_size] for start in starts]
    if rounds and ramp == batch_size and mean_latency(rounds[:1]) > settings.profile_max_latency_seconds:
        both = _deciding([timings[:ramp], rounds[0]], settings)
        means = [(mean_latency([first]), mean_latency([second])) for first, second in both]
        if all(abs(first - second) <= STEADY_WITHIN * second for first, second in means):
            return [timings[:ramp], *rounds]
    return rounds


def _deciding(rounds: Sequence[Round], settings: Settings) -> list[Sequence[Round]]:
    """The times that a capacity rests on: the latencies, and those that the target limits."""
    return [found for measure in {Measure.LATENCY, settings.target.measure} if (found := measured_as(rounds, measure))]


def mean_latency(rounds: Sequence[Round]) -> float:
    return fmean(timing.latency for timings in rounds for timing in timings)


def mean_error(rounds: Sequence[Round]) -> float:
    """Half a 95% t-interval. Requests in one batch move together, so a round is one observation."""
    means = [mean_latency([timings]) for timings in rounds]
    return float(stdtrit(len(means) - 1, 0.975)) * stdev(means) / math.sqrt(len(means))


def level_stop_reason(
    rounds: Sequence[Round], seconds_left: float, samples: int | None, settings: Settings
) -> str | None:
    """Why the level ends here, if it does. A fixed number of `samples` replaces every other rule."""
    if len(rounds) < MIN_ROUNDS:
        return None
    taken, latency = sum(map(len, rounds)), mean_latency(rounds)
    if samples is not None:
        return "sample limit reached" if taken >= samples else None
    if len(rounds) >= settings.profile_min_rounds and all(
        mean_error(one) <= settings.profile_precision * mean_latency(one) for one in _deciding(rounds, settings)
    ):
        return "precision reached"
    if taken >= settings.profile_max_samples:
        return "sample limit reached"
    # One more round would take about one latency.
    return TIME_SPENT if seconds_left < latency else None


def summarize_level(level: Visit) -> LatencyRow:
    rounds, batch_size = level.rounds, level.batch_size
    requests = [timing for timings in rounds for timing in timings]
    latencies, ttfts = [one.latency for one in requests], _carried([one.ttft for one in requests])
    paces, tokens = _carried([one.token_seconds for one in requests]), _carried([one.tokens for one in requests])
    cycle = fmean(one.idle + one.latency for one in requests)
    # Little's law. Counting completions in a short window errs by however its ends cut the batches.
    throughput = batch_size / cycle
    return LatencyRow(
        batch_size=batch_size,
        throughput=throughput,
        latency_mean=fmean(latencies),
        latency_p50=float(np.percentile(latencies, 50)),
        latency_p90=float(np.percentile(latencies, 90)),
        samples=len(latencies),
        latency_mean_error=mean_error(rounds),
        achieved_concurrency=throughput * fmean(latencies),
        stop_reason=level.stop_reason,
        seconds=level.seconds,
        filled_in=level.filled_in,
        ttft_mean=fmean(ttfts) if ttfts else None,
        ttft_p50=float(np.percentile(ttfts, 50)) if ttfts else None,
        ttft_p90=float(np.percentile(ttfts, 90)) if ttfts else None,
        tokens_per_second=1 / fmean(paces) if paces else None,
        output_tokens_per_second=throughput * fmean(tokens) if tokens else None,
    )
