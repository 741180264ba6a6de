"""Commands that look at submissions, and talk to one."""

import gc
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from guanaco_assets.cli.connection import open_platform
from guanaco_assets.cli.options import AsJson, SubmissionId
from guanaco_assets.submission.status import Status


def list_(
    status: Annotated[list[Status] | None, typer.Option(help="Only those with this status.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many of the newest; 0 for all.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List submissions, newest first."""
    from guanaco_assets.cli.output import out, say, show_json, styled, table
    from guanaco_assets.cli.report import told_apart_by, trouble_line
    from guanaco_assets.lifecycle.views.coherence import coherence_verdict
    from guanaco_assets.measurement.latency.wording import capacity_cell
    from guanaco_assets.measurement.results import with_scope

    listed, total = open_platform().newest(limit or None, status or ())
    if as_json:
        show_json(listed)
    elif listed:
        rows = [
            [
                record["submission_id"],
                told_apart_by(record),
                styled(record["status"]),
                styled(coherence_verdict(record) or ""),
                record["model_size"] or "hosted",
                capacity_cell(record),
                ""
                if record["family_friendly_score"] is None
                else with_scope(f"{record['family_friendly_score']:.2f}", record["family_friendly_judge"]),
                "" if record["celo_rating"] is None else f"{record['celo_rating']:.0f}",
                record["stage"] or trouble_line(record),
            ]
            for record in listed
        ]
        numbers = ["size", "req/s", "friendly", "rating"]
        out.print(table(["id", "name", "status", "coherent", *numbers, "stage or failure"], rows, numbers, ["name"]))
    else:
        say("No submissions. Make one with `guanaco run SOURCE` or `guanaco submit SOURCE`.")
    if total > len(listed):
        say(f"These are the newest {len(listed)} of {total:,}. Use --limit 0 for all.")


def show(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    """Show a submission's record."""
    from guanaco_assets.cli.report import show_record

    show_record(open_platform().record(submission_id), as_json)
    gc.freeze()  # Collecting the libraries' objects at exit would take a fifth of the command's time.


def logs(
    submission_id: SubmissionId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until no work on it is left.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a submission's log."""
    from guanaco_assets.cli import output

    platform, cursor, lines = open_platform(), 0, []
    while True:
        _, stage, new, cursor = platform.progress(submission_id, cursor)
        lines += new
        for line in () if as_json else new:
            style = output.STYLES.get(line["level"].lower())
            output.show(f"{line['timestamp']} {line['level']:<7} {line['entry']}", style)
        if not (follow and stage):
            break
        time.sleep(0.5)
    if as_json:
        output.show_json(lines)


def chat(
    submission_id: SubmissionId,
    message: Annotated[str | None, typer.Argument(help="One message. Without it, each line of input is one.")] = None,
    memory: Annotated[str, typer.Option(help="The character's persona.")] = "A friendly, helpful companion.",
    bot_name: Annotated[str, typer.Option(help="The character's name.")] = "Bot",
) -> None:
    """Talk to a deployed model."""
    from guanaco_assets.cli import output
    from guanaco_assets.submission.conversation import Conversation, Message

    platform, history = open_platform(), []
    platform.require_endpoint(submission_id)
    user_name = "User" if bot_name == "You" else "You"
    for text in [message] if message else _typed_lines():
        history.append(Message(sender=user_name, message=text))
        conversation = Conversation(memory=memory, bot_name=bot_name, user_name=user_name, chat_history=tuple(history))
        history.append(Message(sender=bot_name, message=platform.reply(submission_id, conversation)))
        output.show(f"{bot_name}: {history[-1].message}")


def _typed_lines() -> Iterator[str]:
    if sys.stdin.isatty():
        print("Ctrl-D ends the chat.", file=sys.stderr)
    while True:
        try:
            line = input("You: " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if line:
            yield line
