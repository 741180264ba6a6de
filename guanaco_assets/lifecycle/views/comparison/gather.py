"""Reads from the registry what a comparison needs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations, islice
from statistics import fmean

from guanaco_assets.arena.values import JudgedGap
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.judged_board import judged_gaps, judged_rows
from guanaco_assets.lifecycle.competition.leaderboard import rated_now
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import conversations_now, current_judge, settings_for
from guanaco_assets.lifecycle.views.comparison.conclusion import conclusion
from guanaco_assets.lifecycle.views.comparison.frontier import compared_frontier
from guanaco_assets.lifecycle.views.comparison.values import Comparison, Conversations, Example
from guanaco_assets.lifecycle.views.paired import JUDGED, Paired, PairedReader
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.verdict import Evidence, Judged, Side, Verdict, decide
from guanaco_assets.lifecycle.views.viewer import Viewer, owns
from guanaco_assets.lifecycle.views.votes import head_to_head
from guanaco_assets.lifecycle.views.words import coherence_verdict, shown_names
from guanaco_assets.measurement.replies.conversations import current_set, load_conversation_set
from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.settings import Settings
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.record import Record

_EXAMPLES_A_SIDE = 2
_OPERATOR = Submitter("", is_admin=True)


def read_comparison(installation: Installation, ids: Sequence[str], reader: Submitter | None = _OPERATOR) -> Comparison:
    """With only what that reader may see, and under the ids that they know. None stands for a visitor."""
    pairs = list(combinations(ids, 2))
    with installation.registry.read() as registry:
        submissions = [one for one in map(registry.submissions.find, ids) if one]
        settings = settings_for(registry, installation.settings, submissions)
        set_version = conversations_now(registry, settings) or ""
        own = {one.id for one in submissions if owns(reader, one)}
        viewer = Viewer(registry, settings, reader)
        models = list(map(viewer.record, records(installation, registry, submissions)))
        judge = current_judge(registry, settings)
        board = {one.name: one for one in viewer.rows(judged_rows(registry, settings))}
        battles = {name: registry.judged.of(judge, name) if judge else [] for name in ids}
        outcomes = registry.judged.outcomes(judge, ids) if judge else {}
        votes = [met for a, b in pairs if (met := head_to_head(registry, a, b, settings.voter_cap))]
        scores = PairedReader(registry, settings)
        paired = {(a, b): _paired(scores, a, b, is_owner={a, b} <= own) for a, b in pairs}
        between = {(a, b): [one for one in battles[a] if one.opponent_of(a) == b] for a, b in pairs}
        replies = {name: registry.replies.shown(name, set_version) for name in ids}
        # Replies are their owner's alone.
        telling = {(a, b): list(_telling(a, b, between[a, b], replies)) for a, b in pairs if {a, b} <= own}
        conversations = registry.replies.conversations(set_version, {key for one in telling.values() for key, _ in one})
        rated, gaps = rated_now(registry, ids), judged_gaps(registry, settings, ids)
        networks = registry.ranking.networks(ids)
    tallies = {(a, b): Tally(*outcomes[a][b][:3]) for a, b in pairs if b in outcomes.get(a, ())}
    # From here on, each model has the id that the reader knows. Those with replies to show are the reader's own.
    known = viewer.id_of
    ids, pairs = list(map(known, ids)), [(known(a), known(b)) for a, b in pairs]
    rated = {known(name): viewer.rated(one) for name, one in rated.items()}
    networks = {known(name): one for name, one in networks.items()}
    replies = {known(name): one for name, one in replies.items()}
    paired = {(known(a), known(b)): list(map(viewer.pair, some)) for (a, b), some in paired.items()}
    gaps = {(known(a), known(b)): gap for (a, b), gap in gaps.items()}
    between = {
        (known(a), known(b)): [one._replace(model_a=known(one.model_a), model_b=known(one.model_b)) for one in some]
        for (a, b), some in between.items()
    }
    rates = {one.submission_id: one.judged for one in models}
    found = Comparison(
        names=shown_names(dict.fromkeys(ids) | {one.submission_id: one.model_name for one in models}),
        rated=rated,
        models=models,
        conversations=_conversations(settings, set_version, models, is_admin=viewer.is_admin),
        judge=viewer.text(judge.name) if judge else None,
        judged=[rates[a][b] for a, b in pairs if b in rates.get(a, ())],
        judged_tallies={(known(a), known(b)): tally for (a, b), tally in tallies.items()},
        unreadable_battles=sum(one.is_unreadable for some in between.values() for one in some),
        judged_ratings=[board[name] for name in ids if name in board],
        votes=list(map(viewer.pair, votes)),
        paired=[one for some in paired.values() for one in some],
        mean_characters={name: fmean([len(one) for one in replies[name].values() if one] or [0]) for name in rates},
        examples=[
            Example(
                model_a=a,
                model_b=b,
                messages=as_messages(Conversation.model_validate(conversations[key])),
                reply_a=replies[a][key],
                reply_b=replies[b][key],
                winner=winner,
            )
            for (a, b), some in telling.items()
            for key, winner in some
        ],
    )
    sides = _sides(found)
    found.verdicts = [
        _verdict(found, sides[a], sides[b], gaps.get((a, b)), between[a, b], paired[a, b]) for a, b in pairs
    ]
    not_coherent = [name for name in ids if sides[name].coherence == "failed"]
    found.better, found.conclusion = conclusion(found.verdicts, found.names, not_coherent)
    found.frontier = compared_frontier(found, settings, networks)
    return found


def _paired(scores: PairedReader, a: str, b: str, *, is_owner: bool) -> list[Paired]:
    """Others get none of the team's own measures, and no case's id, which may tell what was asked."""
    found = scores.between(a, b, with_cases=is_owner)
    public = (one.model_copy(update={"better": [], "worse": []}) for one in found if one.measure == JUDGED)
    return found if is_owner else list(public)


def _sides(found: Comparison) -> dict[str, Side]:
    sides = {one: Side(one, name, found.rated[one]) for one, name in found.names.items()}
    for record in found.models:
        if not record.hosted and (checked := coherence_verdict(record)) != "passed":
            side = sides[record.submission_id]
            sides[side.id] = side._replace(coherence="failed" if checked == "failed" else "unchecked")
    return sides


def _verdict(
    found: Comparison,
    a: Side,
    b: Side,
    gap: JudgedGap | None,
    battles: Sequence[JudgedBattle],
    paired: Sequence[Paired],
) -> Verdict:
    pair = (a.id, b.id)
    votes = next((one for one in found.votes if (one.model_a, one.model_b) == pair), None)
    rate = next((one for one in found.judged if (one.model_a, one.model_b) == pair), None)
    # Counted over the battles that were decided, since a few very long replies would sway a mean.
    longer_in = sum(
        ((one.length_a > one.length_b) - (one.length_a < one.length_b)) * (1 if one.model_a == a.id else -1)
        for one in battles
        if one.score_a in (0, 1)
    )
    return decide(a, b, Evidence(votes, Judged(gap, rate, found.judged_tallies.get(pair), longer_in > 0), paired))


def _conversations(
    settings: Settings, version: str, models: Sequence[Record], *, is_admin: bool
) -> Conversations | None:
    """None if no model has answered them. Only an admin is told the file's name."""
    samples = [one for model in models if (one := model.sample_replies) and one.conversations_version == version]
    if not samples:
        return None
    name, file = "built-in" if version == _built_in_version() else "custom", settings.conversations_file
    with suppress(RefusedError, OSError):  # A server that only shows results need not have the file.
        name = file.name if is_admin and file and current_set(file)[0] == version else name
    return Conversations(name=name, count=samples[0].conversations, version=version)


@cache
def _built_in_version() -> str:
    return load_conversation_set().version


def _telling(
    a: str, b: str, battles: Sequence[JudgedBattle], replies: dict[str, dict[str, str]]
) -> Iterator[tuple[str, str | None]]:
    """Conversations and their winners: each side's wins that owe least to length, or else a few that differ."""
    decided = [one for one in battles if one.score_a in (0, 1)]
    for winner, loser in ((a, b), (b, a)):
        won = [one.conversation_id for one in decided if one.score_of(winner) == 1]
        won = [key for key in won if key in replies[a] and key in replies[b]]
        won.sort(key=lambda key: (abs(len(replies[winner][key]) - len(replies[loser][key])), key))
        yield from ((key, winner) for key in won[:_EXAMPLES_A_SIDE])
    if not decided:
        left_out = {one.conversation_id for one in battles if one.score_a is None}
        differing = (key for key, one in replies[a].items() if replies[b].get(key, one) != one and key not in left_out)
        yield from ((key, None) for key in islice(differing, _EXAMPLES_A_SIDE))
