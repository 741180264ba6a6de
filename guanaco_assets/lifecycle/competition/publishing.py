"""Makes a model public, for good, once it is in the arena."""

from guanaco_assets.lifecycle.competition.gate import why_kept_out
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings


def publish_entrants(installation: Installation) -> None:
    """Being in the arena is worked out when asked, so whatever may let a model in, or shows the field, calls this."""
    with installation.registry.read() as registry:
        if not _entrants(registry, installation.settings):
            return
    with installation.registry.write() as registry:
        registry.submissions.publish(_entrants(registry, installation.settings))


def _entrants(registry: Transaction, settings: Settings) -> list[Submission]:
    return [one for one in registry.submissions.deployed_in_private() if not why_kept_out(registry, settings, one)]
