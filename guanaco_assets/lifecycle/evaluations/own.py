"""Turns a team's function into an evaluation."""

import inspect
import re
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar, overload

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.figures import figure, figures
from guanaco_assets.lifecycle.evaluations.code_version import version_of
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.loan import open_endpoint
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint, shared_endpoint
from guanaco_assets.lifecycle.evaluations.time_limit import FAULTS, OverdueError, call_within
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.redaction import redact
from guanaco_assets.registry.evaluations import NUMBERS
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.setup import ANSWERED, CODE, EXPECTED, NONE

Function = TypeVar("Function", bound=Callable[..., Any])

JOB = "run_evaluations"
# The default time limits. One that takes the endpoint may run a whole benchmark.
REPLIES_SECONDS, ENDPOINT_SECONDS = 15 * 60, 2 * 3600
_MARK = "__guanaco_evaluation__"  # Holds the function's own time limit, or None.
_INPUTS = ("replies", "endpoint")


@overload
def evaluation(function: Function, *, timeout_seconds: float | None = None) -> Function: ...
@overload
def evaluation(*, timeout_seconds: float | None = None) -> Callable[[Function], Function]: ...
def evaluation(function: Callable[..., Any] | None = None, *, timeout_seconds: float | None = None) -> Any:
    """Marks a function as an evaluation, to be passed to `build_definitions`. It can still be called directly.

    It takes `replies`, a DataFrame of the model's stored replies, or `endpoint`, the running model, or both. It returns
    a dict of numbers, or of scores for each case, which the model's record shows under `evaluations` and the function's
    name. It fails after `timeout_seconds`: by default 15 minutes, or 2 hours if it takes `endpoint`.
    """
    is_limit = timeout_seconds is None or (isinstance(timeout_seconds, int | float) and timeout_seconds > 0)
    if not (is_limit and (function is None or callable(function))):
        raise RefusedError("An evaluation's time limit is a number above 0, as in @evaluation(timeout_seconds=3600).")
    if function is None:
        return partial(evaluation, timeout_seconds=timeout_seconds)
    _inputs_of(function)
    setattr(function, _MARK, timeout_seconds)
    return function


def _inputs_of(function: Callable[..., Any]) -> list[str]:
    """Also refuses a function that cannot be an evaluation."""
    name, parameters = function.__name__, inspect.signature(function).parameters
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise RefusedError(f"{name} cannot name an asset. Use a function whose name has letters, digits and _ only.")
    inputs = [one for one in _INPUTS if one in parameters]
    others = [key for key, one in parameters.items() if key not in inputs and one.default is one.empty]
    if others or not inputs:
        given = ", ".join(others) or "neither"
        raise RefusedError(f"An evaluation takes `replies`, `endpoint` or both, and {name} takes {given}.")
    if inspect.iscoroutinefunction(function):
        raise RefusedError(f"{name} is async. Make it a plain function, and call asyncio.run inside it.")
    return inputs


def evaluation_of(function: Callable[..., Any]) -> Evaluation:
    """Of the function as it is passed, so that decorators above `@evaluation` run too."""
    if not hasattr(function, _MARK):
        raise RefusedError(f"{getattr(function, '__name__', function)} is no evaluation. Decorate it with @evaluation.")
    inputs, version = _inputs_of(function), version_of(function)
    return Evaluation(
        NUMBERS + function.__name__,
        inspect.getdoc(function) or "",
        partial(_measure, function, inputs, version),
        job=JOB,
        reads_replies="replies" in inputs,
        endpoint="shared" if "endpoint" in inputs else None,
        for_hosted="endpoint" not in inputs,
        code_version=version,
    )


def note_code(installation: Installation, versions: Mapping[str, str | None]) -> None:
    """By kind. The code that was loaded last is the current one, and results of any other are stale."""
    if versions:
        with installation.registry.write() as registry:
            for kind, version in versions.items():
                registry.evaluations.note_version(kind, version)


def _measure(function: Callable[..., Any], inputs: list[str], version: str, step: Step) -> Outcome:
    # These bring pandas, which is slow to import.
    from guanaco_assets.lifecycle.evaluations.returned import read_returned
    from guanaco_assets.lifecycle.views.tables import replies_table

    arguments: dict[str, Any] = {}
    setup, rows = {CODE: version}, None
    note_code(step.installation, {step.lease.purpose: version})
    if "replies" in inputs:
        conversations, sample = ensure_replies(step)
        with step.read() as registry:
            replies = replies_table(registry, step.submission.id, conversations.version, conversations.entries)
        arguments["replies"], rows = replies, replies["conversation_id"].copy()
        setup |= {**sample.setup, ANSWERED: str(rows.nunique()), EXPECTED: conversations.expected_version or NONE}
    with ExitStack() as held:
        if "endpoint" in inputs:
            running = held.enter_context(shared_endpoint(step, Purpose.EVALUATE))
            arguments["endpoint"] = held.enter_context(open_endpoint(step, running))
        else:
            release_endpoint(step.holder)  # The function may take long, and has no use for one.
        step.begin(f"evaluating {function.__name__}")
        returned = _call(function, arguments, step)
    if rows is not None:
        rows = replies.get("conversation_id", rows)  # It may have sorted or dropped rows in place.
    numbers, cases = read_returned(returned, rows)
    step.log(f"{function.__name__}: {figures(numbers)}")
    return Outcome(numbers, {}, setup, cases)


def _call(function: Callable[..., Any], arguments: dict[str, Any], step: Step) -> Any:
    seconds = getattr(function, _MARK) or (ENDPOINT_SECONDS if "endpoint" in arguments else REPLIES_SECONDS)

    def reason(overdue: OverdueError) -> str:
        step.attempt.echo(redact("".join(["It was stopped here:\n", *overdue.stack.format()])))
        return (
            f"It did not finish within {figure(seconds)} s{_place(function, overdue.stack)}. If it needs longer, "
            f"write @evaluation(timeout_seconds={seconds * 4:.15g}) above it, and run "
            f"`guanaco backfill {function.__name__} {step.submission.id}`."
        )

    def give_up(overdue: OverdueError) -> None:
        with suppress(GuanacoError):
            step.attempt.fail(reason(overdue), final=True)
        step.holder.close("an evaluation could not be stopped")

    try:
        return call_within(seconds, partial(function, **arguments), give_up)
    except GuanacoError:
        raise  # Such as an endpoint that died, which is tried again.
    except OverdueError as overdue:
        raise RefusedError(reason(overdue)) from None
    except FAULTS as error:
        step.attempt.echo(redact(traceback.format_exc()))
        place = _place(function, traceback.extract_tb(error.__traceback__))
        raise RefusedError(f"{type(error).__name__}: {error}{place}") from None


def _place(function: Callable[..., Any], stack: traceback.StackSummary) -> str:
    """The function's own line, or else the innermost."""
    frames = [one for one in stack if one.name == function.__name__] or stack
    return f" (at {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
