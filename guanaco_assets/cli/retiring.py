"""Commands that take a submission out of service, or bring it back."""

from typing import Any

import typer

from guanaco_assets.cli.connection import open_platform
from guanaco_assets.cli.options import AsJson, SubmissionId, Wait
from guanaco_assets.cli.platforms import Platform
from guanaco_assets.submission.status import Status


def deactivate(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    """Retire a model; its endpoint goes after the grace period. Cancels a pending one."""
    platform = open_platform()
    platform.steer(submission_id, "deactivate")
    _show_status(platform, submission_id, as_json)


def teardown(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    """Free a model's hardware now. Cancels a pending one."""
    platform = open_platform()
    platform.steer(submission_id, "teardown")
    _show_status(platform, submission_id, as_json)


def redeploy(submission_id: SubmissionId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Queue a failed or retired model again, under the same id."""
    from guanaco_assets.cli.follow import follow_until_decided

    platform = open_platform()
    earlier = platform.progress(submission_id).cursor
    platform.steer(submission_id, "redeploy")
    if wait:
        follow_until_decided(platform, [submission_id], after=earlier)
    if _show_status(platform, submission_id, as_json) == Status.FAILED:
        raise typer.Exit(1)


def _show_status(platform: Platform[Any], submission_id: str, as_json: bool) -> str:
    from guanaco_assets.cli.output import show, show_json

    record = platform.record(submission_id)
    if as_json:
        show_json(record)
    else:
        detail = record["stage"] or record["failure_reason"]
        show(f"{submission_id} is {record['status']}" + (f": {detail}" if detail else "."))
    return str(record["status"])
