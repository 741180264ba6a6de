"""Commands that test the configuration, and show what it would send to a cluster."""

import json
from typing import Annotated

import typer
import yaml

from guanaco_assets.cli.options import AsJson, SubmissionId
from guanaco_assets.cli.platform.local import open_installation
from guanaco_assets.cli.printing.output import out, show_json, styled, table
from guanaco_assets.lifecycle.admin.doctor import examine
from guanaco_assets.lifecycle.admin.render import render as manifests_of
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import ids_meant


def doctor(as_json: AsJson = False) -> None:
    installation = open_installation()
    settings = installation.settings
    findings = examine(installation, *([_definitions] if settings.definitions or settings.require else []))
    if as_json:
        show_json(findings)
    else:
        rows = [[one.check, styled(one.outcome), one.detail] for one in findings]
        out.print(table(["check", "outcome", "detail"], rows))
    if any(finding.outcome == "failed" for finding in findings):
        raise typer.Exit(1)


def _definitions(installation: Installation) -> str:
    from guanaco_assets.defs.launching.loading import load_definitions

    assets = load_definitions(installation.settings).resolve_all_asset_specs()
    return f"{installation.settings.definitions or 'The built-in graph'} loads, with {len(assets)} assets"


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
