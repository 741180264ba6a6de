"""What the registry's queries share: their transaction, plain statements, look-ups of many keys and JSON fields."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

Condition = sa.ColumnElement[bool]
KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
_KEYS_A_STATEMENT = 10_000


class Queries:
    """The queries on one subject, within one transaction. `now` is the database's time at its start."""

    def __init__(self, connection: sa.Connection, now: float) -> None:
        self._connection = connection
        self._now = now

    def _insert(self, table: sa.Table, /, **row: Any) -> None:
        self._connection.execute(table.insert().values(row))

    def _replace(self, table: sa.Table, /, **row: Any) -> None:
        """Inserts the row in place of any that has its primary key."""
        self._delete(table, *(column == row[column.name] for column in table.primary_key))
        self._insert(table, **row)

    def _update(self, table: sa.Table, /, *conditions: Condition, **values: Any) -> int:
        """Returns how many rows met the conditions."""
        return self._connection.execute(table.update().where(*conditions).values(values)).rowcount

    def _delete(self, table: sa.Table, *conditions: Condition) -> int:
        return self._connection.execute(table.delete().where(*conditions)).rowcount

    def _count(self, table: sa.Table, *conditions: Condition) -> int:
        return self._connection.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()

    def _exists(self, *conditions: Condition) -> bool:
        return self._connection.execute(sa.select(sa.exists().where(*conditions))).scalar_one()


def look_up(connection: sa.Connection, query: sa.Executable, keys: Iterable[str]) -> Iterator[Any]:
    """The rows of a query that has `column.in_(KEYS)` among its conditions, however many keys there are."""
    remaining = iter(keys)
    while some := list(islice(remaining, _KEYS_A_STATEMENT)):
        yield from connection.execute(query, {"keys": some}).all()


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
