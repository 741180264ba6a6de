"""Arguments that several commands take, and what they all need of this machine."""

import getpass
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from guanaco_assets.lifecycle.installation import Installation
    from guanaco_assets.registry.submissions import Submitter
    from guanaco_assets.settings import Settings
    from guanaco_assets.submission.spec import SubmissionRequest

SOURCE_HELP = "A hub id (org/name, org/name@revision, or the page's URL), a folder, s3://…, or a YAML or JSON file."
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
SubmissionId = Annotated[
    str, typer.Argument(metavar="ID", help="A submission's id or name, as `guanaco list` shows them.")
]
VoteFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON or JSON Lines, with model_a, model_b and winner.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it is deployed or has failed.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port of the API and the pages.")]


def moment(text: str) -> float:
    """A date, or a date and time, in UTC unless it names its offset."""
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("Write it like 2026-03-31 or 2026-03-31T14:00+01:00.") from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def open_installation() -> "Installation":
    from guanaco_assets.lifecycle.installation import Installation
    from guanaco_assets.settings import load_settings

    settings = load_settings()
    if settings.url:
        print("This command works on this machine's registry, not on the server at GUANACO_URL.", file=sys.stderr)
    warn_of_other_settings(settings)
    return Installation(settings)


def warn_of_other_settings(settings: "Settings") -> None:
    from guanaco_assets.redaction import printable
    from guanaco_assets.settings.in_use import disagreements

    for line in disagreements(settings):
        print(printable(line), file=sys.stderr)


def local_user() -> "Submitter":
    """Whoever can run commands on the registry is an admin of it."""
    from guanaco_assets.registry.submissions import Submitter

    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = f"uid-{os.getuid()}"
    return Submitter(name, is_admin=True)


def read_request(source: str) -> "SubmissionRequest":
    from guanaco_assets.submission.sources import read_source

    return with_own_token(read_source(source))


def with_own_token(request: "SubmissionRequest") -> "SubmissionRequest":
    """A request that names no token gets that of the person at the keyboard: HF_TOKEN, or their login."""
    from huggingface_hub import get_token
    from pydantic import SecretStr

    # An adapter's base may be a gated repo.
    whole = request.folder and not (request.folder / (request.spec.subfolder or "") / "adapter_config.json").exists()
    if whole or request.spec.token or not (token := get_token()):
        return request
    return request.model_copy(update={"spec": request.spec.model_copy(update={"hf_token": SecretStr(token)})})
