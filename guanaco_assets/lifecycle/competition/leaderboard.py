"""Refits the leaderboard from the running totals, and says how far behind the votes it is."""

from typing import Any

from guanaco_assets.arena.values import Anchor, PairTotals, Rating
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
        fit = Fit(registry.battles.count(), anchor.name if anchor else None, anchor.rating if anchor else None)
        pairs = [PairTotals(*pair) for pair in registry.battles.pairs()]
        stints = registry.battles.stint_tallies({name for pair in pairs for name in (pair.a, pair.b)})
    from guanaco_assets.arena.ratings import fit_ratings  # SciPy is slow to import, and sensors never need it.

    standings = []
    for one in fit_ratings(pairs, anchor=anchor):
        stint, tally = stints[one.name]
        standings.append(
            Standing(one.name, one.rating, one.low, one.high, one.battles, one.wins, one.connected, stint, *tally)
        )
    with installation.registry.write() as registry:
        registry.leaderboard.store(fit, standings)


def is_behind(registry: Transaction, settings: Settings) -> bool:
    fit, anchor = registry.leaderboard.fit(), _anchor(registry, settings)
    fitted_anchor = Anchor(fit.anchor_model, fit.anchor_rating or 0) if fit.anchor_model else None
    return fit.battles != registry.battles.count() or (fit.battles > 0 and anchor != fitted_anchor)


def refresh_is_due(registry: Transaction, settings: Settings) -> bool:
    """Whether the `leaderboard` asset lacks battles, a change of status, or a fit that a command made."""
    fit = registry.leaderboard.fit()
    return is_behind(registry, settings) or (fit.battles > 0 and not fit.published)


def is_stale(registry: Transaction, settings: Settings) -> bool:
    """Whether the ratings lack too many battles to retire a model by.

    While votes keep coming every fit lacks a few, so lacking a few is stale only once the fit is old.
    """
    fit, battles = registry.leaderboard.fit(), registry.battles.count()
    lacking = battles - fit.battles
    old = registry.now - fit.at > settings.leaderboard_stale_seconds
    return lacking > (0 if old else settings.leaderboard_stale_share * battles)


def leaderboard_rows(registry: Transaction) -> list[dict[str, Any]]:
    """The rated models, best first, with the record's field names. One with no link to the rest has no rank."""
    standings = registry.leaderboard.standings()
    statuses, pinned = registry.competitors.statuses(one.name for one in standings), registry.competitors.pinned()
    return [
        {
            "rank": rank if one.connected else None,
            "name": one.name,
            "status": str(statuses.get(one.name, OUTSIDE)),
            **rating_fields(one),
            **battle_fields(one.battles, one.wins),
            "pinned": one.name in pinned,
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
