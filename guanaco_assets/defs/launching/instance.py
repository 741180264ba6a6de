"""The Dagster instance of a home, which commands, the daemon and the UI all share."""

import os
from contextlib import closing

import dagster as dg
from filelock import FileLock

from guanaco_assets.defs.launching.instance_file import URL_VARIABLE, write_instance_file
from guanaco_assets.defs.upkeep.pool import size_pool
from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.registry import Registry
from guanaco_assets.settings import Settings


def open_instance(settings: Settings) -> dg.DagsterInstance:
    """Opens the home's Dagster instance, and points this process and its children at it."""
    with closing(Registry(settings.registry_url)) as registry, registry.read():
        pass  # A database that cannot be reached is explained here. Dagster would only keep trying.
    folder = settings.state_dir / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["DAGSTER_HOME"] = str(folder)
    if settings.database_url:
        os.environ[URL_VARIABLE] = settings.registry_url
    # Two processes that both find Dagster's tables missing would both try to make them.
    with FileLock(folder / "setup.lock"):
        write_instance_file(folder / "dagster.yaml", settings)
        try:
            instance = dg.DagsterInstance.from_config(str(folder))
        except (dg.DagsterInvalidConfigError, dg.DagsterInvariantViolationError) as error:
            raise RefusedError(
                f"Dagster cannot use {folder / 'dagster.yaml'}. Mend it, or delete it. {error}"
            ) from None
        instance.get_runs(limit=1)  # Storage makes its tables when it is first used.
        size_pool(instance, settings)
    return instance
