"""Notices when all visitors count as one voter, as they do behind a proxy that is not listed."""

from guanaco_assets.figures import counted
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings

VISITOR = "visitor:"  # Begins the voter of a vote that came with no key.
_FIX = "Name the proxy in GUANACO_TRUSTED_PROXIES, have it send X-Forwarded-For, and restart the server."
_FEWEST_VOTES, _TIMES_THE_CAP = 20, 4
_DAY = 86_400


def watch_voters(registry: Transaction, settings: Settings, *, through_unlisted_proxy: bool) -> None:
    """After visitors' votes were stored. A proxy may add no header, so a long run of one voter's votes counts too."""
    enough = max(_FEWEST_VOTES, _TIMES_THE_CAP * settings.voter_cap)
    latest = registry.battles.latest_voters(VISITOR, enough)
    is_one = through_unlisted_proxy or (len(latest) == enough and len(set(latest)) == 1)
    if is_one == bool(registry.moments.get(Moment.ONE_VOTER)):
        return
    registry.moments.set(Moment.ONE_VOTER, registry.now if is_one else 0)
    if is_one:
        registry.alerts.raise_once(f"one_voter:{registry.now // _DAY:.0f}", f"{_notice(settings)} {_FIX}")


def one_voter_notice(registry: Transaction, settings: Settings) -> str:
    """Empty unless the last visitor's vote showed it."""
    return f"{_notice(settings)} {_FIX}" if registry.moments.get(Moment.ONE_VOTER) else ""


def _notice(settings: Settings) -> str:
    return (
        "Visitors' votes reach this server from one address, as they do through a proxy that it does not know, so all "
        f"visitors count as one voter. Only a voter's first {counted(settings.voter_cap, 'vote')} on a model can "
        "count towards retiring it, so their votes retire no model."
    )
