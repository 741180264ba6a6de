"""`guanaco render`: the cluster's manifests, unapplied."""

import json
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, SubmissionId, open_installation


def render(
    submission_id: SubmissionId,
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME", help="The endpoint's hardware profile, if not the usual one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a model's cluster manifests, without applying them."""
    import yaml

    from guanaco_assets.cli.output import show_json
    from guanaco_assets.lifecycle.admin import render as rendering
    from guanaco_assets.lifecycle.names import ids_meant

    installation = open_installation()
    manifests = rendering.render(installation, ids_meant(installation, submission_id)[0], hardware)
    if as_json:
        return show_json(manifests)
    # By way of JSON, so that parts which are shared get no YAML anchors.
    return print(yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False), end="")
