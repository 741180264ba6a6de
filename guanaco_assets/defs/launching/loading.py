"""Loads the Dagster definitions that GUANACO_DEFINITIONS names."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

import dagster as dg

from guanaco_assets.defs.build import build_definitions
from guanaco_assets.defs.resources import GuanacoResource, home_of
from guanaco_assets.errors import RefusedError, describe
from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.requirements import require_known_evaluations
from guanaco_assets.settings import Settings
from guanaco_assets.settings.loading import home_folder

_EXAMPLE = "defs = build_definitions(evaluations=[...])"


def load_definitions(settings: Settings) -> dg.Definitions:
    definitions = _load(settings.definitions, settings.home) if settings.definitions else build_definitions()
    require_known_evaluations(settings.requirements, own_evaluations(definitions), "GUANACO_REQUIRE")
    return definitions


def own_evaluations(definitions: dg.Definitions) -> list[str]:
    """The names of a team's evaluations."""
    if not any(job.name == own.JOB for job in definitions.jobs or ()):
        return []
    return sorted(key.to_user_string() for key in definitions.resolve_job_def(own.JOB).asset_layer.selected_asset_keys)


def _load(name: str, home: Path) -> dg.Definitions:
    try:
        found = getattr(_import(name), "defs", None)
        definitions = found() if callable(found) else found  # As `@dagster.definitions` makes it.
        if not isinstance(definitions, dg.Definitions):
            raise RefusedError(f"It has no `defs`. Add: {_EXAMPLE}")
        if "reaper" not in {sensor.name for sensor in definitions.sensors or ()}:
            raise RefusedError("Its `defs` lacks Guanaco's own. Use: Definitions.merge(build_definitions(), yours)")
        dg.Definitions.validate_loadable(definitions)
        guanaco = (definitions.resources or {}).get("guanaco")
        # Its runs would look for this command's models in another registry.
        if isinstance(guanaco, GuanacoResource) and guanaco.home and (named := home_folder(home_of(guanaco))) != home:
            raise RefusedError(f"Its home is {named}, and this command's is {home}. Set GUANACO_HOME={named}.")
    except Exception as error:
        raise RefusedError(f"GUANACO_DEFINITIONS names {name}, which cannot be used. {_explain(error, name)}") from None
    return definitions


def _import(name: str) -> ModuleType:
    """As in Dagster, a file can import its neighbours, and a module may lie in the current folder."""
    if not name.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(name)
    file = Path(name)
    sys.path.append(str(file.parent))
    # Not under its own name, which could be that of an installed package.
    spec = importlib.util.spec_from_file_location("guanaco_definitions", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(error: Exception, name: str) -> str:
    at_top_level = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    if at_top_level:
        return f"{describe(error)} (at {at_top_level[-1].filename}, line {at_top_level[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        return f"There is no module {name}. Install its package here, or name a .py file."
    return describe(error)
