"""Sums up the verdicts on every pair of a comparison in one sentence."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from guanaco_assets.lifecycle.views.verdict import GROUNDS, NO_EVIDENCE, Verdict


def conclusion(
    verdicts: Sequence[Verdict], names: Mapping[str, str], not_coherent: Collection[str]
) -> tuple[str | None, str]:
    """The id of the model that is better than each of the others, if one is, and the sentence."""
    if len(verdicts) == 1:
        return verdicts[0].winner, verdicts[0].reason

    def named(ids: Collection[str]) -> str:
        return listed(name for one, name in names.items() if one in ids)

    for best in names:
        if len(won := [one for one in verdicts if one.winner == best]) == len(names) - 1:
            losers = {words: {one.loser or "" for one in won if one.by == by} for by, words in GROUNDS.items()}
            parts = (f"than {named(some)} {words}" for words, some in losers.items() if some)
            return best, f"{names[best]} is better {', and '.join(parts)}."
    if not (sound := names.keys() - set(not_coherent)):
        return None, "There is no verdict. Every model failed the check of coherence."
    if not (leaders := sound - {one.loser for one in verdicts}):
        return None, "It is too close to call: each model is worse than another."
    # What keeps a leader from being called the best: the other leaders, or else those that it has not beaten.
    open_pairs = [
        one for one in verdicts if not one.winner and len(leaders & {one.model_a, one.model_b}) == min(len(leaders), 2)
    ]
    for outcome in ("blocked", "mixed", "length"):
        if first := next((one for one in open_pairs if one.outcome == outcome), None):
            pair = named((first.model_a, first.model_b))
            return None, f"No model can be called the best, since {pair} cannot be ranked. {first.reason}"
    if all(one.outcome == "unknown" for one in verdicts):
        return None, f"Nothing is known of these models against each other: {NO_EVIDENCE}."
    if unknown := next((one for one in open_pairs if one.outcome == "unknown"), None):
        return None, f"No model can be called the best. {unknown.reason}"
    close = {name for one in open_pairs for name in (one.model_a, one.model_b)}
    return None, f"It is too close to call between {named(close)}."


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
