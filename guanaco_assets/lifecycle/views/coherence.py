"""Puts a record's coherence into words, the same in the terminal and on the pages."""

from collections.abc import Mapping
from typing import Any, Literal

from guanaco_assets.measurement.replies.flaws import FLAWS
from guanaco_assets.measurement.results import MAX_BITS_PER_BYTE


def coherence_verdict(record: Mapping[str, Any]) -> Literal["passed", "failed", "error"] | None:
    """`error` if it could not be measured, as when sampling failed. None if it has not been tried."""
    if found := record.get("coherence"):  # An older server's records have none.
        return "passed" if found["passed"] else "failed"
    if record.get("hosted"):
        return None
    return "error" if record["measurement_errors"].keys() & {"coherence", "sample_replies"} else None


def coherence_figures(found: Mapping[str, Any]) -> list[str]:
    shares = ", ".join(f"{found[flaw]:.0%} {said}" for flaw, said in FLAWS.items())
    lines = [
        f"{found['bits_per_byte']:.2f} bits a byte on plain text; the limit is {MAX_BITS_PER_BYTE:g}",
        f"Of {found['replies']:,} replies, {shares}",
    ]
    if (fit := found["reference_bits_per_byte"]) is not None:
        lines.append(f"{fit:.3f} bits a byte on {found['references']:,} reference replies; lower is better")
    return lines
