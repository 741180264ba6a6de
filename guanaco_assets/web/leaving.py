"""Stops the work for a client that has left. The server itself only notices that when it has something to send."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

Result = TypeVar("Result")


async def unless_client_leaves(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Cancels the work, and raises `ClientDisconnect`, if the client leaves first. Read the body before this."""
    working, watching = asyncio.create_task(work), asyncio.create_task(_until_it_leaves(request))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        unfinished = working.cancel()
    if unfinished:
        raise ClientDisconnect
    return working.result()


async def _until_it_leaves(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
