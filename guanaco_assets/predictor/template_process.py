"""The process in which a chat template runs. Jinja's sandbox keeps it from the system, but not from looping or growing.

It reads the template and then one set of variables on each line, and answers each of those with a line.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

CPU_SECONDS = 2
MEMORY_BYTES = 256 * 2**20
MAX_CHARACTERS = 4_000_000


class _Generation(Extension):
    """transformers' `{% generation %}` marks what to train on, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Namespace(Namespace):
    """Python and Jinja find an object's behaviour under names that begin with an underscore, so none can be set."""

    def __init__(self, /, *given: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*given, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name.startswith("_"):
            raise SecurityError(f"a namespace may not hold {name}, which begins with an underscore")
        super().__setitem__(name, value)


class _DictMaker:
    """Stands for `dict`. The class itself has `update` and the like, which would change what is meant to be fixed."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *given: Any, **named: Any) -> dict[Any, Any]:
        return dict(*given, **named)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Not `default` or `cls`, which `json` would call outside the sandbox."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@cache
def _compiled(source: str) -> Template:
    """With the settings and helpers that transformers gives a template."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"dict": _DictMaker(), "namespace": _Namespace}
    helpers = {"raise_exception": _raise, "strftime_now": lambda form: datetime.now().astimezone().strftime(form)}
    return sandbox.from_string(source, globals=helpers)


def _answer(source: str, variables: dict[str, Any]) -> dict[str, str]:
    try:
        text = _compiled(source).render(variables)
    except TemplateSyntaxError as error:
        return {"unusable": f"cannot be read: {str(error)[:200].rstrip('.')}"}
    except MemoryError:
        return {"unusable": f"needs more than {MEMORY_BYTES >> 20} MB of memory"}
    except Exception as error:  # A template can raise anything.
        return {"fault": str(error)[:200]}
    if len(text) > MAX_CHARACTERS:
        return {"unusable": f"writes over {MAX_CHARACTERS:,} characters"}
    return {"text": text}


def main() -> None:
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    source = json.loads(sys.stdin.readline())
    for line in sys.stdin:
        # The signal ends the process even within one long operation. A busy machine does not bring it sooner.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps(_answer(source, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
