"""Opens what the settings name: the registry, the weights store and the serving backend."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.leases import Lease
from guanaco_assets.registry.registry import Registry, identity_of
from guanaco_assets.serving.backend import POD_PORT, POD_SCRATCH, Serving
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.settings import Settings
from guanaco_assets.weights.store.weights_store import WeightsStore, open_store
from guanaco_assets.weights.values import StoreLocation


class Installation:
    def __init__(self, settings: Settings, make_s3_client: Callable[[], Any] = lambda: None) -> None:
        self.settings = settings
        self.registry = Registry(settings.registry_url)
        self.identity = cache(partial(identity_of, self.registry))
        self.serving = self.serving_of(self.identity)
        self.downloads = settings.state_dir / "downloads"
        self._make_s3_client = make_s3_client

    @cached_property
    def store(self) -> WeightsStore:
        in_s3 = self.settings.weights_location.startswith("s3://")
        location = store_of(self.settings, self.scratch / "shared" / "weights")
        return open_store(location, self._make_s3_client() if in_s3 else None)

    @property
    def scratch(self) -> Path:
        """Holds a folder for each worker. Homes that share a scratch disk get a part of it each."""
        if self.settings.scratch_dir is None:
            return self.settings.state_dir / "scratch"
        home = hashlib.sha256(bytes(self.settings.state_dir)).hexdigest()[:12]
        return self.settings.scratch_dir / f"guanaco-{home}"

    def store_location(self, worker: str) -> StoreLocation:
        return store_of(self.settings, self.worker_scratch(worker) / "weights")

    def worker_scratch(self, worker: str) -> Path:
        return self.scratch / worker if self.settings.backend.sees_local_files else POD_SCRATCH

    def download_folder(self, submission_id: str) -> Path:
        """Where a model's source is downloaded. On this machine it outlasts a try, so that finished files are kept."""
        return self.downloads / submission_id if self.settings.backend.sees_local_files else POD_SCRATCH / "downloads"

    def predictor_options(self, hardware: str) -> dict[str, Any]:
        """Where a predictor listens, and on how many threads its engine runs."""
        threads = self.settings.engine_threads
        if not (profile := self.settings.profile_of(hardware)):
            return {"threads": threads}
        # A Pod sees all the cores of its node, and may use only its share.
        return {"threads": threads or max(int(profile.cpus), 1), "host": "0.0.0.0", "port": POD_PORT}

    def known_hardware(self, name: str | None) -> str:
        settings = self.settings
        if name is None or name == settings.hardware or (settings.backend.has_profiles and name in settings.profiles):
            return name or settings.hardware
        if settings.backend.has_profiles:
            raise RefusedError(
                f"There is no hardware profile {name}. Use {' or '.join(sorted(settings.profiles))}, or add it to "
                "GUANACO_HARDWARE_PROFILES for this command and for Dagster's runs."
            )
        raise RefusedError(
            f"The only hardware here is {settings.hardware}. If the machine has changed, "
            f"set GUANACO_HARDWARE={name} for this command and for `guanaco up`."
        )

    def wanted_hardware(self, name: str | None = None) -> dict[str, Any]:
        """What a lease says of its hardware until its worker has a machine."""
        return {"name": name or self.settings.hardware, "site": self.serving.site, "placed_at": None}

    def require_own_site(self, leases: Iterable[Lease]) -> None:
        """Refuses leases whose workers were started somewhere else than these settings say.

        Looked for in the wrong place, a worker would seem gone, and be left running with no lease.
        """
        ours = self.serving.site
        for lease in leases:
            if (site := (lease.hardware or {}).get("site", ours)) != ours:
                raise RefusedError(
                    f"{lease.id} was started with the serving {site}, and these settings say {ours}. Set "
                    "GUANACO_SERVING and GUANACO_NAMESPACE as they were; to change them, tear every model down first."
                )

    def serving_of(self, home: Callable[[], str]) -> Serving:
        if self.settings.serving == "local":
            return LocalServing(self.settings.state_dir / "workers", self.settings.hardware)
        from guanaco_assets.serving.cluster.serving import open_cluster

        return open_cluster(self.settings, home)


def store_of(settings: Settings, cache_dir: Path | None = None) -> StoreLocation:
    """Intake reads sources in S3 and kept copies where they lie, and so needs no `cache_dir`."""
    return StoreLocation(
        uri=settings.weights_location,
        s3_endpoint_url=settings.s3_endpoint_url,
        s3_addressing=settings.s3_addressing,
        cache_dir=cache_dir or settings.state_dir / "scratch",
    )
