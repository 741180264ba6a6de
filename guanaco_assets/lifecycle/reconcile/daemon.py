"""Knows from its ticks whether Dagster's daemon is running."""

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings

# Sensors tick every 5 s or so. A longer silence than this is a stopped daemon, or a machine that slept.
SILENCE_SECONDS = 30


def daemon_is_running(registry: Transaction) -> bool:
    last_tick = registry.moments.get(Moment.LAST_TICK)
    return last_tick > registry.moments.get(Moment.DAEMON_STOPPED) and registry.now - last_tick < SILENCE_SECONDS


def note_tick(registry: Transaction, settings: Settings) -> bool:
    """Records the daemon's tick, and says whether an expired lease now means a dead process. After the daemon was
    away, holders first get one lease period to renew.
    """
    if not daemon_is_running(registry):
        registry.moments.set(Moment.REAPER_WAITS_UNTIL, registry.now + settings.lease_seconds)
    registry.moments.set(Moment.LAST_TICK, registry.now)
    return registry.now >= registry.moments.get(Moment.REAPER_WAITS_UNTIL)


def note_stop(installation: Installation) -> None:
    with installation.registry.write() as registry:
        registry.moments.set(Moment.DAEMON_STOPPED, registry.now)
