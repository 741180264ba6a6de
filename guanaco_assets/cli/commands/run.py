"""`guanaco run`: the whole lifecycle in the foreground."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import AsJson, Source
from guanaco_assets.cli.platform.local import following, local_user, open_installation, with_own_token
from guanaco_assets.cli.printing.output import progress, say
from guanaco_assets.cli.printing.record import show_record
from guanaco_assets.lifecycle.evaluations.judges import check_judge
from guanaco_assets.lifecycle.evaluations.opponents import check_battles
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.reconcile.alerts import send_alerts_in_background
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.submit import submit_in_foreground
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.measurement.replies.conversations import load_conversations
from guanaco_assets.outages import OutageError, short_pause
from guanaco_assets.requirements import parse_requirements, require_known_evaluations, shortfalls
from guanaco_assets.submission.sources import read_source

_ALERT_SECONDS = 15
_Result = TypeVar("_Result")


def run(
    source: Source,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the endpoint running at the end.")] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(
            help="Exit 1 unless it meets this: a check such as coherent, or 'family_friendly_score>=0.9'. Repeatable."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    if any(not text.strip(", \n") for text in require or ()):  # As an unset variable gives. It must not pass a model.
        raise typer.BadParameter("It is empty. Name a requirement, such as coherent.", param_hint="--require")
    requirements = parse_requirements(require or ())
    with progress("checking the model"):
        installation, user = open_installation(), local_user()
        settings = installation.settings
        settings.require_a_named_judge(requirements, "--require")
        _patiently(lambda: check_judge(settings), settings.retry_seconds)
        opponents = list(dict.fromkeys(one.opponent for one in requirements if one.opponent))
        if opponents or settings.battle_judge:
            _patiently(lambda: check_battles(installation, opponents), settings.retry_seconds)
        load_conversations(settings.conversations_file)
        request = with_own_token(read_source(source))
        intake = _patiently(lambda: check_request(request, settings), settings.retry_seconds)

        from guanaco_assets.defs.launching.foreground import Foreground
        from guanaco_assets.defs.launching.loading import load_definitions, own_evaluations

        definitions = load_definitions(settings)
        require_known_evaluations(requirements, own_evaluations(definitions), "--require")
        foreground = Foreground(installation, user.developer_uid, definitions)
        for line in foreground.reap():
            say(line)

    holder, step = Holder(installation, user.developer_uid), None
    try:
        with uninterrupted(raise_after=True):
            step = submit_in_foreground(Attempt(holder), intake, user, keep=keep)
        submission_id = step.submission.id
        say(f"Running {submission_id}", "bold")
        with following(installation, submission_id):
            not_current = foreground.run_lifecycle(step, keep=keep, opponents=opponents)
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

    record = read_record(installation, submission_id)
    say("")
    show_record(record, as_json)
    if record.endpoint_url:
        say(f"\nTalk to it with `guanaco chat {submission_id}`; stop it with `guanaco teardown {submission_id}`.")
    # Battles that a fault cut short must not pass a model, and nor must a host's old replies.
    cut_short = "judged_battles" in record.measurement_errors
    judged = {name: rate for name, rate in record.judged.items() if not (cut_short or name in not_current)}
    missed = shortfalls(requirements, record.model_copy(update={"judged": judged}))
    if requirements:
        say(f"\nRequirements met: {len(requirements) - len(missed)} of {len(requirements)}", "bold")
    for one in missed:
        say(f"Missed {one}", "red")
    broken = settings.require_coherent and not (record.coherence and record.coherence.passed)
    if broken:
        found = "is not coherent" if record.coherence else "has no coherence result"
        say(f"\n{submission_id} {found}, so the run fails. GUANACO_REQUIRE_COHERENT=false lets it pass.", "red")
    if missed or broken or record.latencies is None or record.family_friendly_score is None:
        raise typer.Exit(1)


def _patiently(check: Callable[[], _Result], retry_seconds: float) -> _Result:
    """Waits out a brief outage before there is a submission, as the runs do afterwards."""
    retries = 0
    while True:
        try:
            return check()
        except OutageError as outage:
            if (pause := short_pause(outage, retries, retry_seconds)) is None:
                raise
            say(f"{outage} Waiting for {outage.service}. The next try is in {pause:g} s.", "yellow")
        time.sleep(pause)
        retries += 1
