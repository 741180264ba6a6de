"""Puts a record's coherence into words, the same in the terminal and on the pages."""

from typing import Literal

from guanaco_assets.measurement.results import FLAWS, MAX_BITS_PER_BYTE, Coherence
from guanaco_assets.submission.record import Record


def coherence_verdict(record: Record) -> Literal["passed", "failed", "error"] | None:
    """`error` if it could not be measured, as when sampling failed. None if it has not been tried."""
    if record.coherence:
        return "passed" if record.coherence.passed else "failed"
    could_not = record.measurement_errors.keys() & {"coherence", "sample_replies"}
    return "error" if could_not and not record.hosted else None


def coherence_figures(found: Coherence) -> list[str]:
    shares = ", ".join(f"{getattr(found, flaw):.0%} {said}" for flaw, said in FLAWS.items())
    lines = [
        f"{found.bits_per_byte:.2f} bits a byte on plain text; the limit is {MAX_BITS_PER_BYTE:g}",
        f"Of {found.replies:,} replies, {shares}",
    ]
    if (fit := found.reference_bits_per_byte) is not None:
        lines.append(f"{fit:.3f} bits a byte on {found.references:,} reference replies; lower is better")
    return lines
