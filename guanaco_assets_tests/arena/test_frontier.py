import math

from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.arena.ratings.frontier import Estimate, Point, frontier

small, margins = st.integers(0, 6), st.sampled_from([0, 0.5, 1, math.inf])
estimates = st.builds(
    lambda value, below, above: Estimate(value, value - below, value + above), small, margins, margins
)


def beats(one, other):
    gains = (one.quality.value - other.quality.value, other.cost.value - one.cost.value)
    return min(gains) >= 0 and max(gains) > 0


def surely_beats(one, other):
    return one.quality.low > other.quality.high and one.cost.high < other.cost.low


@given(st.lists(st.tuples(estimates, estimates), max_size=12))
def test_the_frontier_is_what_comparing_every_pair_gives(figures):
    points = {str(number): Point(str(number), *two) for number, two in enumerate(figures)}
    placed = frontier(list(points.values()))
    assert [one.point.cost.value for one in placed] == sorted(cost.value for _, cost in figures)
    assert placed == frontier(list(points.values())[::-1])
    for point, beaten_by, surely in placed:
        assert (beaten_by is not None) == any(beats(other, point) for other in points.values())
        assert surely == any(surely_beats(other, point) for other in points.values())
        assert beaten_by is None or (surely_beats if surely else beats)(points[beaten_by], point)
