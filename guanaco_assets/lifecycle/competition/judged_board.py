"""The ratings and win rates that come from the battle judge. People's votes have no part in them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields
from itertools import permutations
from statistics import fmean
from typing import Any, Literal

from guanaco_assets.arena.rules.retirement import by_conversation
from guanaco_assets.arena.values import JudgedGap, Meeting, Rating
from guanaco_assets.lifecycle.competition.judged_rates import judged_win_rates
from guanaco_assets.lifecycle.competition.leaderboard import ranked
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.registry.competitors import Stint
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import RankedByJudge

NO_JUDGE = (
    "No battle judge is set. Name a strong chat model or a reward model in GUANACO_BATTLE_JUDGE, and its server, "
    "if it has one, in GUANACO_BATTLE_JUDGE_URL."
)


def why_empty(settings: Settings) -> str:
    return "No battle has been judged yet. That takes two models with replies." if settings.battle_judge else NO_JUDGE


def refit_judged(installation: Installation) -> None:
    with installation.registry.read() as registry:
        judge = current_judge(registry, installation.settings)
        if judge is None or judge.fitted == judge.revision:
            return
        battles = list(registry.judged.decided(judge))
        stints = registry.competitors.stints({name for one in battles for name in (one.model_a, one.model_b)})
        hosted = {one.id for one in registry.submissions.hosted()}
    from guanaco_assets.arena.ratings.judged import fit_judged  # Brings SciPy, which is slow to import.

    ratings = fit_judged(
        [
            Meeting(one.model_a, one.model_b, one.conversation_id, one.score_a or 0, one.length_a, one.length_b)
            for one in battles
        ]
    )
    fought = defaultdict(list)
    for one in battles:
        fought[one.model_a].append(one)
        fought[one.model_b].append(one)
    points = {one.name: one.rating for one in ratings}
    rows = []
    for rating in ratings:
        name, own = rating.name, fought[rating.name]
        # A vendor's large model may beat every submission, and that does not make each of them worse than the rest.
        with_peers = [one for one in own if one.opponent_of(name) not in hosted]
        characters = fmean(one.length_a if one.model_a == name else one.length_b for one in own)
        evidence = _evidence(name, with_peers or own, stints[name], points)
        rows.append({**vars(rating), "characters": characters, **evidence})
    with installation.registry.write() as registry:
        registry.judged.store_board(judge, rows)


def _evidence(name: str, battles: Sequence[JudgedBattle], stint: Stint, points: dict[str, float]) -> dict[str, Any]:
    """Kept with the rating, so that a retirement rests on one view of the battles."""
    recent = [one for one in battles if one.at >= stint.began_at]
    return {
        "opponents_rating": fmean(points[one.opponent_of(name)] for one in recent or battles),
        "stint": stint.generation,
        "stint_tally": by_conversation((one.conversation_id, one.score_of(name) or 0) for one in recent),
    }


def judged_gaps(registry: Transaction, settings: Settings, names: Collection[str]) -> dict[tuple[str, str], JudgedGap]:
    """For every ordered pair of those models that the judge's battles link, as of the last fit."""
    judge = current_judge(registry, settings)
    board = {one["name"]: one for one in (registry.judged.board(judge) if judge else ()) if one["name"] in names}
    rates, found = judged_win_rates(registry, settings, list(board)), {}
    for a, b in permutations(board, 2):
        if not ((rate := rates[a].get(b)) or (board[a]["connected"] and board[b]["connected"])):
            continue
        difference = board[a]["rating"] - board[b]["rating"]
        margin = sum(board[one]["high"] - board[one]["rating"] for one in (a, b))
        finding: Literal["better", "worse", "close", "length"] = "close"
        if abs(difference) > margin:
            finding = "better" if difference > 0 else "worse"
        elif rate and not (rate.low or 0) <= 0.5 <= (rate.high or 1):
            finding = "length"
        found[a, b] = JudgedGap(difference, difference - margin, difference + margin, finding)
    return found


def judged_rows(registry: Transaction, settings: Settings) -> list[RankedByJudge]:
    """The rated models, best first, with the fields of people's leaderboard and their rating on it."""
    if not (judge := current_judge(registry, settings)):
        return []
    board = {one["name"]: one for one in registry.judged.board(judge)}
    statuses, by_people = registry.competitors.statuses(board), registry.leaderboard.of(board)
    people = {name: round(one.rating, 2) for name, one in by_people.items() if one.connected}
    ratings = [Rating(*(one[field.name] for field in fields(Rating))) for one in board.values()]
    return [
        RankedByJudge(
            **vars(row),
            mean_characters=round(board[row.name]["characters"]),
            people_rating=people.get(row.name),
            judge=judge.name,
        )
        for row in ranked(registry, [one for one in ratings if one.name in statuses])
    ]
