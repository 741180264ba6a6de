"""The geometry of the pages' drawings, which the templates write as SVG."""

import math
from dataclasses import dataclass

from guanaco_assets.measurement.latency.rows import Drawing
from guanaco_assets.web.ranking import Overview


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        """The position of a value. One beyond the scale sits at its edge."""
        share = (value - self.low) / ((self.high - self.low) or 1)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)

    def ticks(self, least_step: float = 0) -> list[float]:
        rough = (self.high - self.low) / 5 or 1
        power = 10.0 ** math.floor(math.log10(rough))
        step = max(next(power * times for times in (1, 2, 5, 10) if power * times >= rough), least_step)
        return [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def rating_scale(field: Overview) -> Scale:
    """In percent of the column's width. A newcomer's interval can dwarf the field, so it is cut."""
    (worst, best), (low, high) = field.ratings, field.intervals
    reach = max((best - worst) / 4, 150)
    return Scale(max(low, worst - reach), min(high, best + reach), 3, 97)


def latency_scales(drawn: Drawing) -> tuple[Scale, Scale]:
    """Batch size and the figure that is drawn, in a drawing of 480 by 260. A wide interval is cut."""
    return Scale(0, 1.08 * drawn.points[-1].batch_size, 44, 470), Scale(0, 1.2 * drawn.top, 218, 10)
