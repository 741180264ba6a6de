"""What replies cost."""


def cost_per_1000(requests_per_second: float | None, price_per_hour: float | None) -> float | None:
    """Of 1,000 replies from an endpoint that is kept busy at this rate. None without a rate or a price.

    The price is that of all the hardware that the endpoint holds: `Settings.price_of`.
    """
    if not requests_per_second or price_per_hour is None:
        return None
    return price_per_hour * 1000 / (requests_per_second * 3600)
