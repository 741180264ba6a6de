"""A comparison's quality against cost as text, the same in the terminal and in the report."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.views.coherence import coherence_verdict
from guanaco_assets.lifecycle.views.quality_and_cost import cost_basis, interval

Found = Mapping[str, Any]
_QUALITY = {"judged": "judged rating", "people": "people's rating", None: "rating"}
_WHAT_IT_IS = {
    "judged": "Quality is the judge's rating, at equal length.",
    "people": "Quality is the rating from people's votes.",
    None: "No model has a rating, so none is marked. GUANACO_BATTLE_JUDGE rates models that have no votes.",
}


class FrontierTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def frontier_table(found: Found) -> FrontierTable | None:
    """None if all are hosted, since what those cost is not known."""
    frontier, records = found["frontier"], {one["submission_id"]: one for one in found["models"]}
    if all(one["hosted"] for one in records.values()):
        return None
    priced, rows = frontier["price_per_hour"] is not None, []
    for one in frontier["models"]:
        record = records[one["name"]]
        capacity, name = record["capacity"] or {}, record["model_name"]
        rates = (capacity.get(key) for key in ("requests_per_second", "low", "high"))
        rows.append(
            [
                one["name"] if name == one["name"] else f"{one['name']} ({name})",
                _with_interval("{:.0f}".format, one["rating"], one["rating_low"], one["rating_high"]),
                _with_interval(money, one["cost_per_1000"], one["cost_low"], one["cost_high"])
                if priced
                else _with_interval(lambda rate: figure(float(f"{rate:.3g}")), *rates),
                _verdict(one, record) + ", not coherent" * (coherence_verdict(record) == "failed"),
            ]
        )
    cost = "cost of 1,000 replies" if priced else "requests a second"
    return FrontierTable(["model", _QUALITY[frontier["quality"]], cost, "on both"], rows, _notes(frontier, records))


def _with_interval(write: Callable[[float], str], value: float | None, low: float | None, high: float | None) -> str:
    return f"{write(value)}, {interval(write, low, high)}" if value else "-"


def _verdict(one: Found, record: Found) -> str:
    if one["unbeaten"]:
        return "* unbeaten"
    if one["beaten_by"]:
        return f"beaten by {one['beaten_by']}{'' if one['surely_beaten'] else ', but not surely'}"
    if record["hosted"]:
        return "hosted, so no cost"
    if (rate := (record["capacity"] or {}).get("requests_per_second")) == 0:
        return "too slow for the target"
    return "speed not measured" if rate is None else "no rating" if one["rating"] is None else "no other has both"


def _notes(frontier: Found, records: Mapping[str, Found]) -> list[str]:
    basis = cost_basis(frontier["price_per_hour"], frontier["target"], frontier["hardware"])
    notes = [_WHAT_IT_IS[frontier["quality"]], basis]
    if any(one["unbeaten"] for one in frontier["models"]):
        notes.append("The marks go by the estimates. A model is surely beaten only if neither interval overlaps.")
    for name, record in records.items():
        capacity = record["capacity"]
        if not capacity and not record["hosted"]:
            notes.append(
                f"{name} has no latency table there yet. If none is under way, run `guanaco reprofile {name}`."
            )
        elif capacity and capacity["reason"]:
            notes.append(f"{name}: {capacity['reason']}")
        if not capacity or capacity["requests_per_second"] is None:
            continue
        if disturbed := record["latency_profile"].get("disturbed"):
            notes.append(f"{name} may be cheaper than it looks. {disturbed}")
        if capacity["limited_by_slots"]:
            notes.append(f"{name} may be cheaper with more GUANACO_ENGINE_SLOTS: its slots set its limit.")
    return notes
