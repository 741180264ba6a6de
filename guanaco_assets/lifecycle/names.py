"""Finds the submission that a person means by an id, an alias or a `model_name`, in that order."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.redaction import printable
from guanaco_assets.registry.registry import Transaction

_LISTED = 5


def id_meant(registry: Transaction, given: str, developer_uid: str | None = None, *, by_alias: bool = True) -> str:
    """What finds nothing is returned as it is, for the caller to refuse.

    With a developer, a name finds only their own models. An alias hides a name even where it is not followed.
    """
    if kept := registry.competitors.spellings([printable(given)]).get(given):
        return kept
    if alias := registry.aliases.find(given):
        if by_alias and len(alias.members) > 1:
            raise RefusedError(f"The alias {given} is split among {', '.join(alias.members)}. Name one of them.")
        return next(iter(alias.members), given) if by_alias else given
    named = [] if registry.submissions.was_deleted(given) else registry.submissions.named(given, developer_uid)
    if len(named) > 1:
        more = f" and {len(named) - _LISTED:,} more" * (len(named) > _LISTED)
        listed = f"{', '.join(named[:_LISTED])}{more}"
        raise RefusedError(f"{len(named):,} submissions are named {given}: {listed}. Give the id of one.")
    return named[0] if named else given


def ids_meant(installation: Installation, *given: str, by_alias: bool = True) -> list[str]:
    with installation.registry.read() as registry:
        return [id_meant(registry, one, by_alias=by_alias) for one in given]
