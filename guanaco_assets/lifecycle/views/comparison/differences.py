"""Differences on the same cases, and the cases that were lost, as text for the terminal, the reports and the page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from guanaco_assets.figures import counted, figure
from guanaco_assets.lifecycle.views.comparison.values import Comparison, Example, TextTable
from guanaco_assets.lifecycle.views.paired import JUDGED, SMALL_DIFFERENCE, Case, Paired
from guanaco_assets.lifecycle.views.verdict import is_negligible, more_cases
from guanaco_assets.lifecycle.views.words import shortened, signed
from guanaco_assets.registry.evaluations import CORRECTNESS

_HEADINGS = ("model", "against", "measure", "difference", "95% interval", "cases", "better", "worse", "it shows")
_RESULTS: dict[str, dict[float, str]] = {CORRECTNESS: {0: "wrong", 1: "right"}, JUDGED: {0: "lost", 1: "won"}}
_MOST_PAIRS = 6  # Those of four models. A grid has up to 120.
_TURNS_SHOWN, _CHARACTERS_ON_A_PAGE, _CASES_ON_A_PAGE = 8, 2_000, 40

Fit = Callable[[str], str]  # Makes a user's or a model's text fit the place where it is shown.


class Answer(NamedTuple):
    label: str  # The model's name, and how it did.
    text: str | None  # None if an evaluation's own item came without it.


class LostCase(NamedTuple):
    id: str
    messages: list[dict[str, str]]
    lost: Answer
    won: Answer
    note: str | None

    @property
    def question(self) -> str:
        return self.messages[-1]["content"] if self.messages else ""


class Losses(NamedTuple):
    """The worst of the cases on which one model scored below another, on one measure."""

    title: str
    total: int
    cases: list[LostCase]


def paired_table(pairs: Sequence[Paired], names: Mapping[str, str], *, whole: bool = False) -> TextTable:
    """`pairs` has every measure of each pair. Of many pairs it has only the leading model's, unless it is `whole`."""
    measures, shown = Counter(map(_models, pairs)), pairs if whole else _of_the_leader(pairs)
    rows = [
        [
            *(names[one.model_a], names[one.model_b], one.measure),
            *(signed(one.difference), f"{signed(one.low)} to {signed(one.high)}"),
            *(f"{count:,}" for count in (one.cases, len(one.found.better), len(one.found.worse))),
            _what_it_shows(one, names, measures[_models(one)]),
        ]
        for one in shown
    ]
    notes = list(dict.fromkeys(_notes(shown, names, measures)))
    if hidden := len(measures) - len(set(map(_models, shown))):
        notes.append(f"These are the leading model's pairs. --html and --json have {hidden:,} more.")
    if len(measures) > 1:
        return TextTable(list(_HEADINGS), rows, notes)
    return TextTable(list(_HEADINGS[2:]), [row[2:] for row in rows], notes)


def _models(one: Paired) -> tuple[str, str]:
    return one.model_a, one.model_b


def _of_the_leader(pairs: Sequence[Paired]) -> Sequence[Paired]:
    """All of them if they are few, and otherwise those of the model that is furthest ahead of the others."""
    if len(set(map(_models, pairs))) <= _MOST_PAIRS:
        return pairs
    lead: dict[str, float] = defaultdict(float)
    for one in pairs:
        share = 0 if one.blocked else one.difference / one.found.span
        lead[one.model_a] += share
        lead[one.model_b] -= share
    leader = max(lead, key=lambda name: lead[name])
    return [one for one in pairs if leader in _models(one)]


def _what_it_shows(one: Paired, names: Mapping[str, str], measures: int) -> str:
    ahead = names[one.model_a if one.difference > 0 else one.model_b]
    if one.blocked:
        return "nothing: too many cases are left out"
    if one.is_sure(measures):
        return f"{ahead} wins more battles" if one.measure == JUDGED else f"{ahead} is better"
    if is_negligible(one):
        return f"they are within {figure(SMALL_DIFFERENCE * one.found.span)}"
    doubt = f"{ahead} is ahead, perhaps by luck" if one.is_sure() else "cannot tell"
    return f"{doubt}: needs about {counted(more_cases(one), 'more case')}"


