"""What replies cost."""

from typing import Any

from guanaco_assets.measurement.results import Capacity


def cost_per_1000(requests_per_second: float | None, price_per_hour: float | None) -> float | None:
    """Of 1,000 replies from an endpoint that is kept busy at this rate. None without a rate or a price.

    The price is that of all the hardware that the endpoint holds: `Settings.price_of`.
    """
    if not requests_per_second or price_per_hour is None:
        return None
    return price_per_hour * 1000 / (requests_per_second * 3600)


def priced(capacity: Capacity, price_per_hour: float | None) -> dict[str, Any]:
    """A capacity as the record shows it."""
    return {**capacity.model_dump(), "cost_per_1000": cost_per_1000(capacity.requests_per_second, price_per_hour)}
