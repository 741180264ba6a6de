"""`guanaco reprofile`: latency tables measured again, as a backfill."""

import time
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, moment
from guanaco_assets.cli.platform.local import open_installation, warn_if_no_daemon
from guanaco_assets.cli.printing.output import progress, show, show_json
from guanaco_assets.errors import GuanacoError
from guanaco_assets.lifecycle.admin.reprofile import choose_for_reprofile, not_profiled_since


def reprofile(
    submission_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every model that has weights and has not failed.")] = False,
    before: Annotated[
        float | None,
        typer.Option(parser=moment, metavar="DATE", help="Only those not profiled since this date."),
    ] = None,
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME", help="Measure on this hardware those not yet measured there.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the backfill has ended.")] = False,
    as_json: AsJson = False,
) -> None:
    if bool(submission_ids) == every:
        raise typer.BadParameter("Name submissions, or give --all, but not both.")
    from guanaco_assets.defs.launching.instance import open_instance
    from guanaco_assets.defs.launching.loading import load_definitions
    from guanaco_assets.defs.upkeep.backfills import backfill_is_running, backfill_latency

    installation = open_installation()
    definitions = load_definitions(installation.settings)
    chosen, started = choose_for_reprofile(installation, submission_ids or [], before, hardware)
    instance = open_instance(installation.settings)
    backfill_id = backfill_latency(instance, definitions, chosen, hardware) if chosen else None
    if backfill_id:
        warn_if_no_daemon(installation)
    missing = None
    if backfill_id and wait:
        with progress("profiling") as report:
            while backfill_is_running(instance, backfill_id):
                left = not_profiled_since(installation, chosen, started, hardware)
                report(f"… {len(chosen) - len(left)} of {len(chosen)} profiled")
                time.sleep(2)
        missing = not_profiled_since(installation, chosen, started, hardware)
    if as_json:
        show_json({"backfill_id": backfill_id, "submission_ids": chosen, "failed": missing})
    elif not chosen:
        show("No model needs profiling.")
    elif missing is None:
        show(f"Backfill {backfill_id} will profile {len(chosen)} model{'s' * (len(chosen) > 1)}.")
    else:
        show(f"Profiled {len(chosen) - len(missing)} of {len(chosen)}.")
    if missing:
        raise GuanacoError(f"Not profiled: {', '.join(missing)}. `guanaco show ID` says why.")
