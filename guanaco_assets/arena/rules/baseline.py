"""Whether a model's scores on one measure let it pass against a baseline's."""

from typing import Literal, NamedTuple

from guanaco_assets.arena.paired import Difference


class Held(NamedTuple):
    outcome: Literal["passed", "worse", "unsure"]
    possible_drop: float  # The largest that the cases do not rule out.
    more_cases: int | None = None  # About how many would show it to be within the margin, if any would.


def hold_to_baseline(found: Difference, measures: int, margin: float | None, left_out: int = 0) -> Held:
    """With no margin it fails only if it is surely worse, by a test that is stricter the more `measures` there are.

    With one it must be surely within it. That needs no such allowance, since it has to hold on every measure. The
    cases that were `left_out` may be just those that it cannot do, so they are taken at their worst.
    """
    lost = left_out / (found.cases + left_out)
    drop = max(lost * found.span - (1 - lost) * found.low, 0)
    is_worse = found.difference < 0 and found.is_sure(measures)
    if margin is None:
        return Held("worse" if is_worse else "passed", drop)
    if drop < margin:
        return Held("passed", drop)
    if (room := margin + (1 - lost) * found.difference - lost * found.span) > 0:
        return Held("unsure", drop, found.more_cases(room))
    return Held("worse" if is_worse else "unsure", drop)
