"""Commands that take a submission out of service, or bring it back."""

from typing import Annotated, Any

import typer

from guanaco_assets.cli.connection import open_platform
from guanaco_assets.cli.options import AsJson, SubmissionId, Wait, local_user, open_installation
from guanaco_assets.cli.platforms import Platform
from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.status import Status

Force = Annotated[bool, typer.Option("--force", help="Even if it is the last model that answers for an alias.")]


def deactivate(submission_id: SubmissionId, force: Force = False, as_json: AsJson = False) -> None:
    """Retire a model; its endpoint goes after the grace period. Cancels a pending one."""
    platform = open_platform()
    platform.steer(submission_id, "deactivate", force=force)
    _show_status(platform, submission_id, as_json)


def teardown(submission_id: SubmissionId, force: Force = False, as_json: AsJson = False) -> None:
    """Free a model's hardware now. Cancels a pending one."""
    platform = open_platform()
    platform.steer(submission_id, "teardown", force=force)
    _show_status(platform, submission_id, as_json)


def redeploy(submission_id: SubmissionId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue a failed or retired model again, under the same id. An endpoint that still runs is kept."""
    from guanaco_assets.cli.follow import follow_until_decided

    platform = open_platform()
    earlier = platform.progress(submission_id).cursor
    platform.steer(submission_id, "redeploy")
    if wait:
        follow_until_decided(platform, [submission_id], after=earlier)
    if _show_status(platform, submission_id, as_json) == Status.FAILED:
        raise typer.Exit(1)


def delete(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    """Tear down a mistaken submission that has no battles, and remove it for good."""
    from guanaco_assets.cli.output import show, show_json
    from guanaco_assets.defs.launching.instance import open_instance
    from guanaco_assets.defs.names import PARTITIONS
    from guanaco_assets.lifecycle.admin.delete import delete_its_weights, delete_submission
    from guanaco_assets.lifecycle.names import ids_meant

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


def _show_status(platform: Platform[Any], submission_id: str, as_json: bool) -> str:
    from guanaco_assets.cli.output import show, show_json

    record = platform.record(submission_id)
    if as_json:
        show_json(record)
    else:
        detail = record["stage"] or record["failure_reason"]
        show(f"{record['submission_id']} is {record['status']}" + (f": {detail}" if detail else "."))
    return str(record["status"])
