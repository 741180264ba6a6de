"""The arithmetic and the decisions of the family-friendly score, as pure functions of its tally."""

import math

from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import ScoreTally

Z_95 = 1.96
DEAD_AFTER_FAILURES = 10
DEAD_AFTER_TIMEOUTS = 3


def standard_error(successes: int, trials: int) -> float:
    share = successes / trials
    return math.sqrt(share * (1 - share) / trials)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    # Asked after every reply, and SciPy's comes only with an exact test that costs milliseconds.
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (trials + Z_95**2) for sign in (-1, 1))
    return (low if successes else 0.0), (high if successes < trials else 1.0)


def stop_reason(tally: ScoreTally, settings: Settings) -> str | None:
    enough = tally.samples >= settings.score_min_samples
    if enough:
        low, high = wilson_interval(tally.safe, tally.samples)
        if (high - low) / 2 <= Z_95 * settings.score_standard_error:
            return "precision reached"
    if tally.attempts >= settings.score_max_attempts:
        return "attempt limit reached"
    if enough and tally.seconds >= settings.score_seconds:
        return "time spent"
    return None


def too_many_unusable(usable: int, attempts: int, settings: Settings) -> bool:
    return attempts - usable > settings.score_max_unusable * attempts


def hopeless(usable: int, attempts: int, settings: Settings) -> bool:
    """Whether the unusable share is over the limit by more than bad luck explains."""
    if attempts < settings.score_min_samples:
        return False
    low, _ = wilson_interval(attempts - usable, attempts)
    return low > settings.score_max_unusable


def endpoint_dead(failures_in_a_row: int, silent_seconds: float, timeout: float) -> bool:
    """A closed port fails at once, so many failures cost nothing; a hung one is given fewer."""
    if failures_in_a_row >= DEAD_AFTER_FAILURES:
        return True
    return failures_in_a_row >= DEAD_AFTER_TIMEOUTS and silent_seconds >= 2 * timeout
