"""The version of an evaluation's code: a hash of its function, and of the team's own code that it uses.

It is made from source text and never from values, which may differ from one process to the next.
"""

import ast
import hashlib
import inspect
import site
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import Any

_NOT_THE_TEAMS: list[str | Path] = [*site.getsitepackages(), sysconfig.get_path("stdlib"), Path(__file__).parents[2]]


def version_of(function: Callable[..., Any]) -> str:
    """Comments, layout and the file's other evaluations make no difference."""
    function = inspect.unwrap(function)
    try:
        sources = list(_sources(function))
    except (OSError, TypeError, SyntaxError):  # It has no source file, as in a notebook's cell.
        sources = [function.__code__.co_code.hex()] if inspect.isfunction(function) else []
    return hashlib.sha256("\n".join(sources).encode()).hexdigest()[:12]


def _sources(function: Callable[..., Any]) -> Iterator[str]:
    own = ast.parse(dedent(inspect.getsource(function)))
    file, _ = inspect.findsource(function)
    unused, wanted = ast.parse("".join(file)).body, _names(own, ast.Load) - {function.__name__}
    yield ast.unparse(own)
    while used := [one for one in unused if _defined_by(one) & wanted]:
        unused = [one for one in unused if one not in used]
        for statement in used:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                imported = (function.__globals__.get(name) for name in sorted(_defined_by(statement) & wanted))
                yield from filter(None, map(_source_if_own, imported))
            else:
                yield ast.unparse(statement)
        wanted |= {name for one in used for name in _names(one, ast.Load)}


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, use)}


def _defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return {one.asname or one.name.partition(".")[0] for one in names}
    return _names(statement, ast.Store)


def _source_if_own(imported: Any) -> str | None:
    """All of its module, unless that is an installed package's."""
    module = imported if isinstance(imported, ModuleType) else inspect.getmodule(imported)
    with suppress(OSError, TypeError):
        if module and not any(Path(inspect.getfile(module)).is_relative_to(one) for one in _NOT_THE_TEAMS):
            return ast.unparse(ast.parse(inspect.getsource(module)))
    return None
