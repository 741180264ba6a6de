"""Turns a team's function into an evaluation."""

import asyncio
import inspect
import math
import re
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, SupportsFloat, TypeVar

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.figures import figures
from guanaco_assets.lifecycle.evaluations.code_version import version_of
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.loan import open_endpoint
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint, shared_endpoint
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.redaction import printable, redact
from guanaco_assets.registry.evaluations import NUMBERS
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.setup import ANSWERED, CODE

Function = TypeVar("Function", bound=Callable[..., Any])

JOB = "run_evaluations"
_MARK = "__guanaco_evaluation__"
_INPUTS = ("replies", "endpoint")
_EXAMPLE = 'Return named numbers, like {"share": 0.25}.'


def evaluation(function: Function) -> Function:
    """Marks a function as an evaluation, to be passed to `build_definitions`. It can still be called directly.

    It takes `replies`, a DataFrame of the model's stored replies, or `endpoint`, the running model, or both. It returns
    a dict of numbers, which the model's record shows under `evaluations` and the function's name.
    """
    _inputs_of(function)
    setattr(function, _MARK, True)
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
    arguments: dict[str, Any] = {}
    setup = {CODE: version}
    note_code(step.installation, {step.lease.purpose: version})
    if "replies" in inputs:
        from guanaco_assets.lifecycle.views.tables import replies_table  # Brings pandas, which is slow to import.

        conversations, sample = ensure_replies(step)
        with step.read() as registry:
            arguments["replies"] = replies_table(registry, step.submission.id, conversations.version)
        setup |= {**sample.setup, ANSWERED: str(arguments["replies"]["conversation_id"].nunique())}
    with ExitStack() as held:
        if "endpoint" in inputs:
            running = held.enter_context(shared_endpoint(step, Purpose.EVALUATE))
            arguments["endpoint"] = held.enter_context(open_endpoint(step, running))
        else:
            release_endpoint(step.holder)  # The function may take long, and has no use for one.
        step.begin(f"evaluating {function.__name__}")
        numbers = _numbers_in(_call(function, arguments, step))
    step.log(f"{function.__name__}: {figures(numbers)}")
    return Outcome(numbers, {}, setup)


def _call(function: Callable[..., Any], arguments: dict[str, Any], step: Step) -> Any:
    try:
        return function(**arguments)
    except GuanacoError:
        raise  # Such as an endpoint that died, which is tried again.
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        step.attempt.echo(redact(traceback.format_exc()))
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((one for one in reversed(frames) if one.name == function.__name__), frames[-1])
        raise RefusedError(f"{type(error).__name__}: {error} (at {frame.filename}, line {frame.lineno})") from None


def _numbers_in(returned: Any) -> dict[str, float | None]:
    """Plain numbers, from NumPy's or a pandas Series too. One that is not finite is None, as JSON has no NaN."""
    if not hasattr(returned, "items") or len(returned) == 0:
        raise RefusedError(f"It returned {redact(repr(returned))[:80]}. {_EXAMPLE}")
    numbers: dict[str, float | None] = {}
    for key, value in returned.items():
        missing = value is None or str(value) == "<NA>"  # pandas' own, known without importing it.
        if not missing and (not isinstance(value, SupportsFloat) or hasattr(value, "__len__")):
            raise RefusedError(f"Its {key!r} is a {type(value).__name__}. {_EXAMPLE}")
        number = math.nan if missing else float(value)
        numbers[printable(str(key))] = number if math.isfinite(number) else None
    return numbers
