"""The Dagster instance of a home, which commands, the daemon and the UI all share."""

import os
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import dagster as dg
import yaml
from filelock import FileLock

from guanaco_assets.defs import upkeep
from guanaco_assets.defs.upkeep.pool import size_pool
from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.registry import Registry
from guanaco_assets.settings import Settings
from guanaco_assets.textfiles import read_text

_URL_VARIABLE = "DAGSTER_POSTGRES_URL"
_HEADER = "# Guanaco keeps your settings here, and adds those of its own that are missing. Adding one drops comments.\n"
_OUTDATED_HEADER = "# Guanaco writes this file anew"
_BACKFILL_TAG = "dagster/backfill"


def open_instance(settings: Settings) -> dg.DagsterInstance:
    """Opens the home's Dagster instance, and points this process and its children at it."""
    with closing(Registry(settings.registry_url)) as registry, registry.read():
        pass  # A database that cannot be reached is explained here. Dagster would only keep trying.
    folder = settings.state_dir / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["DAGSTER_HOME"] = str(folder)
    if settings.database_url:
        os.environ[_URL_VARIABLE] = settings.registry_url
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


def write_instance_file(file: Path, settings: Settings) -> None:
    """Keeps Guanaco's settings in the file, along with whatever the operator has added to it."""
    text = read_text(file) if file.exists() else ""
    defaults = yaml.safe_load(files(upkeep).joinpath("dagster.yaml").read_text())
    try:
        present = yaml.safe_load(text) or {}
        if text.startswith(_OUTDATED_HEADER):
            # It sized the one pool that there was, and would now cap a team's own.
            present.get("concurrency", {}).get("pools", {}).pop("default_limit", None)
        wanted = _over(defaults, present)
        runs = wanted["concurrency"]["runs"]
        runs["tag_concurrency_limits"] = _with_room_for_backfills(runs["tag_concurrency_limits"], settings)
    except (yaml.YAMLError, TypeError, AttributeError, KeyError) as error:
        raise RefusedError(f"{file} cannot be read as Dagster's settings: {error}. Mend it, or delete it.") from None
    if "run_coordinator" in wanted and "run_queue" not in present:
        del wanted["run_queue"]  # Dagster takes only one of the two.
    if settings.database_url:
        # By way of a variable, so that the password is in no file and no process's arguments.
        wanted["storage"] = _over(wanted.get("storage"), {"postgres": {"postgres_url": {"env": _URL_VARIABLE}}})
    if wanted != present or text.startswith(_OUTDATED_HEADER):
        draft = file.with_suffix(".draft")
        draft.write_text(_HEADER + yaml.safe_dump(wanted, sort_keys=False))
        draft.replace(file)


def _over(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return {**below, **{key: _over(below.get(key, {}), value) for key, value in above.items()}}


def _with_room_for_backfills(limits: list[dict[str, Any]], settings: Settings) -> list[dict[str, Any]]:
    """The limit keeps a backfill from starting a process for every model. It must not be what limits measurements."""
    others = [one for one in limits if one["key"] != _BACKFILL_TAG]
    limit = max([settings.max_temporary, *(one["limit"] for one in limits if one not in others)])
    return [{"key": _BACKFILL_TAG, "limit": limit}, *others]
