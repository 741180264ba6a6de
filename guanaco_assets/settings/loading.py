"""Reads the settings: `GUANACO_*` variables over `guanaco.toml` in the home folder, over the defaults."""

import os
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.settings.model import Settings
from guanaco_assets.textfiles import read_text
from guanaco_assets.validation import absolute, problems

PREFIX = "GUANACO_"
SECRET_VARIABLES = tuple(
    PREFIX + name.upper()
    for name, field in Settings.model_fields.items()
    if SecretStr in (field.annotation, *get_args(field.annotation))
)
FILE = "guanaco.toml"


def load_settings(home: str | None = None) -> Settings:
    """`home` stands in for GUANACO_HOME."""
    variables = read_variables()
    if home:
        variables["home"] = home
    file = home_folder(home) / FILE
    try:
        return Settings.model_validate({**read_file(file), **variables})
    except ValidationError as error:
        lines = []
        for problem in problems(error, Settings):
            name, _, fault = problem.partition(": ")
            setting, dot, part = name.partition(".")
            place = f"{PREFIX}{setting.upper()}{dot}{part}" if setting in variables else f"{name} in {file}"
            lines.append(f"  {place}: {fault}")
        raise RefusedError("\n".join(["The settings need mending:", *lines])) from None


def home_folder(given: str | None = None) -> Path:
    try:
        return absolute(given or read_variables().get("home", Settings.model_fields["home"].default))
    except ValueError as error:
        raise RefusedError(f"The home {given} {error}." if given else f"{PREFIX}HOME {error}.") from None


def read_variables() -> dict[str, str]:
    return {
        name: value for name in Settings.model_fields if (value := os.environ.get(PREFIX + name.upper(), "").strip())
    }


def read_file(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        written = tomllib.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise RefusedError(f'{file} is not valid TOML: {error}. Write lines like: preset = "full"') from None
    values: dict[str, Any] = {}
    for key, value in written.items():
        name = key.lower().removeprefix(PREFIX.lower())
        if name in values:
            raise RefusedError(f"{file} sets {name} twice. Keep one.")
        values[name] = value.strip() if isinstance(value, str) else value
    # As with a variable, an empty value is an unset one. As a path it would name the home itself.
    values = {name: value for name, value in values.items() if value != ""}
    if "home" in values:
        raise RefusedError(f"{file} cannot move the home that it lies in. Set {PREFIX}HOME instead.")
    for name in ("scratch_dir", "conversations_file", "weights_uri"):
        # A path in the file must mean the same wherever a command is typed.
        if isinstance(path := values.get(name), str) and "://" not in path and not path.startswith("~"):
            values[name] = str(file.parent / path)
    if isinstance(path := values.get("definitions"), str) and path.endswith(".py") and not path.startswith("~"):
        values["definitions"] = str(file.parent / path)
    return values
