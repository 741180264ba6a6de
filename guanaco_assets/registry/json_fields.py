"""Reads a field of a JSON column inside a query."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class _Readable(FunctionElement[Any]):
    type = sa.JSON()
    inherit_cache = True


@compiles(_Readable)
def _as_it_is(element: _Readable, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(element.clauses, **options)


@compiles(_Readable, "postgresql")
def _without_nul(element: _Readable, compiler: SQLCompiler, **options: Any) -> str:
    """PostgreSQL reads no field of a document that holds a NUL anywhere, as a model's reply may."""
    return rf"replace({compiler.process(element.clauses, **options)}::text, '\u0000', '\ufffd')::json"


def text_in(column: sa.ColumnElement[Any], *path: str) -> sa.ColumnElement[str]:
    found: sa.ColumnElement[str] = _Readable(column)[path].as_string()
    return found


def number_in(column: sa.ColumnElement[Any], *path: str) -> sa.ColumnElement[float]:
    found: sa.ColumnElement[float] = _Readable(column)[path].as_float()
    return found
