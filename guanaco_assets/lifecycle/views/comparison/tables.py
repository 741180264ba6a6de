"""A comparison's figures as rows of text, the same in the terminal and in the report."""

from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.views.comparison.values import Comparison
from guanaco_assets.lifecycle.views.words import coherence_verdict
from guanaco_assets.measurement.latency.wording import capacity_cell, lengths_text, workload_text
from guanaco_assets.submission.defaults import formatter_words, sampling_words
from guanaco_assets.submission.record import HeadToHead, Rated, Record, WinRate
from guanaco_assets.submission.results import with_scope

PAIR_HEADINGS = ("model", "against", "decided by", "won", "95% interval", "battles")
_NO_FIGURE = "-"


def pair_rows(found: Comparison) -> list[list[str]]:
    return [
        [
            *(rate.model_a, rate.model_b, who),
            *(f"{rate.win_rate:.0%}", f"{rate.low:.0%} to {rate.high:.0%}", _battles(rate)),
        ]
        for who, rates in (("the judge", found.judged), ("people", found.votes))
        for rate in rates
    ]


def _battles(rate: WinRate) -> str:
    tally = f" ({rate.wins:,} won, {rate.losses:,} lost, {rate.ties:,} tied)" if isinstance(rate, HeadToHead) else ""
    return f"{rate.battles:,}{tally}"


def model_rows(found: Comparison) -> list[list[str]]:
    """A label, and a cell for each model. A row in which no model has a figure is left out."""
    judged = {one.name: one for one in found.judged_ratings}
    columns = [
        _cells(record, judged.get(record.submission_id), found.mean_characters[record.submission_id])
        for record in found.models
    ]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label) for column in columns)] for label in labels]
    return [[cell or _NO_FIGURE for cell in row] for row in rows if any(row[1:])]


def rating_row(found: Comparison) -> list[str]:
    return ["People's rating", *(_rating(one) or _NO_FIGURE for one in found.rated.values())]


def _cells(record: Record, judged: Rated | None, characters: float) -> dict[str, str | None]:
    coherence, safety = record.coherence, record.family_friendly
    params, sample = record.generation_params, record.sample_replies
    score = f"{record.family_friendly_score:.3f}, {safety.low:.3f} to {safety.high:.3f}" if safety else None
    kind = "hosted" if record.hosted else f"{record.model_size}, {record.quantization}"
    return {
        "Name": record.model_name if record.model_name != record.submission_id else None,
        "Model": f"{record.model_repo} ({kind})",
        "Formatter": formatter_words(record.formatter, record.chat_template_kwargs) if record.formatter else None,
        "Sampling": f"{sampling_words(params)}, best of {params.best_of}" if params else None,
        "Replies cut off": _number(sample.cut_off if sample else None, ".1%"),
        "Prompts shortened": _number(sample.prompt_shortened if sample else None, ".1%"),
        "Judged rating, at equal length": _rating(judged),
        "People's rating": _rating(record),
        "Characters in a reply": _number(characters or None, ",.0f"),
        "Coherent": coherence_verdict(record),
        "Bits a byte, on plain text": _number(coherence.bits_per_byte if coherence else None, ".2f"),
        "Bits a byte, on your replies": _number(coherence.reference_bits_per_byte if coherence else None, ".3f"),
        "Flawed replies": _number(coherence.flawed if coherence else None, ".0%"),
        "Family friendly": score and with_scope(score, record.family_friendly_judge),
        **_speed(record),
        **{
            f"{name}.{key}": figure(number)
            for name, numbers in record.evaluations.items()
            for key, number in numbers.items()
        },
    }


def _speed(record: Record) -> dict[str, str | None]:
    """Every label is there even without a table, so that the rows keep their order."""
    alone, table, capacity = next(iter(record.latencies or ()), None), record.latency_profile, record.capacity
    cost = capacity.cost_per_million_tokens if capacity else None
    return {
        "Workload": workload_text(table.workload) if table else None,
        "Seconds for one reply": _number(alone.latency_mean if alone else None, ".2f"),
        "Seconds to its first token": _number(alone.ttft_mean if alone else None, ".2f"),
        "Tokens a second after that": _number(alone.tokens_per_second if alone else None, ",.1f"),
        "Requests a second, within the target": capacity_cell(record),
        "Cost of a million output tokens": money(cost) if cost else None,
    }


def _rating(rated: Rated | None) -> str | None:
    if not rated or rated.celo_rating is None:
        return None
    interval = f"{rated.celo_rating_low:.0f} to {rated.celo_rating_high:.0f}"
    return f"{rated.celo_rating:.0f}, {interval}{'' if rated.connected else ' (unlinked)'}"


def _number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def footnotes(found: Comparison) -> list[str]:
    notes = ["Ranges are 95% intervals. A tie is half a win."]
    if len({lengths_text(one.latency_profile.workload) for one in found.models if one.latency_profile}) > 1:
        notes.append("The workloads differ, so each model's speed and cost are those of its own replies.")
    if found.judged:
        notes.append(f"The judge is {found.judge}.")
    if unreadable := found.unreadable_battles:
        notes.append(f"{unreadable:,} more battles got an unreadable verdict, and are left out.")
    return notes
