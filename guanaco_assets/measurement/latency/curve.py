"""What the levels say together: latency by batch size, and beside it the time that the target limits."""

from collections.abc import Sequence

from guanaco_assets.measurement.latency.fit import Array, Series
from guanaco_assets.measurement.latency.level import Visit, measured_as
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, LatencyTarget, Measure


class Curve:
    def __init__(self, levels: Sequence[Visit], target: LatencyTarget = DEFAULT_TARGET) -> None:
        """`levels` has one for each batch size, in order."""
        limited = [one._replace(rounds=rounds) for one in levels if (rounds := measured_as(one.rounds, target.measure))]
        self.levels = levels
        # A server that gives no figure for the target still gets a table, steered by the default one.
        self.target = target if len(limited) == len(levels) else DEFAULT_TARGET
        if self.target.measure is Measure.LATENCY:
            self.latency = self.limited = Series(levels, self.target.share)
        else:
            self.latency, self.limited = Series(levels), Series(limited, target.share, abrupt=True)
        self.sizes, self.measured = self.latency.sizes, self.latency.measured
        # Little's law takes the mean latency, whatever is held to the target.
        self.mean, self.held = self.latency.mean, self.limited.held

    def draws(self, near: float) -> tuple[Array, Array]:
        """Curves that the levels allow, one in each row: of the mean latency, and of what is held to the target.

        Both err in the same direction, as a server that was slow by chance was so in both. That widens the interval.
        """
        means, held = self.limited.draws(near)
        return means if self.limited is self.latency else self.latency.draws(near)[0], held