def _notes(pairs: Sequence[Paired], names: Mapping[str, str], measures: Mapping[tuple[str, str], int]) -> Iterator[str]:
    if len(measures) == 1:
        a, b = (names[name] for name in _models(pairs[0]))
        yield f"A difference is the mean score of {a} less that of {b}. Better and worse count the cases of {a}."
    else:
        yield "A difference is the first model's mean score less the second's. Better and worse count its cases."
    if any(one.measure == JUDGED for one in pairs):
        yield "For judged, it is the wins less the losses, over all the battles, with no allowance for length."
    unsure = [one for one in pairs if not (one.blocked or one.is_sure(measures[_models(one)]) or is_negligible(one))]
    if any(one.is_sure() for one in unsure):
        yield "One of several measures may differ by luck, so each must clear more than its own interval."
    if unsure:
        yield (
            "With that many more cases, a difference of the size seen, or of "
            f"{SMALL_DIFFERENCE:.0%} of the scale if that is larger, is found about 4 times in 5."
        )
    for one in pairs:
        if one.blocked:
            yield one.blocked
        elif one.left_out:
            lacking = f"{names[one.model_a]} or {names[one.model_b]}"
            yield f"Left out of {one.measure}: {counted(one.left_out, 'case')} with no score for {lacking}."


def losses(
    pairs: Sequence[Paired], names: Mapping[str, str], fit: Fit, *, most: int, each: int, with_gains: bool = True
) -> list[Losses]:
    """At most `most` cases in all and `each` in a list, with the surest differences first.

    Either model may be the new one, so a pair's gains are listed as the losses of its second model.
    """
    lists = [
        _losses(one, names, fit, of_a=of_a)
        for one in sorted(_of_the_leader(pairs), key=lambda one: (bool(one.blocked), one.p_value))
        for of_a in (True, False)[: 1 + with_gains]
        if (one.regressions if of_a else one.gains)
    ][:most]
    return [one._replace(cases=one.cases[: min(each, most // len(lists))]) for one in lists]


def losses_on_a_page(found: Comparison) -> list[Losses]:
    return losses(found.paired, found.names, on_a_page, most=_CASES_ON_A_PAGE, each=_CASES_ON_A_PAGE)


def on_a_page(text: str) -> str:
    return shortened(text, _CHARACTERS_ON_A_PAGE)


def fitted_turns(messages: Sequence[Mapping[str, Any]], fit: Fit) -> list[dict[str, str]]:
    return [{"role": turn["role"], "content": fit(turn["content"])} for turn in messages[-_TURNS_SHOWN:]]


def other_examples(found: Comparison) -> list[Example]:
    """Those of the pairs that have no lost cases to show, which say more."""
    with_cases = {_models(one) for one in found.paired if one.regressions or one.gains}
    return [one for one in found.examples if (one.model_a, one.model_b) not in with_cases]


def _losses(one: Paired, names: Mapping[str, str], fit: Fit, *, of_a: bool) -> Losses:
    a, b = names[one.model_a], names[one.model_b]

    def lost(case: Case) -> LostCase:
        ours = Answer(f"{a} ({_result(one.measure, case.score_a)})", case.reply_a and fit(case.reply_a))
        theirs = Answer(f"{b} ({_result(one.measure, case.score_b)})", case.reply_b and fit(case.reply_b))
        loser, winner = (ours, theirs) if of_a else (theirs, ours)
        return LostCase(fit(case.id), fitted_turns(case.messages, fit), loser, winner, case.note and fit(case.note))

    loser, winner, ids, cases = (
        (a, b, one.found.worse, one.regressions) if of_a else (b, a, one.found.better, one.gains)
    )
    title = f"Where {loser} is worse than {winner} on {one.measure}: {len(ids):,} of {counted(one.cases, 'case')}"
    return Losses(title, len(ids), list(map(lost, cases)))


def _result(measure: str, score: float) -> str:
    return _RESULTS.get(measure, {}).get(score, f"scored {figure(score)}")
