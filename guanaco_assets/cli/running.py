"""`guanaco run`: the whole lifecycle in the foreground."""

from contextlib import suppress
from typing import Annotated

import typer

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import AsJson, Source, local_user, open_installation, read_request
from guanaco_assets.errors import TransientError


def run(
    source: Source,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the endpoint running at the end.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take a model through the whole lifecycle, here and now."""
    from guanaco_assets.cli.output import progress, say

    with progress("checking the model"):
        from guanaco_assets.lifecycle.evaluations.guard_model import check_judge
        from guanaco_assets.lifecycle.stages.intake import check_request
        from guanaco_assets.measurement.conversations import load_conversations

        installation, user = open_installation(), local_user()
        check_judge(installation.settings)
        load_conversations(installation.settings.conversations_file)
        intake = check_request(read_request(source), installation.settings)

        from guanaco_assets.cli.follow import following
        from guanaco_assets.cli.report import show_record
        from guanaco_assets.defs.launching.foreground import Foreground
        from guanaco_assets.defs.launching.loading import load_definitions
        from guanaco_assets.lifecycle.leases.holder import Holder
        from guanaco_assets.lifecycle.leases.steps import Attempt
        from guanaco_assets.lifecycle.reconcile.alerts import send_alerts
        from guanaco_assets.lifecycle.stages.submit import submit_in_foreground
        from guanaco_assets.lifecycle.views.record import read_record

        foreground = Foreground(installation, user.developer_uid, load_definitions(installation.settings))
        for line in foreground.reap():
            say(line)

    holder, step = Holder(installation, user.developer_uid), None
    try:
        with uninterrupted(raise_after=True):
            step = submit_in_foreground(Attempt(holder), intake, user, keep=keep)
        submission_id = step.submission.id
        say(f"Running {submission_id}", "bold")
        with following(installation, submission_id):
            foreground.run_lifecycle(step, keep=keep)
    except BaseException:
        if step:
            with uninterrupted():
                foreground.abandon(step)
                status = step.attempt.submission(step.submission.id).status
                say(f"Stopped. {step.submission.id} is {status}, and holds no hardware.")
        raise
    finally:
        with uninterrupted():
            holder.close()
    if installation.settings.webhook_url:
        with suppress(TransientError):
            send_alerts(installation)

    record = read_record(installation, submission_id)
    say("")
    show_record(record, as_json)
    if record["endpoint_url"]:
        say(f"\nTalk to it with `guanaco chat {submission_id}`; stop it with `guanaco teardown {submission_id}`.")
    if record["latencies"] is None or record["family_friendly_score"] is None:
        raise typer.Exit(1)
