"""Commands for whoever looks after the installation."""

from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, SubmissionId, date_option
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import answer, out, progress, show, show_json, table
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import counted, money
from guanaco_assets.lifecycle.admin.backup import Summary, back_up, restore_backup
from guanaco_assets.lifecycle.admin.prune import delete_its_weights, delete_submission, other_homes
from guanaco_assets.lifecycle.admin.prune import prune as prune_weights
from guanaco_assets.lifecycle.admin.take_over import take_over
from guanaco_assets.lifecycle.names import ids_meant
from guanaco_assets.lifecycle.views.fleet import Grouping, usage_rows
from guanaco_assets.redaction import printable
from guanaco_assets.settings.loading import home_folder


def reap(as_json: AsJson = False) -> None:
    from guanaco_assets.defs.launching.foreground import Foreground

    done = Foreground(open_installation(), local_user().developer_uid).reap()
    answer(as_json, done, "\n".join(done) or "Nothing to remove.")


def prune(
    retired_before: Annotated[float | None, date_option("Also those of models torn down or failed before it.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Really delete them.")] = False,
    gone: Annotated[
        list[str] | None, typer.Option(metavar="HOME", help="Also those of this other home, which no longer exists.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    installation, gone = open_installation(), gone or []
    entries = prune_weights(installation, retired_before=retired_before, delete=delete, gone=gone)
    others = [one for one in other_homes(installation, retired_before=retired_before) if one.home not in gone]
    total = sum(entry.size_bytes for entry in entries)
    if as_json:
        return show_json({"deleted": delete, "size_bytes": total, "weights": entries, "other_homes": others})
    for entry in entries:
        show(f"{entry.size_bytes / 1e6:10,.0f} MB  {entry.key}{'' if entry.complete else '  (unfinished)'}")
    for other in others:
        whose = f"the home {other.home} ({printable(other.whereabouts) or 'an earlier release left no mark'})"
        show(
            f"Kept for {whose}: {counted(len(other.weights), 'set')} of weights, {other.size_bytes / 1e6:,.0f} MB. "
            f"If that home no longer exists, add --gone {other.home}."
        )
    for home in gone:
        show(f"The weights of {home} are this home's now." if delete else f"Add --delete to take over from {home}.")
    if not entries:
        return show("Nothing to prune.")
    size = f"{total / 1e6:,.0f} MB"
    return show(f"Freed {size}." if delete else f"A dry run. Add --delete to free {size}.")


def usage(
    since: Annotated[float | None, date_option("Count from this date.")] = None,
    by: Annotated[Grouping, typer.Option(help="What to total by.")] = "submission",
    as_json: AsJson = False,
) -> None:
    installation = open_installation()
    with installation.registry.read() as registry:
        rows = usage_rows(registry.leases.hardware_use(since or 0), by, installation.settings)
    if as_json:
        return show_json(rows)
    if not rows:
        return show("No hardware was held.")
    costs = [row["cost"] for row in rows if row["cost"] is not None]
    numbers, cells = ["hours", "GPU hours", "leases", "cost"], []
    for row in rows:
        cost = "no price" * bool(costs) if row["cost"] is None else money(row["cost"])
        cells.append([row[by], row["hardware"], f"{row['hours']:.3f}", f"{row['gpu_hours']:.3f}", row["leases"], cost])
    out.print(table([by, "hardware", *numbers], cells, numbers, if_filled=["cost"]))
    if not costs:
        return None
    show(f"{money(sum(costs))} in all, at today's prices{', without what has no price' * (len(costs) < len(rows))}.")
    if not installation.settings.backend.has_profiles:
        show("Leases that shared this machine are each charged its whole price.")
    return None


def delete(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    from guanaco_assets.defs.launching.instance import open_instance
    from guanaco_assets.defs.names import PARTITIONS

    installation = open_installation()
    if installation.settings.url:
        raise RefusedError("Nothing was deleted. Run this on the server's machine, or unset GUANACO_URL.")
    [submission_id] = ids_meant(installation, submission_id)
    with open_instance(installation.settings) as instance:
        keys = delete_submission(installation, submission_id, local_user().developer_uid)
        instance.delete_dynamic_partition(PARTITIONS, submission_id)
    deleted = delete_its_weights(installation, submission_id, keys)
    if as_json:
        show_json({"submission_id": submission_id, "deleted_weights": deleted})
    elif set(keys) - set(deleted):
        show(f"{submission_id} is deleted. Weights that something else uses stay.")
    else:
        show(f"{submission_id} is deleted{', with its weights' if deleted else ''}.")


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], as_json: AsJson = False
) -> None:
    """It is safe beside `guanaco up`."""
    with progress("backing up") as report:
        summary = back_up(open_installation(), folder, report)
    headline = f"Backed up {_parts(summary)} to {folder}. It holds secrets, so keep it private."
    answer(as_json, summary, headline, *summary.notes)


def restore(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="A folder that `guanaco backup` made.")] = None,
    taking_over: Annotated[
        bool,
        typer.Option(
            "--take-over",
            help="The original is gone for good: remove its Pods and own its weights. With no DIR, after a restore.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """The copy is safe beside the original, until it takes over."""
    if folder is None:
        if not taking_over:
            raise typer.BadParameter("Name a folder that `guanaco backup` made.", param_hint="DIR")
        with progress("taking over"):
            done = take_over(open_installation())
        return answer(as_json, {"notes": [done]}, done)
    home = home_folder()  # Not from the settings, which may be whole only with the backup's file.
    with progress("restoring") as report:
        summary = restore_backup(home, folder, report, taking_over=taking_over)
    return answer(
        as_json, summary, f"Restored {_parts(summary)} for {home}, as of {summary.timestamp}.", *summary.notes
    )


def _parts(summary: Summary) -> str:
    return (
        f"{counted(summary.submissions, 'submission')}, {counted(summary.battles, 'battle')}, "
        f"{counted(summary.weights, 'set')} of weights and {'' if summary.settings_file else 'no '}guanaco.toml"
    )
