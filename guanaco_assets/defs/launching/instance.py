"""The Dagster instance of a home, which commands, the daemon and the UI all share."""

import os
from contextlib import closing
from importlib.resources import files

import dagster as dg
import yaml
from filelock import FileLock

from guanaco_assets.defs.names import MEASUREMENT_POOL
from guanaco_assets.registry.registry import Registry
from guanaco_assets.settings import Settings

_URL_VARIABLE = "DAGSTER_POSTGRES_URL"
_HEADER = "# Guanaco writes this file anew from its settings. Changes made here are lost.\n"


def open_instance(settings: Settings) -> dg.DagsterInstance:
    """Also points this process's environment, and so its children, at the instance."""
    with closing(Registry(settings.registry_url)) as registry, registry.read():
        pass  # A database that cannot be reached is explained here. Dagster would only keep trying.
    folder = settings.state_dir / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["DAGSTER_HOME"] = str(folder)
    text = _HEADER + files("guanaco_assets.defs.launching").joinpath("dagster.yaml").read_text()
    if settings.database_url:
        # By way of a variable, so that the password is in no file and no process's arguments.
        os.environ[_URL_VARIABLE] = settings.registry_url
        text += "\n" + yaml.safe_dump({"storage": {"postgres": {"postgres_url": {"env": _URL_VARIABLE}}}})
    config = folder / "dagster.yaml"
    # Two processes that both find Dagster's tables missing would both try to make them.
    with FileLock(folder / "setup.lock"):
        if not config.exists() or config.read_text() != text:
            draft = config.with_suffix(".draft")
            draft.write_text(text)
            draft.replace(config)
        instance = dg.DagsterInstance.from_config(str(folder))
        instance.get_runs(limit=1)  # Storage makes its tables when it is first used.
        # The queue ignores a pool's limit in the pass in which it first meets the pool.
        if MEASUREMENT_POOL not in instance.event_log_storage.get_concurrency_keys():
            instance.event_log_storage.initialize_concurrency_limit_to_default(MEASUREMENT_POOL)
    return instance
