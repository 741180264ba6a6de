"""Turns errors into answers: a page for a browser, OpenAI's form for its routes, and `{"detail": …}` for the rest."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from guanaco_assets.errors import GuanacoError, QuotaError, RefusedError
from guanaco_assets.lifecycle.chat.gate import QueueFullError
from guanaco_assets.lifecycle.competition.battles import SpentTicketError
from guanaco_assets.lifecycle.leases.teardown import LastMemberError
from guanaco_assets.redaction import redact
from guanaco_assets.registry.aliases import UnknownAliasError
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.submission.reply import error_body
from guanaco_assets.validation import wrong_value

EXPECTED = (GuanacoError, HTTPException, RequestValidationError, PoolTimeoutError, ClientDisconnect)
_TRY_AGAIN = {"Retry-After": "5"}
_log = logging.getLogger(__name__)


class Fault(NamedTuple):
    status: int
    message: str
    headers: Mapping[str, str] | None = None


def explain(error: Exception) -> Fault:
    match error:
        case HTTPException(detail="Not Found"):
            return Fault(404, "Nothing is at that address. /docs lists the routes.")
        case HTTPException(status_code=405):
            fix = "In a browser, go back and use the page's buttons; /docs lists the API's routes."
            return Fault(405, f"That address does not take this kind of request. {fix}", error.headers)
        case HTTPException():
            return Fault(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return Fault(400, " ".join(f"{found['loc'][-1]}: {wrong_value(found)}" for found in error.errors()))
        case QueueFullError():
            return Fault(429, str(error), {"Retry-After": str(error.retry_after)})
        case QuotaError():
            return Fault(429, str(error))
        case UnknownAliasError():
            return Fault(404, str(error))
        case SpentTicketError() | LastMemberError():
            return Fault(409, str(error))
        case RefusedError():
            return Fault(400, redact(str(error)))
        case RegistryUnavailableError() | PoolTimeoutError():
            _log.error(redact(str(error)))  # It names the database, which is no caller's business.
            return Fault(503, "The server cannot use its database. Try again in a moment.", _TRY_AGAIN)
        case GuanacoError():
            return Fault(503, redact(str(error)), _TRY_AGAIN)
        case ClientDisconnect():
            return Fault(400, "The request ended early.")
    return Fault(500, "The server met a bug. Its log has the details; please report it.")


def as_json(request: Request, fault: Fault) -> Response:
    openai = request.url.path.startswith("/v1/")
    body = error_body(fault.message, fault.status) if openai else {"detail": fault.message}
    return JSONResponse(body, fault.status, fault.headers)
