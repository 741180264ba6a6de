"""Puts settings, coherence and judged results into words, the same in the terminal, in Dagster and on the pages."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeVar

from guanaco_assets.arena.ratings.diagnostics import agreement
from guanaco_assets.figures import counted, money
from guanaco_assets.registry.battles import Tally
from guanaco_assets.submission.defaults import sampling_words, settings_line
from guanaco_assets.submission.formatter import CUSTOM
from guanaco_assets.submission.record import HeadToHead, JudgedRate, RankedByJudge, Record
from guanaco_assets.submission.results import FLAWS, MAX_BITS_PER_BYTE, Coherence, Correctness, ReplySample, Scored

NOT_KNOWN = "not known"
_Rate = TypeVar("_Rate", HeadToHead, JudgedRate)


def coherence_verdict(record: Record) -> Literal["passed", "failed", "error"] | None:
    """`error` if it could not be measured, as when sampling failed. None if it has not been tried."""
    if record.coherence:
        return "passed" if record.coherence.passed else "failed"
    if (stale := record.stale.get("coherence")) and not stale.passed:
        return "failed"
    could_not = record.measurement_errors.keys() & {"coherence", "sample_replies"}
    return "error" if could_not and not record.hosted else None


def settings_in_words(record: Record) -> str | None:
    """None for a hosted model, whose server chooses."""
    if not record.generation_params:
        return None
    if not record.formatter:  # A public record has no custom templates.
        return f"Formatter: {CUSTOM}. Sampling: {sampling_words(record.generation_params)}."
    return settings_line(record.formatter, record.generation_params, record.chat_template_kwargs)


def sample_in_words(sample: ReplySample | None) -> str | None:
    if not sample:
        return None
    said = []
    if sample.unasked:
        said.append(
            f"Its sample was cut short, after {sample.conversations - sample.unasked:,} of "
            f"{sample.conversations:,} conversations: {sample.stop_reason}."
        )
    if sample.cut_off is not None:
        share = sample.prompt_shortened
        shortened = "" if share is None else f", and {_share(share)} had their prompt shortened"
        said.append(
            f"Of {sample.replies:,} sample replies, {_share(sample.cut_off)} were cut off at the limit{shortened}."
        )
    return " ".join(said) or None


def _share(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def coherence_figures(found: Coherence) -> list[str]:
    lines = [f"{found.bits_per_byte:.2f} bits a byte on plain text; the limit is {MAX_BITS_PER_BYTE:g}"]
    if found.replies:
        shares = ", ".join(f"{getattr(found, flaw):.0%} {said}" for flaw, said in FLAWS.items())
        lines.append(f"Of {found.replies:,} replies, {shares}")
    if (fit := found.reference_bits_per_byte) is not None:
        lines.append(f"{fit:.3f} bits a byte on {found.references:,} reference replies; lower is better")
    return lines


_TOO_WIDE_TO_READ = 800  # Points, from an interval's one end to the other.


def shown_names(given: Mapping[str, str | None]) -> dict[str, str]:
    """By id, the name that the leaderboard shows. One that could be taken for another model's has its id beside it."""
    names = {one: name or one for one, name in given.items()}
    uses = Counter(word for one, name in names.items() for word in {one.casefold(), name.casefold()})
    return {
        one: name if name == one or uses[name.casefold()] == 1 else f"{name} ({one})" for one, name in names.items()
    }


def at_price(label: str, price: float) -> str:
    """A cost's unit: it is in the currency of the price."""
    return f"{label}, at {money(price)} an hour"


def rate_in_words(rate: HeadToHead | JudgedRate, tally: Tally | None = None) -> str:
    """What follows "scored". A tie is half a win, so this is no share of battles won."""
    counts = rate if isinstance(rate, HeadToHead) else tally
    ended = f"{tally_in_words(counts)}; " if counts else ""
    return f"{score_in_words(rate)} ({ended}95% interval {rate.low:.0%} to {rate.high:.0%})"


def score_in_words(rate: HeadToHead | JudgedRate) -> str:
    """With the conversations that are left out, which are no part of the score."""
    scored = f"{rate.win_rate:.0%} of {counted(rate.battles, 'battle')}" if rate.battles else "no battles"
    if isinstance(rate, HeadToHead):
        return scored
    left_out = {"cut off": rate.cut_off, "failed": rate.failed, "with no verdict": rate.unreadable}
    return ", and ".join([scored, *(f"{count:,} {why}" for why, count in left_out.items() if count)])


def tally_in_words(tally: Tally | HeadToHead) -> str:
    return f"won {tally.wins:,}, tied {tally.ties:,}, lost {tally.losses:,}"


def seen_by_the_other(rate: _Rate) -> _Rate:
    turned = {"model_a": rate.model_b, "model_b": rate.model_a}
    figures = {"win_rate": 1 - (rate.win_rate or 0), "low": 1 - (rate.high or 0), "high": 1 - (rate.low or 0)}
    counts: dict[str, int] = {"wins": rate.losses, "losses": rate.wins} if isinstance(rate, HeadToHead) else {}
    return rate.model_copy(update={**turned, **figures, **counts})


def board_notes(rows: Sequence[RankedByJudge]) -> Iterator[str]:
    yield f"Judged by {rows[0].judge}. Ratings are for replies of equal length; the share scored is not."
    names = shown_names({row.name: row.model_name for row in rows})
    if wide := [names[row.name] for row in rows if row.celo_rating_high - row.celo_rating_low > _TOO_WIDE_TO_READ]:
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


def signed(difference: float) -> str:
    """To the thousandth, or finer if it would look like none."""
    if not (size := round(abs(difference), 6)):
        return "0"
    return f"{difference:+,.{max(3, -math.floor(math.log10(size)))}f}"


def on_one_line(text: str) -> str:
    """So that a model's words cannot pass for lines of a report."""
    return " ".join(text.split())


def shortened(text: str, most: int) -> str:
    """It keeps the end too, where an answer often is."""
    return text if len(text) <= most else f"{text[: most - most // 3]} … {text[-(most // 3) :]}"


def scored_in_words(found: Scored) -> str:
    return f"{found.score:.1%} of {counted(found.cases, 'case')}, 95% interval {found.low:.1%} to {found.high:.1%}"


def correctness_lines(found: Correctness) -> Iterator[str]:
    yield f"Right in {scored_in_words(found)}."
    if found.unanswered:
        yield f"It got no reply for {counted(found.unanswered, 'more case')}, since requests failed or were filtered."
    if found.cut_off:
        yield f"The limit of tokens cut off {found.cut_off:,} of the wrong replies."
