"""Finds the owner of an API key, and makes the sign-in link for the first admin, who has no key yet."""

from collections.abc import Sequence

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.submissions import Submitter


def key_holders(installation: Installation, secrets: Sequence[str]) -> list[Submitter | None]:
    with installation.registry.read() as registry:
        holders = {secret: key.submitter for secret in set(secrets) if (key := registry.keys.find(secret))}
    return [holders.get(secret) for secret in secrets]


def admin_link(installation: Installation, name: str) -> str | None:
    """Makes the secret of a sign-in link, the first time and whenever no admin has another way in."""
    with installation.registry.write() as registry:
        has_a_way_in = registry.keys.an_admin_has_one() or registry.sessions.an_admin_has_one()
        if has_a_way_in and registry.keys.made_a_link():
            return None
        return registry.sessions.new_link(registry.keys.create_for_link(name))
