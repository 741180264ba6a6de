"""`guanaco run`: the whole lifecycle in the foreground."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Annotated, TypeVar

import typer

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import AsJson, Base, ConversationsFile, Source
from guanaco_assets.cli.platform.given_file import giving_conversations
from guanaco_assets.cli.platform.local import (
    following,
    local_user,
    open_installation,
    with_own_token,
)
from guanaco_assets.cli.printing.output import progress, say
from guanaco_assets.cli.printing.record import show_record
from guanaco_assets.lifecycle.evaluations.correctness import NO_EXPECTED
from guanaco_assets.lifecycle.evaluations.judges import check_judge
from guanaco_assets.lifecycle.evaluations.opponents import check_battles
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.reconcile.alerts import send_alerts_in_background
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.submit import submit_in_foreground
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.outages import OutageError, Service, short_pause
from guanaco_assets.registry.evaluations import CORRECTNESS, JUDGED, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.requirements import parse_requirements
from guanaco_assets.submission.sources import read_source

_ALERT_SECONDS = 15
_Result = TypeVar("_Result")


def run(
    source: Source,
    base: Base = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the endpoint running at the end.")] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(
            help="Exit 1 unless it meets this: a check such as coherent, or 'correctness.low>=0.9'. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="Exit 1 if it is surely worse than this model on any measure.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(help="Exit 1 unless it is surely within this of the baseline, such as 0.05.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="ASSET", help="Leave this out, such as latency_table. Repeatable.")
    ] = None,
    conversations: ConversationsFile = None,
    as_json: AsJson = False,
) -> None:
    _check_options(require or (), baseline, margin)
    requirements, skipped = parse_requirements(require or ()), ",".join(skip or ()).replace(",", " ").split()
    with progress("checking the model"):
        installation, user = open_installation(conversations), local_user()
        settings = installation.settings
        settings.require_a_named_judge(requirements, "--require")
        asked = load_conversation_set(settings.conversations_file)
        request = with_own_token(read_source(source, base))
        intake = _patiently(lambda: check_request(request, settings), settings.retry_seconds)

        from guanaco_assets.defs.launching.foreground import Foreground
        from guanaco_assets.defs.launching.loading import load_definitions
        from guanaco_assets.defs.launching.run_plan import plan_run

        definitions = load_definitions(settings)
        plan = plan_run(installation, definitions, requirements, skipped, baseline, margin)
        planned = {one.asset for one in plan.steps}
        if asset_of(Purpose.SCORE) in planned:
            _patiently(lambda: check_judge(settings), settings.retry_seconds)
        if JUDGED in planned:
            _patiently(lambda: check_battles(installation, plan.gate.rivals), settings.retry_seconds)
        foreground = Foreground(installation, user.developer_uid, definitions)
        if settings.conversations_file and CORRECTNESS in planned and not asked.expected_version:
            say(NO_EXPECTED)
        for line in (*asked.notes, *foreground.reap()):
            say(line)

    holder, step = Holder(installation, user.developer_uid), None
    try:
        with uninterrupted(raise_after=True):
            step = submit_in_foreground(Attempt(holder), intake, user, keep=keep)
        submission_id = step.submission.id
        given = (
            giving_conversations(installation, [submission_id, *plan.gate.rivals]) if conversations else nullcontext()
        )
        say(f"Running {submission_id}", "bold")
        with given, following(installation, submission_id):
            ending = foreground.run_lifecycle(step, plan, keep=keep)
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
    if settings.webhook_url:
        send_alerts_in_background(settings).join(_ALERT_SECONDS)

    from guanaco_assets.cli.printing.release_gate import say_standing

    standing = plan.gate.standing(installation, submission_id, ending.not_made, ending.unavailable)
    record = standing.record
    say("")
    show_record(record, as_json)
    if record.endpoint_url:
        say(f"\nTalk to it with `guanaco chat {submission_id}`; stop it with `guanaco teardown {submission_id}`.")
    say_standing(plan.gate, standing, ending.not_made)
    if standing.has_failed or ending.not_made or plan.lacks_a_result(record):
        raise typer.Exit(1)


def _check_options(require: Sequence[str], baseline: str | None, margin: float | None) -> None:
    """An empty value, as an unset variable gives, must not pass a model."""
    if any(not text.strip(", \n") for text in require):
        raise typer.BadParameter("It is empty. Name a requirement, such as coherent.", param_hint="--require")
    if baseline is not None and not baseline.strip():
        raise typer.BadParameter("It is empty. Name the model to compare with.", param_hint="--baseline")
    if margin is not None and not baseline:
        raise typer.BadParameter("It needs --baseline NAME, the model to stay close to.", param_hint="--margin")
    if margin is not None and not 0 < margin < 1:
        raise typer.BadParameter("Write a share between 0 and 1, such as 0.05 for five points.", param_hint="--margin")


def _patiently(check: Callable[[], _Result], retry_seconds: float) -> _Result:
    """Waits out a brief outage before there is a submission, as the runs do afterwards."""
    retries = 0
    while True:
        try:
            return check()
        except OutageError as outage:
            if (
                pause := short_pause(outage, retries, retry_seconds, whole_window=outage.service is Service.HUB)
            ) is None:
                raise
            say(f"{outage} Waiting for {outage.service}. The next try is in {pause:g} s.", "yellow")
        time.sleep(pause)
        retries += 1
