"""Refits the leaderboard from the running totals, and says how far behind the votes it is."""

from collections.abc import Sequence

from guanaco_assets.arena.values import Anchor, Rating, TracedVote
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.leaderboard import Fit, Standing
from guanaco_assets.registry.ranking import OUTSIDE
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import Ranked, Rated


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


def leaderboard_rows(registry: Transaction) -> list[Ranked]:
    """The rated models, best first. One with no link to the rest has no rank."""
    return ranked(registry, registry.leaderboard.standings())


def ranked(registry: Transaction, ratings: Sequence[Rating | Standing]) -> list[Ranked]:
    statuses, pinned = registry.competitors.statuses(one.name for one in ratings), registry.competitors.pinned()
    named = registry.submissions.names_of(statuses)
    return [
        Ranked(
            rank=rank if one.connected else None,
            name=one.name,
            status=statuses.get(one.name, OUTSIDE),
            **vars(as_rated(one, one.battles, one.wins, pinned=one.name in pinned)),
            model_name=named.get(one.name, one.name),
        )
        for rank, one in enumerate(ratings, 1)
    ]


def rated_now(registry: Transaction, names: Sequence[str]) -> dict[str, Rated]:
    """The counts are of this moment, and the rating is the latest fit's."""
    tallies, ratings = registry.battles.tallies(names), registry.leaderboard.of(names)
    pinned, found = registry.competitors.pinned(), {}
    for name in names:
        tally = tallies.get(name, Tally())
        found[name] = as_rated(ratings.get(name), tally.battles, tally.wins + tally.ties / 2, pinned=name in pinned)
    return found


def as_rated(rating: Rating | Standing | None, battles: int, wins: float, *, pinned: bool = False) -> Rated:
    return Rated(
        celo_rating=round(rating.rating, 2) if rating else None,
        celo_rating_low=round(rating.low, 2) if rating else None,
        celo_rating_high=round(rating.high, 2) if rating else None,
        connected=rating.connected if rating else None,
        num_battles=battles,
        num_wins=int(wins) if wins == int(wins) else wins,
        win_ratio=wins / battles if battles else None,
        pinned=pinned,
        rank_best=rating.rank_best if rating else None,
        rank_worst=rating.rank_worst if rating else None,
    )


def as_rating(one: Standing) -> Rating:
    return Rating(one.name, one.rating, one.low, one.high, one.battles, one.wins, one.connected)


def _anchor(registry: Transaction, settings: Settings) -> Anchor | None:
    if not (name := settings.anchor_model):
        return None
    return Anchor(registry.competitors.spellings([name]).get(name, name), settings.anchor_rating)
