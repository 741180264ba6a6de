"""Reads from the registry what a comparison needs."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from statistics import fmean

from guanaco_assets.lifecycle.competition.judged_board import judged_rows
from guanaco_assets.lifecycle.competition.leaderboard import rated_now
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.lifecycle.views.comparison.frontier import compared_frontier
from guanaco_assets.lifecycle.views.comparison.values import Comparison, Example
from guanaco_assets.lifecycle.views.comparison.verdict import conclusion
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.replies import first_replies
from guanaco_assets.lifecycle.views.votes import head_to_head
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation

_EXAMPLES_A_SIDE = 2


def read_comparison(installation: Installation, names: Sequence[str], set_version: str) -> Comparison:
    settings, pairs = installation.settings, list(combinations(names, 2))
    with installation.registry.read() as registry:
        models = records(installation, registry, [registry.submissions.get(name) for name in names])
        judge, board = current_judge(registry, settings), {one.name: one for one in judged_rows(registry, settings)}
        battles = {
            name: registry.judged.of(judge, name) if judge and judge.set_version == set_version else []
            for name in names
        }
        votes = [met for a, b in pairs if (met := head_to_head(registry, a, b, settings.voter_cap))]
        replies = {name: first_replies(registry, name, set_version) for name in names}
        conversations = registry.replies.conversations(set_version)
    between = {(a, b): [one for one in battles[a] if one.opponent_of(a) == b] for a, b in pairs}
    rates = {one.submission_id: one.judged for one in models}
    found = Comparison(
        rated={one.submission_id: one for one in models},
        models=models,
        judge=judge.name if judge else None,
        judged=[rates[a][b] for a, b in pairs if b in rates[a]],
        unreadable_battles=sum(one.is_unreadable for some in between.values() for one in some),
        judged_ratings=[board[name] for name in names if name in board],
        votes=votes,
        mean_characters={name: fmean(map(len, replies[name].values() or [""])) for name in names},
        examples=[
            Example(
                model_a=a,
                model_b=b,
                messages=as_messages(Conversation.model_validate(conversations[key])),
                reply_a=replies[a][key],
                reply_b=replies[b][key],
                winner=winner,
            )
            for a, b in pairs
            for key, winner in _telling(a, b, between[a, b], replies)
        ],
    )
    found.better, found.conclusion = conclusion(found)
    found.frontier = compared_frontier(found, settings)
    return found


def read_votes_between(installation: Installation, a: str, b: str) -> Comparison:
    """The part of a comparison that needs only people's votes, which is all that an outside model has."""
    with installation.registry.read() as registry:
        met = head_to_head(registry, a, b, installation.settings.voter_cap)
        found = Comparison(rated=rated_now(registry, [a, b]), votes=[met] if met else [])
    found.better, found.conclusion = conclusion(found)
    return found


def _telling(
    a: str, b: str, battles: Sequence[JudgedBattle], replies: dict[str, dict[str, str]]
) -> Iterator[tuple[str, str | None]]:
    """Conversations and their winners: each side's wins that owe least to length, or else a few that differ."""
    decided = [one for one in battles if one.score_a in (0, 1)]
    for winner, loser in ((a, b), (b, a)):
        won = [one.conversation_id for one in decided if one.score_of(winner) == 1]
        won.sort(key=lambda key: (abs(len(replies[winner][key]) - len(replies[loser][key])), key))
        yield from ((key, winner) for key in won[:_EXAMPLES_A_SIDE])
    if not decided:
        differing = (key for key, reply in replies[a].items() if replies[b].get(key, reply) != reply)
        yield from ((key, None) for key in islice(differing, _EXAMPLES_A_SIDE))
