"""Prints the public names of whichever release is on the path, as a JSON list."""

import json

import typer

from guanaco_assets.cli.main import app
from guanaco_assets.definitions import defs
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.settings import Settings, load_settings
from guanaco_assets.web.app import create_app


def commands(command, path):
    yield path
    yield from (f"{path} {flag}" for parameter in command.params for flag in parameter.opts if flag.startswith("-"))
    for name in getattr(command, "commands", {}):
        _, inner, _ = command.resolve_command(typer.Context(command), [name])
        yield from commands(inner, f"{path} {name}")


graph = defs.resolve_asset_graph()
routes = create_app(Installation(load_settings())).openapi()["paths"]
names = [
    *commands(typer.main.get_command(app), "guanaco"),
    *(f"setting {name}" for name in Settings.model_fields),
    *(f"route {method} {path}" for path, methods in routes.items() for method in methods),
    *(f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys()),
    *(f"check {key.to_user_string()}" for key in graph.asset_check_keys),
    *(f"job {job.name}" for job in defs.jobs),
    *(f"sensor {sensor.name}" for sensor in defs.sensors),
]
print(json.dumps(names))
