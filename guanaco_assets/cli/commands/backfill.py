"""`guanaco backfill`, and `guanaco reprofile`, which is its form for latency tables."""

from typing import TYPE_CHECKING, Annotated

import typer

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import AsJson, date_option
from guanaco_assets.cli.platform.given_file import on_their_file
from guanaco_assets.cli.platform.local import following, local_user, open_installation, warn_if_no_daemon
from guanaco_assets.cli.printing.output import progress, say, show, show_json
from guanaco_assets.errors import GuanacoError
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.admin.backfill import Backfill, not_measured, plan_backfill
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.registry.evaluations import asset_of
from guanaco_assets.registry.leases import Purpose

if TYPE_CHECKING:
    from guanaco_assets.defs.launching.runs_here import RunsHere

Models = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Ids, names or aliases.")]
Before = Annotated[float | None, date_option("Only those not measured since this date.")]
Hardware = Annotated[
    str | None, typer.Option(metavar="NAME", help="Measure latency on this hardware, for those not yet measured there.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the backfill has ended.")]


def backfill(
    asset: Annotated[str, typer.Argument(metavar="ASSET", help="An evaluation, such as correctness, or one of yours.")],
    submission_ids: Models = None,
    every: Annotated[bool, typer.Option("--all", help="Every model that lacks a current result.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="With --all, also those that have one, or are not coherent.")
    ] = False,
    before: Before = None,
    hardware: Hardware = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """A model that you name is always measured. The daemon does the work; if none is running, this command does."""
    _backfill(asset, submission_ids, every, before, hardware, as_json, again=again, wait=wait, may_run_here=True)


def reprofile(
    submission_ids: Models = None,
    every: Annotated[bool, typer.Option("--all", help="Every model that has weights and has not failed.")] = False,
    before: Before = None,
    hardware: Hardware = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """The daemon does the work. If none is running, the backfill waits for one, or --wait does the work here."""
    asset = asset_of(Purpose.PROFILE)
    _backfill(asset, submission_ids, every, before, hardware, as_json, again=True, wait=wait, may_run_here=wait)


def _backfill(
    asset: str,
    named: list[str] | None,
    every: bool,
    before: float | None,
    hardware: str | None,
    as_json: bool,
    *,
    again: bool,
    wait: bool,
    may_run_here: bool,
) -> None:
    if bool(named) == every:
        raise typer.BadParameter("Name submissions, or give --all, but not both.")
    from guanaco_assets.defs.launching.backfilling import evaluation_named, queue, while_it_runs
    from guanaco_assets.defs.launching.loading import load_definitions
    from guanaco_assets.defs.launching.runs_here import RunsHere

    first = open_installation()
    installation = on_their_file(first, named or [], asset)
    definitions = load_definitions(installation.settings)
    evaluation = evaluation_named(installation, definitions, asset)
    plan = plan_backfill(installation, evaluation, named or [], again=again, before=before, hardware=hardware)
    chosen, backfill_id = plan.submission_ids, None
    if plan.left_out:
        left_out = " and ".join(f"{counted(count, 'model')} {why}" for why, count in plan.left_out.items())
        say(f"Left out: {left_out}.{' Add --again to measure those too.' * (before is None and not hardware)}")
    with installation.registry.read() as registry:
        # The daemon knows only the installation's own conversations.
        here = installation is not first or (may_run_here and not daemon_is_running(registry))
    if chosen and here:
        _run_here(RunsHere(installation, local_user().developer_uid, definitions), plan)
    elif chosen:
        backfill_id = queue(installation, definitions, plan)
        warn_if_no_daemon(installation)
        if wait:
            with progress(f"backfilling {asset}") as report:
                for _ in while_it_runs(installation, backfill_id):
                    report(f"… {len(chosen) - len(not_measured(installation, plan))} of {len(chosen)} measured")
    missing = not_measured(installation, plan) if chosen and (here or wait) else None
    if as_json:
        show_json({"backfill_id": backfill_id, "submission_ids": chosen, "failed": missing})
    elif not chosen:
        show(f"No model needs {asset}.")
    elif missing is None:
        show(f"Backfill {backfill_id} will make {asset} for {counted(len(chosen), 'model')}.")
    else:
        show(f"Made {asset} for {len(chosen) - len(missing)} of {counted(len(chosen), 'model')}.")
    if missing:
        raise GuanacoError(f"Not measured: {', '.join(missing)}. `guanaco show ID` says why.")


def _run_here(runs: "RunsHere", plan: Backfill) -> None:
    from guanaco_assets.defs.launching.backfilling import backfill_here

    say("No daemon can do this now, so this command does the work.")
    runs.reap()
    try:
        for place, model in enumerate(plan.submission_ids, 1):
            say(f"{model} ({place} of {len(plan.submission_ids)})", "bold")
            with following(runs.installation, model, only_news=True):
                fault = backfill_here(runs, plan, model)
            if fault:
                say(f"{model} was not measured: {fault}", "red")
    except KeyboardInterrupt:
        with uninterrupted():
            runs.cancel()
        raise
