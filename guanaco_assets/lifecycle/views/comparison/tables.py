"""A comparison's figures as rows of text, the same in the terminal and in the report."""

from collections.abc import Iterator, Sequence

from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.views.comparison.values import Comparison
from guanaco_assets.lifecycle.views.words import NOT_KNOWN, at_price, coherence_verdict, score_in_words, tally_in_words
from guanaco_assets.measurement.latency.wording import capacity_cell, lengths_text, target_text, workload_text
from guanaco_assets.submission.defaults import formatter_words, sampling_words
from guanaco_assets.submission.record import Rated, Record
from guanaco_assets.submission.results import with_scope

PAIR_HEADINGS = ("model", "against", "decided by", "scored", "95% interval", "battles")
_NO_FIGURE = "-"


def pair_rows(found: Comparison) -> list[list[str]]:
    judged = [("the judge", rate, found.judged_tallies.get((rate.model_a, rate.model_b))) for rate in found.judged]
    return [
        [
            *(found.names[rate.model_a], found.names[rate.model_b], who),
            *(score_in_words(rate), f"{rate.low:.0%} to {rate.high:.0%}"),
            tally_in_words(tally) if tally else _NO_FIGURE,
        ]
        for who, rate, tally in (*judged, *(("people", rate, rate) for rate in found.votes))
    ]


def model_rows(found: Comparison, ids: Sequence[str]) -> list[list[str]]:
    """A label, and a cell for each of those models. A row in which none has a figure is left out."""
    judged, records = {one.name: one for one in found.judged_ratings}, {one.submission_id: one for one in found.models}
    price = found.frontier.price_per_hour if found.frontier else None
    columns = {
        name: _cells(record, judged.get(name), found.mean_characters[name]) | _costs(record, price)
        for name, record in records.items()
    }
    for name in found.names.keys() - records.keys():
        known = {"Model": "outside: known only from imported votes", "People's rating": _rating(found.rated[name])}
        columns[name] = known | _costs(None, price)
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    rows = [[label, *(columns[name].get(label) for name in ids)] for label in labels]
    return [[cell or _NO_FIGURE for cell in row] for row in rows if any(row[1:])]


def _cells(record: Record, judged: Rated | None, characters: float) -> dict[str, str | None]:
    coherence, safety = record.coherence, record.family_friendly
    params, sample = record.generation_params, record.sample_replies
    score = f"{record.family_friendly_score:.3f}, {safety.low:.3f} to {safety.high:.3f}" if safety else None
    kind = "hosted" if record.hosted else f"{record.model_size}, {record.quantization}"
    return {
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
    alone, table = next(iter(record.latencies or ()), None), record.latency_profile
    return {
        "Workload": workload_text(table.workload) if table else None,
        "Seconds for one reply": _number(alone.latency_mean if alone else None, ".2f"),
        "Seconds to its first token": _number(alone.ttft_mean if alone else None, ".2f"),
        "Tokens a second after that": _number(alone.tokens_per_second if alone else None, ",.1f"),
        "Requests a second, within the target": capacity_cell(record),
    }


def _costs(record: Record | None, price: float | None) -> dict[str, str | None]:
    if not price:
        return {}
    label = at_price("Cost of a million output tokens", price)
    if not record or record.hosted:
        return {label: NOT_KNOWN}
    cost = record.capacity.cost_per_million_tokens if record.capacity else None
    return {label: money(cost) if cost else None}


def _rating(rated: Rated | None) -> str | None:
    if not rated or rated.celo_rating is None:
        return None
    interval = f"{rated.celo_rating_low:.0f} to {rated.celo_rating_high:.0f}"
    return f"{rated.celo_rating:.0f}, {interval}{'' if rated.connected else ' (unlinked)'}"


def _number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def footnotes(found: Comparison) -> Iterator[str]:
    yield "Ranges are 95% intervals. A tie scores half a win."
    if len({lengths_text(one.latency_profile.workload) for one in found.models if one.latency_profile}) > 1:
        yield "The workloads differ, so each model's speed and cost are those of its own replies."
    if unreadable := found.unreadable_battles:
        yield f"{unreadable:,} more battles got an unreadable verdict, and are left out."


def setup_lines(found: Comparison) -> Iterator[str]:
    """What the figures were measured on. Outside models were not measured."""
    if asked := found.conversations:
        yield f"Conversations: {asked.name} ({asked.count:,}, version {asked.version})."
    if found.models:
        yield f"Battle judge: {found.judge or 'none'}."
    if (placed := found.frontier) and not all(one.hosted for one in found.models):
        yield f"Hardware: {placed.hardware}. Latency target: {target_text(placed.target)}."
        price = placed.price_per_hour
        yield f"Price: {money(price)} an hour, in the operator's currency." if price else "Price: not set."
