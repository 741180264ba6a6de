"""Acts on an alias whose members answer none of its chats. Only the server knows that, if they are still deployed."""

import time
from dataclasses import dataclass, field

from guanaco_assets.lifecycle.aliases.fallback import rescue
from guanaco_assets.lifecycle.aliases.moves import moving
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.aliases import Members
from guanaco_assets.submission.status import Status

_ALERT_SECONDS = 60
_FALL_BACK_SECONDS, _FALL_BACK_CHATS = 300, 5  # A host's short outage must not move the alias.


@dataclass
class Outage:
    alias: str
    members: Members
    since: float = field(default_factory=time.time)
    chats: int = 0
    _acted_at: float = 0

    def count_a_chat(self) -> bool:
        """Whether it is time to `act_on` it, which is at most once a minute."""
        self.chats += 1
        if is_due := time.time() - max(self.since, self._acted_at) >= _ALERT_SECONDS:
            self._acted_at = time.time()
        return is_due


def act_on(installation: Installation, outage: Outage) -> None:
    """Our own endpoints are the reaper's to restart or give up. Nothing else would ever give up a host."""
    seconds = time.time() - outage.since
    why = f"No chat was answered by {' or '.join(outage.members)} for {seconds:.0f} s. The server's log has the cause."
    with moving(installation, "server") as mover:
        registry = mover.registry
        if (alias := registry.aliases.get(outage.alias)).members != outage.members:
            return
        registry.alerts.raise_once(
            f"outage:{alias.name}:{outage.since}",
            f"The alias {alias.name} has no working member. {why} Former members that are running stand in.",
        )
        awaited = registry.aliases.waiting(alias.name) or any(
            one.needs_endpoint and one.status in (Status.PENDING, Status.DEPLOYED)
            for one in registry.submissions.among(alias.members)
        )
        is_lasting = seconds >= _FALL_BACK_SECONDS and outage.chats >= _FALL_BACK_CHATS
        if is_lasting and not awaited:
            rescue(mover, alias, why)
