"""For probes and Prometheus. The installation's state is read from the registry at each scrape."""

from contextlib import suppress
from functools import partial

from anyio import to_thread
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.fleet import read_fleet
from guanaco_assets.registry.moments import Moment
from guanaco_assets.web.alias_metrics import AliasMetrics, read_aliases
from guanaco_assets.web.api.shapes import Healthy, gives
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
    """Submissions, places, aliases and the daemon's last tick, for Prometheus. It needs no key, so names no model."""
    registry_up, threads = await state.health.registry_is_up(), state.metrics_threads
    text = await to_thread.run_sync(exposition, state.installation, registry_up, limiter=threads)
    aliases = await to_thread.run_sync(read_aliases, state.installation, limiter=threads)
    text += generate_latest(AliasMetrics(state, aliases))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def exposition(installation: Installation, registry_up: bool) -> bytes:
    settings, gauges, fleet = installation.settings, CollectorRegistry(), None
    with suppress(TransientError), installation.registry.read() as registry:
        last_tick, fleet = registry.moments.get(Moment.LAST_TICK), read_fleet(registry)
    gauge = partial(Gauge, registry=gauges)
    gauge("guanaco_registry_up", "1 if the registry could be read and written.").set(registry_up and fleet is not None)
    if fleet:
        gauge("guanaco_daemon_last_tick_timestamp_seconds", "When the reaper last ran.").set(last_tick)
        held = {"live": fleet.live, "temporary": fleet.temporary}
        places = {"live": settings.max_live, "temporary": settings.max_temporary}
        _fill(gauge("guanaco_submissions", "Submissions.", ["status"]), fleet.statuses)
        _fill(gauge("guanaco_places_held", "Places held.", ["kind"]), held)
        _fill(gauge("guanaco_places", "Places.", ["kind"]), places)
    return generate_latest(gauges)


def _fill(gauge: Gauge, by_label: dict[str, int]) -> None:
    for label, value in by_label.items():
        gauge.labels(label).set(value)
