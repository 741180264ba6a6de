import math

from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.arena.ratings import frontier as module
from guanaco_assets.arena.ratings.frontier import Estimate, Point, Shape, costs_no_more, frontier

small, margins = st.integers(0, 6), st.sampled_from([0, 0.5, 1, math.inf])
estimates = st.builds(
    lambda value, below, above: Estimate(value, value - below, value + above), small, margins, margins
)
lengths = st.sampled_from([100, 103, 200])
shapes = st.none() | st.builds(Shape, st.sampled_from("xy"), lengths, lengths)


def by_intervals(points):
    return lambda a, b: points[a].quality.low > points[b].quality.high


@given(st.lists(st.tuples(estimates, estimates, shapes), max_size=12))
def test_the_frontier_is_what_comparing_every_pair_gives(figures):
    points = {str(number): Point(str(number), *some) for number, some in enumerate(figures)}
    is_better = by_intervals(points)
    beaten_by = frontier(list(points.values()), is_better)
    assert beaten_by == frontier(list(points.values())[::-1], is_better)
    for name, point in points.items():
        rivals = [
            other.name for other in points.values() if is_better(other.name, name) and costs_no_more(other, point)
        ]
        assert beaten_by[name] in (rivals or [None])


def test_only_a_sure_difference_between_shapes_ranks_two_costs():
    def point(cost, *shape):
        return Point("", Estimate(0, 0, 0), Estimate(cost, cost - 1, cost + 1), Shape(*shape))

    def both_ways(one, other):
        return costs_no_more(one, other), costs_no_more(other, one)

    assert both_ways(point(5, "x", 100, 60), point(9, "y", 100, 60)) == (True, False)
    assert both_ways(point(5, "x", 100, 60), point(6, "y", 100, 60)) == (False, False)
    assert both_ways(point(5, "x", 100, 60), point(9, "x", 100, 62)) == (True, True)
    assert both_ways(point(5, "x", 100, 90), point(9, "x", 100, 60)) == (False, True)


def test_in_a_large_field_each_model_meets_only_its_surest_rivals(monkeypatch):
    monkeypatch.setattr(module, "_MOST_PAIRS", 100)
    points = {str(n): Point(str(n), Estimate(*[n % 10] * 3), Estimate(n, n, n)) for n in range(50)}
    asked = []
    beaten_by = frontier(list(points.values()), lambda *pair: asked.append(pair) or by_intervals(points)(*pair))
    assert {int(name) for name, rival in beaten_by.items() if not rival} == {*range(10), 19, 29, 39, 49}
    assert len(asked) <= 100
