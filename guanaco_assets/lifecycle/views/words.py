"""Puts settings, coherence and judged results into words, the same in the terminal, in Dagster and on the pages."""

from collections.abc import Iterator, Sequence
from typing import Literal

from guanaco_assets.arena.ratings.diagnostics import agreement
from guanaco_assets.figures import counted
from guanaco_assets.submission.defaults import settings_line
from guanaco_assets.submission.record import JudgedRate, RankedByJudge, Record, WinRate
from guanaco_assets.submission.results import FLAWS, MAX_BITS_PER_BYTE, Coherence, ReplySample


def coherence_verdict(record: Record) -> Literal["passed", "failed", "error"] | None:
    """`error` if it could not be measured, as when sampling failed. None if it has not been tried."""
    if record.coherence:
        return "passed" if record.coherence.passed else "failed"
    could_not = record.measurement_errors.keys() & {"coherence", "sample_replies"}
    return "error" if could_not and not record.hosted else None


def settings_in_words(record: Record) -> str | None:
    """None for a hosted model, whose server chooses."""
    if not (record.formatter and record.generation_params):
        return None
    return settings_line(record.formatter, record.generation_params, record.chat_template_kwargs)


def sample_in_words(sample: ReplySample | None) -> str | None:
    if not sample or sample.cut_off is None:
        return None
    shortened = (
        "" if sample.prompt_shortened is None else f", and {_share(sample.prompt_shortened)} had their prompt shortened"
    )
    return f"Of {sample.replies:,} sample replies, {_share(sample.cut_off)} were cut off at the limit{shortened}."


def _share(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def coherence_figures(found: Coherence) -> list[str]:
    shares = ", ".join(f"{getattr(found, flaw):.0%} {said}" for flaw, said in FLAWS.items())
    lines = [
        f"{found.bits_per_byte:.2f} bits a byte on plain text; the limit is {MAX_BITS_PER_BYTE:g}",
        f"Of {found.replies:,} replies, {shares}",
    ]
    if (fit := found.reference_bits_per_byte) is not None:
        lines.append(f"{fit:.3f} bits a byte on {found.references:,} reference replies; lower is better")
    return lines


_TOO_WIDE_TO_READ = 800  # Points, from an interval's one end to the other.


def rate_in_words(rate: WinRate | JudgedRate) -> str:
    return f"{rate.win_rate:.0%} of {counted(rate.battles, 'battle')}, 95% interval {rate.low:.0%} to {rate.high:.0%}"


def board_notes(rows: Sequence[RankedByJudge]) -> Iterator[str]:
    yield f"Judged by {rows[0].judge}. Ratings are for replies of equal length; the share won is not."
    if wide := [row.name for row in rows if row.celo_rating_high - row.celo_rating_low > _TOO_WIDE_TO_READ]:
        yield (
            f"Little is known of {', '.join(wide[:5])}{' and others' * (len(wide) > 5)}: the battles are too few or "
            "too one-sided, or one side nearly always wrote more, so that length cannot be told from quality."
        )
    linked = [row for row in rows if row.connected]
    found = agreement([(row.celo_rating, row.people_rating) for row in linked if row.people_rating is not None])
    if found.pairs:
        yield (
            f"People's votes rate {found.models} of these models too. The two boards agree on which is better in "
            f"{found.alike:,} of {counted(found.pairs, 'pair')} ({found.alike / found.pairs:.0%}); "
            "chance would give half."
        )
