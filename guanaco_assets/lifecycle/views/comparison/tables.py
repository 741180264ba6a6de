"""A comparison's figures as rows of text, the same in the terminal and in the report."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import permutations

from guanaco_assets.figures import counted, money, named_figures
from guanaco_assets.lifecycle.views.comparison.conclusion import listed
from guanaco_assets.lifecycle.views.comparison.values import Comparison
from guanaco_assets.lifecycle.views.words import (
    NOT_KNOWN,
    at_price,
    coherence_verdict,
    on_one_line,
    score_in_words,
    tally_in_words,
)
from guanaco_assets.measurement.latency.wording import capacity_cell, lengths_text, target_text, workload_text
from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.evaluations import CORRECTNESS
from guanaco_assets.submission.defaults import formatter_words, sampling_words
from guanaco_assets.submission.formatter import CUSTOM
from guanaco_assets.submission.record import HeadToHead, JudgedRate, Rated, Record
from guanaco_assets.submission.results import Scored, with_scope
from guanaco_assets.submission.setup import ANSWERED

PAIR_HEADINGS = ("model", "against", "decided by", "scored", "95% interval", "battles")
_NO_FIGURE = "-"
_LATENCY, _BATTLES = "latency_table", "judged_battles"


def pair_rows(found: Comparison) -> list[list[str]]:
    def row(who: str, rate: HeadToHead | JudgedRate, tally: HeadToHead | Tally) -> list[str]:
        interval = f"{rate.low:.0%} to {rate.high:.0%}" if rate.battles else _NO_FIGURE
        pair = (found.names[rate.model_a], found.names[rate.model_b])
        return [*pair, who, score_in_words(rate), interval, tally_in_words(tally)]

    judged = [row("the judge", rate, found.judged_tallies[rate.model_a, rate.model_b]) for rate in found.judged]
    return [*judged, *(row("people", rate, rate) for rate in found.votes)]


def rows_with_ids(found: Comparison, ids: Sequence[str], *, by_category: bool = True) -> list[list[str]]:
    named = any(found.names[one] != one for one in ids)
    return [["Id", *ids]] * named + model_rows(found, ids, by_category=by_category)


def model_rows(found: Comparison, ids: Sequence[str], *, by_category: bool = True) -> list[list[str]]:
    """A label, and a cell for each of those models. A row in which none has a figure is left out."""
    judged, records = {one.name: one for one in found.judged_ratings}, {one.submission_id: one for one in found.models}
    price = found.frontier.price_per_hour if found.frontier else None
    categories = sorted(
        {name for one in found.models if by_category and one.correctness for name in one.correctness.categories}
    )
    columns = {
        name: _cells(record, judged.get(name), found.mean_characters[name], price, categories)
        | dict(_evaluations(record, found.models))
        for name, record in records.items()
    }
    for name in found.names.keys() - records.keys():
        known = {"Model": "outside: known only from imported votes", "People's rating": _rating(found.rated[name])}
        columns[name] = {**_of("", known), **_of(_LATENCY, _costs(None, price))}
    stale = {name: record.stale for name, record in records.items()}
    labels = list(dict.fromkeys(label for column in columns.values() for label in column))
    # A team's evaluation that is stale for every model has given no labels.
    labels += [(asset, asset) for asset in sorted(set().union(*stale.values()) - {asset for asset, _ in labels})]
    rows = [
        [label, *(columns[name].get((asset, label)) or "stale" * (asset in stale.get(name, ())) for name in ids)]
        for asset, label in labels
    ]
    return [[cell or _NO_FIGURE for cell in row] for row in rows if any(row[1:])]


def _of(asset: str, cells: Mapping[str, str | None]) -> dict[tuple[str, str], str | None]:
    return {(asset, label): cell for label, cell in cells.items()}


def _cells(
    record: Record, judged: Rated | None, characters: float, price: float | None, categories: Sequence[str]
) -> dict[tuple[str, str], str | None]:
    """By the asset that makes each, and its label."""
    coherence, safety, params = record.coherence, record.family_friendly, record.generation_params
    score = f"{record.family_friendly_score:.3f}, {safety.low:.3f} to {safety.high:.3f}" if safety else None
    kind = "hosted" if record.hosted else f"{record.model_size}, {record.quantization}"
    unseen = None if record.hosted else CUSTOM  # A public record has no custom templates.
    described = {
        "Model": f"{record.model_repo} ({kind})",
        "Formatter": formatter_words(record.formatter, record.chat_template_kwargs) if record.formatter else unseen,
        "Sampling": f"{sampling_words(params)}, best of {params.best_of}" if params else None,
        "Most tokens in a reply": _number(record.hosted.max_tokens if record.hosted else record.max_output_tokens, ","),
        "People's rating": _rating(record),
    }
    checked = {
        "Coherent": coherence_verdict(record),
        "Bits a byte, on plain text": _number(coherence.bits_per_byte if coherence else None, ".2f"),
        "Bits a byte, on your replies": _number(coherence.reference_bits_per_byte if coherence else None, ".3f"),
        "Flawed replies": _number(coherence.flawed if coherence else None, ".0%"),
    }
    return {
        **_of("", described),
        **_of(CORRECTNESS, _correctness(record, categories)),
        (_BATTLES, "Judged rating, at equal length"): _rating(judged),
        **_of("sample_replies", _replies(record, characters)),
        **_of("coherence", checked),
        ("family_friendly_score", "Family friendly"): score and with_scope(score, record.family_friendly_judge),
        **_of(_LATENCY, _speed(record) | _costs(record, price)),
    }


def _correctness(record: Record, categories: Sequence[str]) -> dict[str, str | None]:
    def cell(one: Scored | None) -> str | None:
        return f"{one.score:.1%}, {one.low:.1%} to {one.high:.1%} ({counted(one.cases, 'case')})" if one else None

    found = record.correctness
    return {
        "Correctness": cell(found),
        **{f"Correctness: {on_one_line(name)}": cell(found and found.categories.get(name)) for name in categories},
        "Cases with no reply": _number(found.unanswered or None if found else None, ","),
    }


def _evaluations(record: Record, models: Sequence[Record]) -> Iterator[tuple[tuple[str, str], str]]:
    """A figure says what it rests on if the models have not answered as many conversations."""
    for name, numbers in record.evaluations.items():
        answered = {one.submission_id: one.setups.get(name, {}).get(ANSWERED) for one in models}
        own = answered[record.submission_id]
        basis = f", on {int(own):,} conversations" if own and len(set(answered.values()) - {None}) > 1 else ""
        yield from (((name, f"{name}.{key}"), text + basis) for key, text in named_figures(numbers).items())


def _replies(record: Record, characters: float) -> dict[str, str | None]:
    sample = record.sample_replies
    cells = {
        "Characters in a reply": _number(characters or None, ",.0f"),
        "Replies cut off": _number(sample.cut_off if sample else None, ".1%"),
        "Prompts shortened": _number(sample.prompt_shortened if sample else None, ".1%"),
    }
    if record.hosted:  # What is behind its address may have changed since.
        cells["Age of its replies"] = _age(sample.timestamp) if sample else None
        cells["Its host reported"] = ", ".join(sample.reported_models) if sample else None
    return cells


def _age(moment: str) -> str:
    then = datetime.fromisoformat(moment)
    minutes = max(int((datetime.now(UTC) - then).total_seconds()) // 60, 0)
    unit, size = ("day", 1440) if minutes >= 2880 else ("hour", 60) if minutes >= 120 else ("minute", 1)
    return f"{counted(minutes // size, unit)} (from {then:%Y-%m-%d %H:%M} UTC)"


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
    for a, b in permutations(found.models, 2):
        is_tighter = a.max_output_tokens and b.hosted and a.max_output_tokens < b.hosted.max_tokens
        if is_tighter and b.submission_id in a.judged and a.sample_replies and a.sample_replies.cut_off:
            ours, hosted = found.names[a.submission_id], found.names[b.submission_id]
            yield f"Against {ours}, the judge read only as much of each reply of {hosted} as {ours} has room for."
    for record in found.models:
        assets = defaultdict(list)
        for asset, one in record.stale.items():
            assets[one.reason].append(asset)
        for reason, some in assets.items():
            yield f"{found.names[record.submission_id]} has a stale result for {listed(some)}. {reason}"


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
