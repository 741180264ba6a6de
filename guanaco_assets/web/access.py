"""Who is calling the API, and whether they may."""

from typing import Annotated

from anyio import to_thread
from fastapi import Depends, HTTPException, Request
from fastapi.security import APIKeyHeader, HTTPBearer

from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.views.viewer import owns, submission_named
from guanaco_assets.redaction import printable
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.web.state import ServerState, state_of

_BEARER = HTTPBearer(auto_error=False, scheme_name="bearer")
_DEVELOPER_KEY = APIKeyHeader(name="developer_key", auto_error=False, scheme_name="developer_key")


def _secret(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return (secret if scheme.lower() == "bearer" else request.headers.get("developer_key", "")).strip()


async def _holder(request: Request) -> Submitter | None:
    return await (await state_of(request)).key_holder(secret) if (secret := _secret(request)) else None


async def anyone(request: Request) -> Submitter | None:
    """Where no key is needed, a wrong one counts as none, and so does an alias's."""
    caller = await _holder(request)
    return None if caller and caller.alias else caller


async def key_holder(
    request: Request,
    # These two only name the headers in the OpenAPI document.
    _bearer: Annotated[object, Depends(_BEARER)],
    _developer_key: Annotated[object, Depends(_DEVELOPER_KEY)],
) -> Submitter:
    if caller := await _holder(request):
        return caller
    fault = "That key is unknown or was revoked" if _secret(request) else "Send a key, as `Authorization: Bearer KEY`"
    mend = "An operator makes one with `guanaco keys create NAME`"
    raise HTTPException(401, f"{fault}. {mend}.", {"WWW-Authenticate": "Bearer"})


KeyHolder = Annotated[Submitter, Depends(key_holder)]  # An alias's key too.


async def developer(caller: KeyHolder) -> Submitter:
    if caller.alias:
        raise only_for_its_alias(caller)
    return caller


Anyone = Annotated[Submitter | None, Depends(anyone)]
Developer = Annotated[Submitter, Depends(developer)]


def require_admin(caller: Submitter) -> None:
    if not caller.is_admin:
        raise HTTPException(403, "This needs an admin's key, from `guanaco keys create NAME --admin`.")


def only_for_its_alias(caller: Submitter) -> HTTPException:
    return HTTPException(
        403, f'This key can only chat with `"model": "{caller.alias}"`, and post feedback on the models that answered.'
    )


def may_use(caller: Submitter, alias: str) -> bool:
    return caller.is_admin or caller.alias == alias


def require_use(caller: Submitter, alias: str) -> None:
    if not may_use(caller, alias):
        raise HTTPException(403, f"This needs a key from `guanaco keys create NAME --alias {alias}`, or an admin's.")


def no_such_submission(submission_id: str) -> HTTPException:
    return HTTPException(404, f"There is no submission {printable(submission_id)[:80]}. Check the id.")


def visible(registry: Transaction, caller: Submitter | None, given: str) -> Submission:
    """By its id, by the name of one of the caller's own, or for an admin by an alias.

    One that the caller may not see gets the very answer of one that does not exist.
    """
    meant = id_meant(registry, given, caller.developer_uid, by_alias=caller.is_admin) if caller else given
    if submission := submission_named(registry, caller, meant) or registry.submissions.find_public(given):
        return submission
    if caller and (submission := _own_by_name(registry, caller, given)):
        return submission
    raise no_such_submission(given)


def _own_by_name(registry: Transaction, caller: Submitter, given: str) -> Submission | None:
    """A private model's id does not hide a name, or a developer could find ids by giving their own models names."""
    if registry.aliases.find(given) or not registry.competitors.spellings([printable(given)]):
        return None
    named = registry.submissions.named(given, caller.developer_uid)
    return registry.submissions.find(named[0]) if len(named) == 1 else None


def own(registry: Transaction, caller: Submitter, given: str) -> Submission:
    if not owns(caller, submission := visible(registry, caller, given)):
        raise HTTPException(403, f"{submission.public_id} is another developer's. This needs their key, or an admin's.")
    return submission


async def require_own(state: ServerState, caller: Submitter, submission_id: str) -> Submission:
    def look_up() -> Submission:
        with state.registry.read() as registry:
            return own(registry, caller, submission_id)

    return await to_thread.run_sync(look_up, limiter=state.lookup_threads)
