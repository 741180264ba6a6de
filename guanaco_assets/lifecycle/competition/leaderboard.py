"""Refits the leaderboard from the running totals, and says how far behind the votes it is."""

from typing import Any

from guanaco_assets.arena.values import Anchor, Rating, TracedVote
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.leaderboard import Fit, Standing
from guanaco_assets.registry.ranking import OUTSIDE
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings


def refit(installation: Installation) -> None:
    """Fits the ratings anew, unless the stored fit already has every battle and the configured anchor."""
    with installation.registry.read() as registry:
        if not is_behind(registry, installation.settings):
            return
        anchor = _anchor(registry, installation.settings)
        battles, corrections = registry.battles.count(), registry.imports.corrections()
        columns = registry.battles.pair_columns()
        names = {*columns[0], *columns[1]}
        stints, traced = registry.battles.stint_tallies(names), list(map(TracedVote._make, registry.votes.traced()))
        began = {name: stint.began_at for name, stint in registry.competitors.stints(names).items()}
    # SciPy is slow to import, and sensors never need it.
    from guanaco_assets.arena.ratings.fit import capped_ratings, fit_ratings
    from guanaco_assets.arena.ratings.totals import total_columns
    from guanaco_assets.arena.ratings.traced import beyond_the_cap

    pairs, cap, standings = total_columns(*columns), installation.settings.voter_cap, []
    ratings = fit_ratings(pairs, anchor=anchor, traced=traced, cap=cap)
    capped, beyond = capped_ratings(pairs, ratings, traced, cap), beyond_the_cap(traced, began, cap)
    for one in ratings:
        stint, tally = stints[one.name]
        wins, losses, ties = (count - over for count, over in zip(tally, beyond[one.name], strict=True))
        standings.append(
            Standing(
                **vars(one),
                stint=stint,
                stint_wins=wins,
                stint_losses=losses,
                stint_ties=ties,
                capped_rating=capped[one.name],
            )
        )
    fit = Fit(
        battles,
        anchor.name if anchor else None,
        anchor.rating if anchor else None,
        corrections=corrections,
        voter_cap=cap,
    )
    with installation.registry.write() as registry:
        registry.leaderboard.store(fit, standings)


def is_behind(registry: Transaction, settings: Settings) -> bool:
    fit, anchor = registry.leaderboard.fit(), _anchor(registry, settings)
    fitted_anchor = Anchor(fit.anchor_model, fit.anchor_rating or 0) if fit.anchor_model else None
    lacks_battles = fit.battles != registry.battles.count()
    return lacks_battles or _is_unsound(registry, settings) or (fit.battles > 0 and anchor != fitted_anchor)


def _is_unsound(registry: Transaction, settings: Settings) -> bool:
    """Whether the stored fit may count votes that no longer count."""
    fit = registry.leaderboard.fit()
    return fit.corrections != registry.imports.corrections() or (
        fit.battles > 0 and fit.voter_cap != settings.voter_cap
    )


def refresh_is_due(registry: Transaction, settings: Settings) -> bool:
    """Whether the `leaderboard` asset lacks battles, a change of status, or a fit that a command made."""
    fit = registry.leaderboard.fit()
    return is_behind(registry, settings) or (fit.at > 0 and not fit.published)


def is_stale(registry: Transaction, settings: Settings) -> bool:
    """Whether the ratings lack too many battles to retire a model by.

    While votes keep coming every fit lacks a few, so lacking a few is stale only once the fit is old.
    """
    fit, battles = registry.leaderboard.fit(), registry.battles.count()
    lacking = battles - fit.battles
    old = registry.now - fit.at > settings.leaderboard_stale_seconds
    return _is_unsound(registry, settings) or lacking > (0 if old else settings.leaderboard_stale_share * battles)


def leaderboard_rows(registry: Transaction) -> list[dict[str, Any]]:
    """The rated models, best first, with the record's field names. One with no link to the rest has no rank."""
    standings = registry.leaderboard.standings()
    statuses, pinned = registry.competitors.statuses(one.name for one in standings), registry.competitors.pinned()
    named = registry.submissions.names_of(statuses)
    return [
        {
            "rank": rank if one.connected else None,
            "name": one.name,
            "status": str(statuses.get(one.name, OUTSIDE)),
            **rating_fields(one),
            **battle_fields(one.battles, one.wins),
            "pinned": one.name in pinned,
            **rank_fields(one),
            "model_name": named.get(one.name, one.name),
        }
        for rank, one in enumerate(standings, 1)
    ]


def rating_fields(standing: Standing | None) -> dict[str, Any]:
    return {
        "celo_rating": round(standing.rating, 2) if standing else None,
        "celo_rating_low": round(standing.low, 2) if standing else None,
        "celo_rating_high": round(standing.high, 2) if standing else None,
        "connected": standing.connected if standing else None,
    }


def rank_fields(standing: Standing | None) -> dict[str, Any]:
    return {"rank_best": standing and standing.rank_best, "rank_worst": standing and standing.rank_worst}


def battle_fields(battles: int, wins: float) -> dict[str, Any]:
    """The record's counts of battles and wins. A tie is half a win."""
    return {
        "num_battles": battles,
        "num_wins": int(wins) if wins == int(wins) else wins,
        "win_ratio": wins / battles if battles else None,
    }


def as_rating(one: Standing) -> Rating:
    return Rating(one.name, one.rating, one.low, one.high, one.battles, one.wins, one.connected)


def _anchor(registry: Transaction, settings: Settings) -> Anchor | None:
    if not (name := settings.anchor_model):
        return None
    return Anchor(registry.competitors.spellings([name]).get(name, name), settings.anchor_rating)
