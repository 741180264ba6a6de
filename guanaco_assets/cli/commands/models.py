"""Commands that look at models, talk to one, and take one out of service or bring it back."""

import gc
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from guanaco_assets.cli.options import AsJson, SubmissionId, Wait
from guanaco_assets.cli.platform import open_platform
from guanaco_assets.cli.platform.follow import follow_until_decided
from guanaco_assets.cli.platform.interface import Platform
from guanaco_assets.cli.printing.output import STYLES, answer, out, say, show, show_json, styled, table
from guanaco_assets.cli.printing.record import show_record, told_apart_by, trouble_line
from guanaco_assets.cli.printing.standings import show_csv, show_judged_board, show_leaderboard
from guanaco_assets.lifecycle.views.words import coherence_verdict
from guanaco_assets.measurement.latency.wording import capacity_cell
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.results import with_scope
from guanaco_assets.submission.status import Status


def list_(
    status: Annotated[list[Status] | None, typer.Option(help="Only those with this status.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many of the newest; 0 for all.")] = 100,
    as_json: AsJson = False,
) -> None:
    listed, total = open_platform().newest(limit or None, status or ())
    if as_json:
        show_json(listed)
    elif listed:
        rows = [
            [
                record.submission_id,
                told_apart_by(record),
                styled(record.status),
                styled(coherence_verdict(record) or ""),
                record.model_size or "hosted",
                capacity_cell(record),
                ""
                if record.family_friendly_score is None
                else with_scope(f"{record.family_friendly_score:.2f}", record.family_friendly_judge),
                "" if record.celo_rating is None else f"{record.celo_rating:.0f}",
                record.stage or trouble_line(record),
            ]
            for record in listed
        ]
        numbers = ["size", "req/s", "friendly", "rating"]
        out.print(table(["id", "name", "status", "coherent", *numbers, "stage or failure"], rows, numbers, ["name"]))
    else:
        say("No submissions. Make one with `guanaco run SOURCE` or `guanaco submit SOURCE`.")
    if total > len(listed):
        say(f"These are the newest {len(listed)} of {total:,}. Use --limit 0 for all.")


def show_(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    show_record(open_platform().record(submission_id), as_json)
    gc.freeze()  # Collecting the libraries' objects at exit would take a fifth of the command's time.


def logs(
    submission_id: SubmissionId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until no work on it is left.")] = False,
    as_json: AsJson = False,
) -> None:
    platform, cursor, lines = open_platform(), 0, []
    while True:
        _, stage, new, cursor = platform.progress(submission_id, cursor)
        lines += new
        for line in () if as_json else new:
            style = STYLES.get(line.level.lower())
            show(f"{line.timestamp} {line.level:<7} {line.entry}", style)
        if not (follow and stage):
            break
        time.sleep(0.5)
    if as_json:
        show_json(lines)


def chat(
    submission_id: SubmissionId,
    message: Annotated[str | None, typer.Argument(help="One message. Without it, each line of input is one.")] = None,
    memory: Annotated[str, typer.Option(help="The character's persona.")] = "A friendly, helpful companion.",
    bot_name: Annotated[str, typer.Option(help="The character's name.")] = "Bot",
) -> None:
    platform, history = open_platform(), []
    platform.require_endpoint(submission_id)
    user_name = "User" if bot_name == "You" else "You"
    for text in [message] if message else _typed_lines():
        history.append(Message(sender=user_name, message=text))
        conversation = Conversation(memory=memory, bot_name=bot_name, user_name=user_name, chat_history=tuple(history))
        history.append(Message(sender=bot_name, message=platform.reply(submission_id, conversation)))
        show(f"{bot_name}: {history[-1].message}")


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


def leaderboard(
    judged: Annotated[bool, typer.Option("--judged", help="The battle judge's ratings, not people's.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV on stdout.")] = False,
    as_json: AsJson = False,
) -> None:
    if as_csv and as_json:
        raise typer.BadParameter("Give --csv or --json, but not both.")

    platform, as_data = open_platform(), show_json if as_json else show_csv if as_csv else None
    if judged:
        (as_data or show_judged_board)(platform.judged_standings())
    else:
        (as_data or show_leaderboard)(platform.standings())


Force = Annotated[bool, typer.Option("--force", help="Even if it is the last model that answers for an alias.")]


def deactivate(submission_id: SubmissionId, force: Force = False, as_json: AsJson = False) -> None:
    platform = open_platform()
    platform.steer(submission_id, "deactivate", force=force)
    _show_status(platform, submission_id, as_json)


def teardown(submission_id: SubmissionId, force: Force = False, as_json: AsJson = False) -> None:
    platform = open_platform()
    platform.steer(submission_id, "teardown", force=force)
    _show_status(platform, submission_id, as_json)


def redeploy(submission_id: SubmissionId, wait: Wait = False, as_json: AsJson = False) -> None:
    """An endpoint that still runs is kept."""
    platform = open_platform()
    earlier = platform.progress(submission_id).cursor
    platform.steer(submission_id, "redeploy")
    if wait:
        follow_until_decided(platform, [submission_id], after=earlier)
    if _show_status(platform, submission_id, as_json) == Status.FAILED:
        raise typer.Exit(1)


def _show_status(platform: Platform[Any], submission_id: str, as_json: bool) -> Status:
    record = platform.record(submission_id)
    detail = record.stage or record.failure_reason
    answer(as_json, record, f"{record.submission_id} is {record.status}" + (f": {detail}" if detail else "."))
    return record.status
