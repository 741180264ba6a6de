"""Guanaco: an open model lifecycle for an LLM leaderboard, as a Dagster library.

The names in `__all__` are public. Each is imported on first use, so that commands start fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guanaco_assets.defs.build import build_definitions
    from guanaco_assets.defs.component import GuanacoComponent
    from guanaco_assets.defs.names import submissions
    from guanaco_assets.defs.resources import GuanacoResource
    from guanaco_assets.lifecycle.evaluations.own import evaluation

__all__ = ["GuanacoComponent", "GuanacoResource", "build_definitions", "evaluation", "submissions"]

_MODULES = {
    "GuanacoComponent": "defs.component",
    "GuanacoResource": "defs.resources",
    "build_definitions": "defs.build",
    "evaluation": "lifecycle.evaluations.own",
    "submissions": "defs.names",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
