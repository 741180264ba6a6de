"""Arguments that several commands take."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

SOURCE_HELP = (
    "A hub id (org/name, org/name@revision, org/name:Q4_K_M, or the page's URL), a folder, a .gguf file, s3://…, "
    "or a YAML or JSON file."
)
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Base = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="For an adapter, its base: a hub id, a folder or s3://…. It sets base_repo."),
]
SubmissionId = Annotated[
    str, typer.Argument(metavar="ID", help="A submission's id or name, as `guanaco list` shows them.")
]
VoteFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON or JSON Lines, with model_a, model_b and winner.")
]
ConversationsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The conversations to ask, in place of GUANACO_CONVERSATIONS_FILE.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it until it is deployed or has failed.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port of the API and the pages.")]


def date_option(help_text: str, metavar: str = "DATE") -> Any:
    return typer.Option(parser=_moment, metavar=metavar, help=help_text)


def _moment(text: str) -> float:
    """A date, or a date and time, in UTC unless it names its offset."""
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("Write it like 2026-03-31 or 2026-03-31T14:00+01:00.") from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
