"""Commands that import, list, void and export votes."""

import io
import sys
from collections import Counter
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, VoteFile, date_option
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import answer, progress, say, show_json
from guanaco_assets.cli.printing.votes import export_line, import_lines, show_summary, show_votes
from guanaco_assets.errors import GuanacoError
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.competition.voiding import void_votes
from guanaco_assets.lifecycle.competition.vote_import import import_votes
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.views.vote_export import Format, counted_rows, export_lines
from guanaco_assets.lifecycle.views.votes import as_stored, void_lines, vote_row, vote_summary
from guanaco_assets.registry.battles import Source
from guanaco_assets.registry.votes import Chosen

battles = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


Model = Annotated[str | None, typer.Option(metavar="NAME", help="Votes on this model.")]
Voter = Annotated[str | None, typer.Option(metavar="X", help="Votes by this voter.")]
FromSource = Annotated[Source | None, typer.Option(case_sensitive=False, help="Votes that came this way.")]
Import = Annotated[int | None, typer.Option("--import", metavar="N", min=1, max=2**31 - 1, help="This import's votes.")]
Since = Annotated[float | None, date_option("Cast at this date or time, or later.", "WHEN")]
Before = Annotated[float | None, date_option("Cast before this date or time.", "WHEN")]


@battles.command("import")
def import_(
    file: VoteFile,
    register_unknown: Annotated[
        bool, typer.Option("--register-unknown", help="Take names that are not known as outside models.")
    ] = False,
    again: Annotated[bool, typer.Option("--again", help="Count votes that repeat an earlier import, too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Import a vote file, all or nothing. A repeated or appended file counts once."""
    installation, actor = open_installation(), local_user().developer_uid
    with progress("reading votes") as report:
        summary = import_votes(installation, file, actor, register_unknown=register_unknown, again=again, report=report)
        try:
            with installation.registry.read() as registry:
                unattended = not daemon_is_running(registry)
            if unattended:
                report("… rating")
                refit(installation)
        except GuanacoError as error:
            say(f"The votes are stored, but the ratings were not refreshed. {error}", "yellow")
    answer(as_json, summary, *import_lines(summary))
    if summary.text_left_out:
        say(
            f"The text of {summary.text_left_out:,} of the votes was left out: it is not text or messages in JSON, "
            "or the two sides differ before their last replies. Those votes still count.",
            "yellow",
        )


@battles.command("list")
def list_(
    model: Model = None,
    voter: Voter = None,
    source: FromSource = None,
    import_id: Import = None,
    since: Since = None,
    before: Before = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many to show. 0: all.")] = 50,
    summary: Annotated[
        bool, typer.Option("--summary", help="The sources, busiest voters and imports instead.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the newest votes, void ones too."""
    with open_installation().registry.read() as registry:
        chosen = as_stored(registry, Chosen(model, voter, source, import_id, since, before))
        if summary:
            return (show_json if as_json else show_summary)(vote_summary(registry, chosen))
        rows, total = list(map(vote_row, registry.votes.newest(chosen, limit or None))), registry.votes.count(chosen)
    return show_json(rows) if as_json else show_votes(rows, total)


@battles.command()
def void(
    voter: Voter = None,
    import_id: Import = None,
    vote_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The vote with this id.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Make them count again.")] = False,
    erase: Annotated[bool, typer.Option("--erase", help="Also remove the voter's id and text, for good.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take votes out of the ratings, without deleting them. A model that they retired stays, if there is still time."""
    installation, actor = open_installation(), local_user().developer_uid
    with installation.registry.read() as registry:
        chosen = as_stored(registry, Chosen(voter=voter, import_id=import_id, id=vote_id))
    with progress("finding the votes") as report:
        done = void_votes(installation, chosen, actor, undo=undo, erase=erase, report=report)
    answer(as_json, done, *void_lines(done, undo=undo, erase=erase))


@battles.command()
def export(
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="dpo: prompt, chosen and rejected, for training.")
    ] = "csv",
    judged: Annotated[bool, typer.Option("--judged", help="The battle judge's battles, not people's votes.")] = False,
    model: Model = None,
    voter: Voter = None,
    source: FromSource = None,
    import_id: Import = None,
    since: Since = None,
    before: Before = None,
) -> None:
    """Print the votes that count on stdout, oldest first."""
    chosen, counts = Chosen(model, voter, source, import_id, since, before), Counter[str]()
    fields, rows = counted_rows(open_installation(), chosen, judged=judged)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A file must keep all text, whatever the terminal can show.
    sys.stdout.writelines(export_lines(fields, rows, form, counts))
    say(export_line(counts, judged=judged))
