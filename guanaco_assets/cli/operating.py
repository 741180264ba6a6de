"""Commands for whoever looks after the installation."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from guanaco_assets.cli.options import AsJson, local_user, moment, open_installation

if TYPE_CHECKING:
    from guanaco_assets.lifecycle.installation import Installation


def reap(as_json: AsJson = False) -> None:
    """Remove what killed runs left behind."""
    from guanaco_assets.cli.output import show, show_json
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
    """List stored weights that nothing refers to, or delete them."""
    from guanaco_assets.cli.output import show, show_json
    from guanaco_assets.lifecycle.admin.prune import prune

    entries = prune(open_installation(), retired_before=retired_before, delete=delete)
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
    """Show hardware hours, from the leases, and their cost."""
    from guanaco_assets.cli.output import out, show, show_json, table
    from guanaco_assets.figures import money
    from guanaco_assets.lifecycle.views.usage import usage_rows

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
    if not installation.settings.on_cluster:
        show("Leases that shared this machine are each charged its whole price.")
    return None


def doctor(as_json: AsJson = False) -> None:
    """Test the configuration."""
    from guanaco_assets.cli.output import out, show_json, styled, table
    from guanaco_assets.lifecycle.admin.doctor import examine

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


def _definitions(installation: "Installation") -> str:
    from guanaco_assets.defs.launching.loading import load_definitions

    assets = load_definitions(installation.settings).resolve_all_asset_specs()
    return f"{installation.settings.definitions or 'The built-in graph'} loads, with {len(assets)} assets"
