"""For probes and Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool

from guanaco_assets.web.api.shapes import Healthy, gives
from guanaco_assets.web.metrics import exposition
from guanaco_assets.web.state import State

router = APIRouter(tags=["Monitoring"])
_UNHEALTHY = "The server cannot write to its database. Check that it runs, and that its disk has room."


@router.get("/health", responses=gives(Healthy))
@router.head("/health", include_in_schema=False)
async def health(state: State) -> Response:
    """503 while the registry cannot be read or written. No restart mends that, so it is no liveness probe."""
    if await state.health.registry_is_up():
        return JSONResponse({"healthy": True})
    return JSONResponse({"healthy": False, "detail": _UNHEALTHY}, 503)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(state: State) -> Response:
    """Submissions, places and the daemon's last tick, for Prometheus."""
    text = await run_in_threadpool(exposition, state.installation, await state.health.registry_is_up())
    return Response(text, media_type=CONTENT_TYPE_LATEST)
