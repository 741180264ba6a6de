"""The ratings and win rates that come from the battle judge. People's votes have no part in them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import fields
from itertools import permutations
from statistics import fmean

from guanaco_assets.arena.rules.judged import judged_gap
from guanaco_assets.arena.values import JudgedGap, Lead, Meeting, Rating
from guanaco_assets.lifecycle.competition.leaderboard import ranked
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.registry.judged import JudgeInUse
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

    fought = defaultdict(list)
    for place, one in enumerate(battles):
        fought[one.model_a].append(place)
        fought[one.model_b].append(place)
    tested, recent = {}, {}
    for name, own in fought.items():
        # A vendor's large model may beat every submission, and that does not make each of them worse than the rest.
        with_peers = [place for place in own if battles[place].opponent_of(name) not in hosted] or own
        recent[name] = [place for place in with_peers if battles[place].at >= stints[name].began_at]
        tested[name] = recent[name] or with_peers
    meetings = [
        Meeting(one.model_a, one.model_b, one.conversation_id, one.score_a or 0, one.length_a, one.length_b)
        for one in battles
    ]
    rows = []
    for rating in fit_judged(meetings, tested):
        name = rating.name
        met = (battles[place] for place in fought[name])
        characters = fmean(one.length_a if one.model_a == name else one.length_b for one in met)
        stint = stints[name].generation if recent[name] else None  # The deployment that `overall` speaks of.
        rows.append({**vars(rating), "characters": characters, "stint": stint})
    with installation.registry.write() as registry:
        registry.judged.store_board(judge, rows)


def judged_leads(registry: Transaction, judge: JudgeInUse, names: Collection[str]) -> dict[tuple[str, str], Lead]:
    """For every ordered pair of those models that the judge's battles link, as of the last fit.

    A board that an earlier version stored has no leads, and shows nothing until it is fitted again.
    """
    rows = [one for one in registry.judged.board(judge) if one["name"] in names and "leads" in one]
    found = {}
    for one, other in permutations(rows, 2):
        if direct := one["leads"].get(other["name"]):
            found[one["name"], other["name"]] = Lead(*direct)
        elif one["group"] == other["group"]:
            # Covariances are stored only for models that have met. Whatever it is, the margin is at most the sum.
            margin = sum(row["high"] - row["rating"] for row in (one, other))
            found[one["name"], other["name"]] = Lead(one["rating"] - other["rating"], margin)
    return found


def judged_gaps(registry: Transaction, settings: Settings, names: Collection[str]) -> dict[tuple[str, str], JudgedGap]:
    """What the current judge's battles show of each ordered pair of those models that they link."""
    judge = current_judge(registry, settings)
    return {pair: judged_gap(lead) for pair, lead in (judged_leads(registry, judge, names) if judge else {}).items()}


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
