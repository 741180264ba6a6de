"""Opens what the settings name: the registry, the weights store and the serving backend."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.identity import identity_of
from guanaco_assets.registry.leases import Lease
from guanaco_assets.registry.registry import Registry
from guanaco_assets.serving.backend import POD_PORT, POD_SCRATCH, Serving
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.settings import Settings
from guanaco_assets.weights.store.weights_store import WeightsStore, open_store
from guanaco_assets.weights.values import StoreLocation


class Installation:
    def __init__(self, settings: Settings, make_s3_client: Callable[[], Any] = lambda: None) -> None:
        self.settings = settings
        self.registry = Registry(settings.registry_url)
        self.serving: Serving = (
            self._cluster() if settings.on_cluster else LocalServing(settings.state_dir / "workers", settings.hardware)
        )
        self.downloads = settings.state_dir / "downloads"
        self._make_s3_client = make_s3_client

    @cached_property
    def store(self) -> WeightsStore:
        in_s3 = self.settings.weights_location.startswith("s3://")
        location = self.store_location("shared").model_copy(update={"cache_dir": self.scratch / "shared" / "weights"})
        return open_store(location, self._make_s3_client() if in_s3 else None)

    @property
    def scratch(self) -> Path:
        """Holds a folder for each worker. Homes that share a scratch disk get a part of it each."""
        if self.settings.scratch_dir is None:
            return self.settings.state_dir / "scratch"
        home = hashlib.sha256(bytes(self.settings.state_dir)).hexdigest()[:12]
        return self.settings.scratch_dir / f"guanaco-{home}"

    def store_location(self, worker: str) -> StoreLocation:
        return StoreLocation(
            uri=self.settings.weights_location,
            s3_endpoint_url=self.settings.s3_endpoint_url,
            s3_addressing=self.settings.s3_addressing,
            cache_dir=self.worker_scratch(worker) / "weights",
        )

    def worker_scratch(self, worker: str) -> Path:
        return POD_SCRATCH if self.settings.on_cluster else self.scratch / worker

    def download_folder(self, submission_id: str) -> Path:
        """Where a model's source is downloaded. On this machine it outlasts a try, so that finished files are kept."""
        return POD_SCRATCH / "downloads" if self.settings.on_cluster else self.downloads / submission_id

    def predictor_options(self, hardware: str) -> dict[str, Any]:
        """Where a predictor listens, and on how many threads its engine runs."""
        threads = self.settings.engine_threads
        if not self.settings.on_cluster:
            return {"threads": threads}
        # A Pod sees all the cores of its node, and may use only its share.
        share = max(int(self.settings.profiles[hardware].cpus), 1)
        return {"threads": threads or share, "host": "0.0.0.0", "port": POD_PORT}

    def known_hardware(self, name: str | None) -> str:
        settings = self.settings
        if name is None or name == settings.hardware or (settings.on_cluster and name in settings.profiles):
            return name or settings.hardware
        if settings.on_cluster:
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
        return {"name": name or self.settings.hardware, "site": self.site, "placed_at": None}

    @property
    def site(self) -> str:
        """Where workers run: on this machine, or in a cluster's namespace."""
        settings = self.settings
        return f"{settings.serving}, in the namespace {settings.namespace}" if settings.on_cluster else "local"

    def require_own_site(self, leases: Iterable[Lease]) -> None:
        """Refuses leases whose workers were started somewhere else than these settings say.

        Looked for in the wrong place, a worker would seem gone, and be left running with no lease.
        """
        for lease in leases:
            if (site := (lease.hardware or {}).get("site", self.site)) != self.site:
                raise RefusedError(
                    f"{lease.id} was started with the serving {site}, and these settings say {self.site}. Set "
                    "GUANACO_SERVING and GUANACO_NAMESPACE as they were; to change them, tear every model down first."
                )

    def _cluster(self) -> Serving:
        from guanaco_assets.serving.cluster.naming import NAME_AND_NAMESPACE, SHORTEST_NAME
        from guanaco_assets.serving.cluster.serving import ClusterServing

        settings, longest = self.settings, NAME_AND_NAMESPACE - SHORTEST_NAME
        lacking = {
            "GUANACO_IMAGE, built from the Dockerfile": not settings.image,
            "GUANACO_WEIGHTS_URI=s3://bucket/prefix/, since Pods cannot read a folder here": (
                not settings.weights_location.startswith("s3://")
            ),
            f"a GUANACO_NAMESPACE of at most {longest} characters, to fit KServe's host names": (
                settings.serving == "kserve" and len(settings.namespace) > longest
            ),
        }
        if needed := [what for what, lacks in lacking.items() if lacks]:
            raise RefusedError(f"GUANACO_SERVING={settings.serving} needs {'; and '.join(needed)}.")
        return ClusterServing(settings, cache(partial(identity_of, self.registry)))
