"""Commands that queue models for the sensors."""

from typing import Annotated, Any

import typer

from guanaco_assets.cli.options import SOURCE_HELP, AsJson, Base, SubmissionId, Wait
from guanaco_assets.cli.platform import open_platform
from guanaco_assets.cli.platform.follow import follow_until_decided
from guanaco_assets.cli.platform.interface import Platform, Queued
from guanaco_assets.cli.printing.output import out, progress, say, show, show_json, table
from guanaco_assets.cli.printing.record import show_record
from guanaco_assets.errors import RefusedError
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.grid import grid
from guanaco_assets.submission.sources import read_source

EvaluateOnly = Annotated[bool, typer.Option("--evaluate-only", help="Measure it, then tear it down.")]
_VARY_HELP = "Queue an evaluate-only model for each value, like best_of=1,4. Repeat it for every combination."


def submit(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    base: Base = None,
    wait: Wait = False,
    evaluate_only: EvaluateOnly = False,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help=_VARY_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    if vary:
        if sources[1:]:
            raise typer.BadParameter("It takes one SOURCE. Put no space between its values.", param_hint="--vary")
        _submit_grid(sources[0], base, vary, wait, as_json)
        return

    platform = open_platform()
    checked, refusals = {}, []
    with progress("checking") as report:
        for source in dict.fromkeys(sources):
            report(f"… checking {source}")
            try:
                checked[source] = platform.check(read_source(source, base))
            except RefusedError as refusal:
                refusals.append(str(refusal) if len(sources) == 1 else f"{source}: {refusal}")
    if refusals:
        raise RefusedError("\n".join([*refusals, *["Nothing was queued."] * (len(sources) > 1)]))
    queued = platform.queue([checked[source] for source in sources], evaluate_only=evaluate_only)
    _show_queued(platform, queued, wait, as_json)


def _submit_grid(source: str, base: str | None, options: list[str], wait: bool, as_json: bool) -> None:
    from guanaco_assets.cli.platform.local import LocalPlatform, open_installation, with_own_token
    from guanaco_assets.lifecycle.stages.intake import check_grid

    settings = load_settings()
    if settings.url:  # The API takes one submission at a time, so a grid could be cut short, or span two commits.
        raise RefusedError("--vary does not work through GUANACO_URL. Run it on the server, where `compare` runs too.")
    try:
        with progress("checking") as report:
            report(f"… checking {source}")
            checked = check_grid(grid(with_own_token(read_source(source, base)), options), settings)
    except RefusedError as refusal:
        raise RefusedError(f"{refusal}\nNothing was queued.") from None
    platform = LocalPlatform(open_installation())
    _show_queued(platform, platform.queue(checked, evaluate_only=True), wait, as_json, are_a_grid=True)


def resubmit(
    submission_id: SubmissionId,
    wait: Wait = False,
    evaluate_only: EvaluateOnly = False,
    profile: Annotated[str | None, typer.Option(help="q8, q4 or f16. Default: the submission's.")] = None,
    as_json: AsJson = False,
) -> None:
    platform = open_platform()
    queued = platform.resubmit(submission_id, evaluate_only=evaluate_only, profile=profile)
    _show_queued(platform, queued, wait, as_json)


def _show_queued(
    platform: Platform[Any], queued: Queued, wait: bool, as_json: bool, *, are_a_grid: bool = False
) -> None:
    if wait:
        say(f"Queued {', '.join(queued.ids)}. Ctrl-C only stops the waiting.")
        follow_until_decided(platform, queued.ids, and_measured=are_a_grid)
    else:
        for warning in dict.fromkeys(queued.warnings):
            say(f"Warning: {warning}", "yellow")
    records = [platform.record(submission_id) for submission_id in queued.ids]
    if as_json:
        show_json(records if len(records) > 1 else records[0])
    elif are_a_grid:
        rows = [[one.submission_id, one.model_name, one.status] for one in records]
        out.print(table(["id", "name", "status"], rows))
    else:
        for record in records:
            show_record(record, as_json=False)
            show("")
    if are_a_grid:
        sound = [one.submission_id for one in records if one.status != "failed"]
        if sound[1:]:
            (say if as_json else show)(
                f"\nAll are at {records[0].revision!s:.12}. Each is torn down once it is measured. Then run:\n"
                f"guanaco compare {' '.join(sound)}"
            )
    if wait and any(record.status == "failed" for record in records):
        raise typer.Exit(1)
