"""Commands for whoever looks after the installation."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
import yaml

from guanaco_assets.cli.options import AsJson, SubmissionId, moment
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import out, progress, show, show_json, styled, table
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import money
from guanaco_assets.lifecycle.admin.backup import back_up
from guanaco_assets.lifecycle.admin.backup_folder import Summary
from guanaco_assets.lifecycle.admin.delete import delete_its_weights, delete_submission
from guanaco_assets.lifecycle.admin.doctor import examine
from guanaco_assets.lifecycle.admin.prune import prune as prune_weights
from guanaco_assets.lifecycle.admin.render import render as manifests_of
from guanaco_assets.lifecycle.admin.restore import restore_backup
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import ids_meant
from guanaco_assets.lifecycle.views.usage import usage_rows
from guanaco_assets.settings.loading import home_folder


def reap(as_json: AsJson = False) -> None:
    from guanaco_assets.defs.launching.foreground import Foreground

    done = Foreground(open_installation(), local_user().developer_uid).reap()
    if as_json:
        show_json(done)
    else:
        show("\n".join(done) or "Nothing to remove.")


def prune(
    retired_before: Annotated[
        float | None,
        typer.Option(parser=moment, metavar="DATE", help="Also those of models torn down or failed before this."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Really delete them.")] = False,
    as_json: AsJson = False,
) -> None:
    entries = prune_weights(open_installation(), retired_before=retired_before, delete=delete)
    total = sum(entry.size_bytes for entry in entries)
    if as_json:
        return show_json({"deleted": delete, "size_bytes": total, "weights": [one.model_dump() for one in entries]})
    for entry in entries:
        show(f"{entry.size_bytes / 1e6:10,.0f} MB  {entry.key}{'' if entry.complete else '  (unfinished)'}")
    if not entries:
        return show("Nothing to prune.")
    return show(
        f"Freed {total / 1e6:,.0f} MB." if delete else f"A dry run. Add --delete to free {total / 1e6:,.0f} MB."
    )


def usage(
    since: Annotated[float | None, typer.Option(parser=moment, metavar="DATE", help="Count from this date.")] = None,
    by: Annotated[Literal["developer", "submission", "stage"], typer.Option(help="What to total by.")] = "submission",
    as_json: AsJson = False,
) -> None:
    installation = open_installation()
    with installation.registry.read() as registry:
        rows = usage_rows(registry.leases.hardware_use(since or 0), by, installation.settings)
    if as_json:
        return show_json(rows)
    if not rows:
        return show("No hardware was held.")
    cells = [
        [row[by], row["hardware"], f"{row['hours']:.3f}", f"{row['gpu_hours']:.3f}", row["leases"]] for row in rows
    ]
    numbers = ["hours", "GPU hours", "leases"]
    if not (costs := [row["cost"] for row in rows if row["cost"] is not None]):
        return out.print(table([by, "hardware", *numbers], cells, numbers))
    priced = [
        [*line, "no price" if row["cost"] is None else money(row["cost"])]
        for line, row in zip(cells, rows, strict=True)
    ]
    out.print(table([by, "hardware", *numbers, "cost"], priced, [*numbers, "cost"]))
    show(f"{money(sum(costs))} in all, at today's prices{', without what has no price' * (len(costs) < len(rows))}.")
    if not installation.settings.backend.has_profiles:
        show("Leases that shared this machine are each charged its whole price.")
    return None


def doctor(as_json: AsJson = False) -> None:
    installation = open_installation()
    settings = installation.settings
    findings = examine(installation, *([_definitions] if settings.definitions or settings.require else []))
    if as_json:
        show_json([asdict(finding) for finding in findings])
    else:
        out.print(
            table(
                ["check", "outcome", "detail"],
                [[one.check, styled(one.outcome), one.detail] for one in findings],
            )
        )
    if any(finding.outcome == "failed" for finding in findings):
        raise typer.Exit(1)


def _definitions(installation: Installation) -> str:
    from guanaco_assets.defs.launching.loading import load_definitions

    assets = load_definitions(installation.settings).resolve_all_asset_specs()
    return f"{installation.settings.definitions or 'The built-in graph'} loads, with {len(assets)} assets"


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


def render(
    submission_id: SubmissionId,
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME", help="The endpoint's hardware profile, if not the usual one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    installation = open_installation()
    manifests = manifests_of(installation, ids_meant(installation, submission_id)[0], hardware)
    if as_json:
        return show_json(manifests)
    # By way of JSON, so that parts which are shared get no YAML anchors.
    return print(yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False), end="")


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], as_json: AsJson = False
) -> None:
    """It is safe beside `guanaco up`."""
    with progress("backing up") as report:
        summary = back_up(open_installation(), folder, report)
    _show(summary, f"Backed up {_parts(summary)} to {folder}. It holds secrets, so keep it private.", as_json)


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `guanaco backup` made.")],
    as_json: AsJson = False,
) -> None:
    home = home_folder()  # Not from the settings, which may be whole only with the backup's file.
    with progress("restoring") as report:
        summary = restore_backup(home, folder, report)
    _show(summary, f"Restored {_parts(summary)} for {home}, as of {summary.timestamp}.", as_json)


def _parts(summary: Summary) -> str:
    def some(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"

    return (
        f"{some(summary.submissions, 'submission')}, {some(summary.battles, 'battle')}, "
        f"{some(summary.weights, 'set')} of weights and {'' if summary.settings_file else 'no '}guanaco.toml"
    )


def _show(summary: Summary, headline: str, as_json: bool) -> None:
    if as_json:
        show_json(vars(summary))
    else:
        show("\n".join([headline, *summary.notes]))
