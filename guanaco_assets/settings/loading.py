"""Reads the settings: `GUANACO_*` variables over `guanaco.toml` in the home folder, over the defaults."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.settings.model import Settings
from guanaco_assets.textfiles import read_text
from guanaco_assets.validation import absolute, nearest, problems

PREFIX = "GUANACO_"
_NAMES = {PREFIX + name.upper(): name for name in Settings.model_fields}
SECRET_VARIABLES = tuple(
    PREFIX + name.upper()
    for name, field in Settings.model_fields.items()
    if SecretStr in (field.annotation, *get_args(field.annotation))
)
FILE = "guanaco.toml"
# Kubernetes sets these for each Service of the namespace, such as guanaco-api.
_OF_A_SERVICE = re.compile(
    r"\w+_(SERVICE_HOST=.*|SERVICE_PORT(_\w+)?=\d+|"
    r"PORT=(tcp|udp|sctp)://.*|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=.*)"
)
_OF_CHAIVERSE = "GUANACO_DATA_DIR"  # Its client, which can talk to our API, keeps its files there.


def load_settings(home: str | None = None) -> Settings:
    """`home` stands in for GUANACO_HOME."""
    refuse_unknown_variables()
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
    given = _our_variables()
    return {name: given[variable] for variable, name in _NAMES.items() if variable in given}


def refuse_unknown_variables() -> None:
    """A misspelt one would leave its setting at the default, and so a gate open."""
    lines = []
    for variable in sorted(_our_variables().keys() - _NAMES.keys()):
        guess = nearest(variable[len(PREFIX) :], Settings.model_fields)
        hint = f" Did you mean {PREFIX}{guess.upper()}?" if guess else ""
        lines.append(f"{printable(variable)} is no setting.{hint}")
    if lines:
        raise RefusedError(
            "\n".join(lines) + "\nCorrect the name, or unset it; docs/settings.md lists the settings. "
            f"A variable of your own, such as one for --key-env, needs a name that does not start with {PREFIX}."
        )


def _our_variables() -> dict[str, str]:
    """An empty one is an unset one."""
    return {
        variable: value.strip()
        for variable, value in os.environ.items()
        if (variable.startswith(PREFIX) or variable.upper() in _NAMES) and value.strip()
        if variable != _OF_CHAIVERSE and not _OF_A_SERVICE.fullmatch(f"{variable}={value}")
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
