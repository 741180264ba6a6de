"""The version of an evaluation's code: a hash of its function, and of the team's own code that it uses.

It is made from source text and never from values, which may differ from one process to the next.
"""

import ast
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from textwrap import dedent
from typing import Any


def version_of(function: Callable[..., Any]) -> str:
    """Comments, layout, its time limit and the file's other evaluations make no difference."""
    function = inspect.unwrap(function)
    try:
        sources = list(_sources(function))
    except (OSError, TypeError, SyntaxError):  # It has no source file, as in a notebook's cell.
        sources = [function.__code__.co_code.hex()] if inspect.isfunction(function) else []
    return hashlib.sha256("\n".join(sources).encode()).hexdigest()[:12]


class _WithoutTimeLimit(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        return node.func if ast.unparse(node.func).rpartition(".")[2] == "evaluation" and not node.args else node


def _sources(function: Callable[..., Any]) -> Iterator[str]:
    own = _WithoutTimeLimit().visit(ast.parse(dedent(inspect.getsource(function))))
    file, _ = inspect.findsource(function)
    unused, wanted = ast.parse("".join(file)).body, _names(own, ast.Load) - {function.__name__}
    reached: list[ast.AST] = [own]
    while used := [one for one in unused if _set_by(one) & wanted]:
        unused = [one for one in unused if one not in used]
        wanted |= {name for one in used for name in _names(one, ast.Load)}
        reached += used
    yield from (ast.unparse(one) for one in reached if not isinstance(one, ast.Import | ast.ImportFrom))
    package, seen = function.__globals__.get("__package__"), {function.__module__}
    for one in reached:
        yield from _imported_sources(one, package, seen, function.__module__.partition(".")[0])


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, use)}


def _set_by(node: ast.AST) -> set[str]:
    """The names that a statement binds, or changes in place."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return {one.asname or one.name.partition(".")[0] for one in names}
        case ast.Name(id=name, ctx=ast.Store()):
            return {name}
        case ast.Subscript(value=changed, ctx=ast.Store()) | ast.Attribute(value=changed, ctx=ast.Store()):
            return _names(changed, ast.Load)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=changed))):
            return _names(changed, ast.Load)
    return {name for child in ast.iter_child_nodes(node) for name in _set_by(child)}


def _imported_sources(node: ast.AST, package: str | None, seen: set[str], home: str) -> Iterator[str]:
    """The team's modules that it imports, and those that they do. `home` is the function's own package."""
    for name in _imported_names(node, package):
        if name not in seen and (spec := _spec_if_own(name, home)):
            seen.add(name)
            module = ast.parse(Path(spec.origin or "").read_bytes())
            yield ast.unparse(module)
            yield from _imported_sources(module, spec.parent, seen, home)


def _imported_names(node: ast.AST, package: str | None) -> Iterator[str]:
    for one in ast.walk(node):
        if isinstance(one, ast.Import):
            yield from (alias.name for alias in one.names)
        elif isinstance(one, ast.ImportFrom) and (package or not one.level):
            base = resolve_name("." * one.level + (one.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in one.names))


def _spec_if_own(name: str, home: str) -> ModuleSpec | None:
    top = name.partition(".")[0]
    with suppress(ImportError, ValueError):  # It is a name within a module.
        if top in (*sys.stdlib_module_names, "guanaco_assets") or not (root := find_spec(top)):
            return None
        place = root.origin or next(iter(root.submodule_search_locations or ()), "")
        if top == home or {"site-packages", "dist-packages"}.isdisjoint(Path(place).parts):
            return spec if (spec := find_spec(name)) and (spec.origin or "").endswith(".py") else None
    return None
