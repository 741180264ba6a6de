"""What a latency table's replies and tokens cost at a price. Prices are applied on reading, and never stored."""

from guanaco_assets.submission.record import OutsideTarget, PricedCapacity, PricedProfile
from guanaco_assets.submission.results import LatencyProfile, LatencyRow


def cost_per_1000(requests_per_second: float | None, price_per_hour: float | None) -> float | None:
    """Of 1,000 replies from an endpoint that is kept busy at this rate. None without a rate or a price.

    The price is that of all the hardware that the endpoint holds: `Settings.price_of`.
    """
    if not requests_per_second or price_per_hour is None:
        return None
    return price_per_hour * 1000 / (requests_per_second * 3600)


def priced(table: LatencyProfile, price_per_hour: float | None) -> PricedProfile:
    rate = table.capacity.requests_per_second
    capacity = PricedCapacity(
        **vars(table.capacity),
        **_costs(rate, table.workload.output_tokens, price_per_hour),
        outside_target=_best_level(table, price_per_hour) if rate == 0 else None,
    )
    return PricedProfile(**{**vars(table), "capacity": capacity})


def _costs(rate: float | None, output_tokens: int, price_per_hour: float | None) -> dict[str, float | None]:
    cost = cost_per_1000(rate, price_per_hour)
    return {"cost_per_1000": cost, "cost_per_million_tokens": cost and cost * 1000 / output_tokens}


def _best_level(table: LatencyProfile, price_per_hour: float | None) -> OutsideTarget:
    tokens = table.workload.output_tokens

    def written(row: LatencyRow) -> float:
        return row.output_tokens_per_second or row.throughput * tokens

    # By tokens, since a short level may have drawn only the short requests of a spread.
    best = max(table.latencies, key=written)
    return OutsideTarget(
        batch_size=best.batch_size,
        latency_mean=best.latency_mean,
        requests_per_second=written(best) / tokens,
        output_tokens_per_second=written(best),
        **_costs(written(best) / tokens, tokens, price_per_hour),
    )
