"""Lets a `dg` project take Guanaco from a `defs.yaml`."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import dagster as dg
from pydantic import Field

from guanaco_assets.defs.build import build_definitions
from guanaco_assets.defs.resources import GuanacoResource
from guanaco_assets.errors import RefusedError, describe


class GuanacoComponent(dg.Component, dg.Model, dg.Resolvable):
    """Guanaco's model lifecycle: its assets, checks, jobs and sensors, and the resource `guanaco`."""

    home: str | None = Field(
        default=None,
        description="The installation's home folder, relative to this file. Unset: GUANACO_HOME, or ~/.guanaco.",
        examples=["/srv/guanaco", "{{ project_root }}/.guanaco", "{{ env.MODELS_HOME }}"],
    )
    evaluations: list[str] = Field(
        default=[],
        description="Functions decorated with @evaluation, as module.function. A leading dot means this folder.",
        examples=[["my_project.evaluations.echo_rate", ".evaluations.reply_length"]],
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        home = self.home
        if home and not home.startswith("~"):
            home = str(context.path / home)  # The sensors and the runs may start in different folders.
        return build_definitions(
            guanaco=GuanacoResource(home=home),
            evaluations=[_function(name, context) for name in self.evaluations],
            executor=None,  # An executor would apply to all the project's jobs.
        )


def _function(name: str, context: dg.ComponentLoadContext) -> Callable[..., Any]:
    module, _, function = name.rpartition(".")
    if name.startswith("."):
        module = context.defs_relative_module_name(context.path) + module
    try:
        found: Callable[..., Any] = resolve_name(f"{module}:{function}")
    except (ImportError, AttributeError, ValueError) as error:
        raise RefusedError(
            f"The evaluation {name} in {context.path} cannot be loaded. {describe(error)}. Name it as "
            "my_project.module.function, or as .module.function for a file in that folder."
        ) from error
    return found
