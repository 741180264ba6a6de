"""For probes and Prometheus. The installation's state is read from the registry at each scrape."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.fleet import read_fleet
from guanaco_assets.registry.moments import Moment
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
    """Submissions, places and the daemon's last tick, for Prometheus."""
    text = await run_in_threadpool(exposition, state.installation, await state.health.registry_is_up())
    return Response(text, media_type=CONTENT_TYPE_LATEST)


class InstallationCollector(Collector):
    def __init__(self, installation: Installation, registry_up: bool) -> None:
        self._installation = installation
        self._registry_up = registry_up

    def collect(self) -> Iterator[Gauge]:
        try:
            with self._installation.registry.read() as registry:
                fleet, last_tick = read_fleet(registry), registry.moments.get(Moment.LAST_TICK)
        except TransientError:
            fleet = None
        yield Gauge(
            "guanaco_registry_up",
            "1 if the registry could be read and written.",
            self._registry_up and fleet is not None,
        )
        if fleet is None:
            return
        settings = self._installation.settings
        yield Gauge("guanaco_daemon_last_tick_timestamp_seconds", "When the reaper last ran.", last_tick)
        yield _by("status", "guanaco_submissions", "Submissions.", fleet.statuses)
        yield _by("kind", "guanaco_places_held", "Places held.", {"live": fleet.live, "temporary": fleet.temporary})
        yield _by(
            "kind",
            "guanaco_places",
            "Places.",
            {"live": settings.max_live, "temporary": settings.max_temporary},
        )


def _by(label: str, name: str, description: str, values: dict[str, int]) -> Gauge:
    gauge = Gauge(name, description, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def exposition(installation: Installation, registry_up: bool) -> bytes:
    return generate_latest(InstallationCollector(installation, registry_up))
