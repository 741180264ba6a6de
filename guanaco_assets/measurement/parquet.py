"""Reads a Parquet file's rows as JSON's values, within a limit of memory."""

import glob
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from pydantic_core import from_json

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.reply_options import Json

_MEMORY_MB = 500
_CONFIG: dict[str, Any] = {
    "memory_limit": f"{_MEMORY_MB}MB",
    "temp_directory": "",
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
Cleaner = Callable[[Any], Any]


def parquet_rows(path: Path) -> Iterator[tuple[str, int, Callable[[], Json]]]:
    """Each row's place, its length as JSON, and a function that gives its cells."""
    number = 1
    try:
        with duckdb.connect(config=_CONFIG) as connection:
            connection.execute("SET enable_progress_bar = false")
            name = glob.escape(str(path.absolute())).replace("'", "''")
            table = f"read_parquet('{name}', hive_partitioning = false)"
            described = connection.execute(f"FROM {table} LIMIT 0").description or []
            columns = [(heading, _cleaner(kind)) for heading, kind, *_ in described]
            for row in iter(connection.execute(f"SELECT to_json(COLUMNS(*)) FROM {table}").fetchone, None):
                yield f"row {number}", sum(map(len, filter(None, row))), partial(_cells, columns, row)
                number += 1
    except duckdb.OutOfMemoryException:
        raise RefusedError(
            f"row {number}: Unpacking it and the next rows takes over {_MEMORY_MB} MB of memory. "
            "Shorten them, or export the file as JSON Lines."
        ) from None
    except duckdb.Error as error:
        cause = printable(str(error).partition("\n")[0][:300]).rstrip(".")
        raise RefusedError(f"row {number}: It cannot be read as Parquet ({cause}). Export it again.") from None


def _cells(columns: Sequence[tuple[str, Cleaner]], row: Sequence[str | None]) -> Json:
    cells = ((name, clean(from_json(cell))) for (name, clean), cell in zip(columns, row, strict=True) if cell)
    return {name: value for name, value in cells if value not in (None, "")}


def _cleaner(kind: Any) -> Cleaner:
    """A struct has the keys of all rows, with null for those that this row lacks. A null anywhere else was written."""
    match kind.id:
        case "struct":
            of = {name: _cleaner(child) for name, child in kind.children}
            return lambda given: given and {key: of[key](one) for key, one in given.items() if one is not None}
        case "list" | "array":
            item = _cleaner(kind.children[0][1])
            return lambda given: given and [item(one) for one in given]
        case "map":
            value = _cleaner(kind.children[1][1])
            return lambda given: given and {key: value(one) for key, one in given.items()}
    return lambda given: given
