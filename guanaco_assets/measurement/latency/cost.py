"""What replies cost, from a model's capacity within the installation's latency target."""

from collections.abc import Mapping, Sequence
from typing import Any

from guanaco_assets.submission.record import PricedCapacity
from guanaco_assets.submission.results import Capacity


def capacity_for(target: str, tables: Sequence[Mapping[str, Any]]) -> Capacity:
    """From the latest stored table that was measured for `target`. `tables` is oldest first, and not empty."""
    capacities = [Capacity.model_validate(table["capacity"]) for table in reversed(tables)]
    reason = f"The table was measured for {capacities[0].target}; `guanaco reprofile` measures it again."
    unknown = Capacity(target=target, requests_per_second=None, reason=reason)
    return next((one for one in capacities if one.target == target), unknown)


def cost_per_1000(requests_per_second: float | None, price_per_hour: float | None) -> float | None:
    """Of 1,000 replies from an endpoint that is kept busy at this rate. None without a rate or a price.

    The price is that of all the hardware that the endpoint holds: `Settings.price_of`.
    """
    if not requests_per_second or price_per_hour is None:
        return None
    return price_per_hour * 1000 / (requests_per_second * 3600)


def priced(capacity: Capacity, price_per_hour: float | None) -> PricedCapacity:
    return PricedCapacity(**vars(capacity), cost_per_1000=cost_per_1000(capacity.requests_per_second, price_per_hour))
