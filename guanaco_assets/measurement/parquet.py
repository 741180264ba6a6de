"""Reads a Parquet file's rows as JSON's values, within a limit of memory."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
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
_TOO_LARGE = (
    f"as Parquet, takes over {_MEMORY_MB} MB of memory to unpack. Shorten its rows, or export it as JSON Lines."
)
_ROWS = "read_parquet({file}, hive_partitioning = false)"
# DuckDB unpacks 2,048 rows at once, and its limit leaves out some 20 bytes for each item of their lists.
_VALUES_AT_ONCE = (
    "SELECT sum(num_values) / greatest(max(row_group_num_rows) / 2048, 1) FROM parquet_metadata({file}) "
    "GROUP BY row_group_id"
)
_MOST_VALUES_AT_ONCE = 20_000_000
Cleaner = Callable[[Any], Any]


def row_sizes(path: Path) -> Iterator[int]:
    """Each row's bytes as text. DuckDB's limit does not cover the rows that it hands over, so ask for these first."""
    with _querying(path, _VALUES_AT_ONCE) as result:
        if any(values > _MOST_VALUES_AT_ONCE for (values,) in result.fetchall()):
            raise RefusedError(_TOO_LARGE)
    with _querying(path, f"SELECT strlen(COLUMNS(*)::VARCHAR) FROM {_ROWS}") as result:
        yield from (sum(filter(None, row)) for row in iter(result.fetchone, None))


def parquet_rows(path: Path) -> Iterator[Json]:
    """Each row's cells that are not empty."""
    with _querying(path, f"FROM {_ROWS}") as result:
        columns = [(heading, _cleaner(kind)) for heading, kind, *_ in result.description or []]
        for row in iter(result.fetchone, None):
            yield {
                name: clean(cell) for (name, clean), cell in zip(columns, row, strict=True) if cell not in (None, "")
            }


@contextmanager
def _querying(path: Path, query: str) -> Iterator[duckdb.DuckDBPyConnection]:
    name = glob.escape(str(path.absolute())).replace("'", "''")
    try:
        with duckdb.connect(config=_CONFIG) as connection:
            connection.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '16KB'")
            yield connection.execute(query.format(file=f"'{name}'"))
    except duckdb.OutOfMemoryException:
        raise RefusedError(_TOO_LARGE) from None
    except (duckdb.Error, ValueError) as error:
        cause = printable(str(error).partition("\n")[0][:300]).rstrip(".")
        raise RefusedError(f"as Parquet, cannot be read ({cause}). Export it again.") from None


def _cleaner(kind: Any) -> Cleaner:
    """A struct has the keys of all rows, with null for those that this row lacks. A null anywhere else was written."""
    match kind.id:
        case "struct":
            of = {name: _cleaner(child) for name, child in kind.children}
            return lambda given: given and {key: of[key](one) for key, one in given.items() if one is not None}
        case "list" | "array":
            item = _cleaner(kind.children[0][1])
            return lambda given: None if given is None else [item(one) for one in given]
        case "map":
            value = _cleaner(kind.children[1][1])
            return lambda given: given and {str(key): value(one) for key, one in given.items()}
    return (lambda given: given and from_json(given)) if str(kind) == "JSON" else _plain


def _plain(given: Any) -> Any:
    """JSON has no dates, bytes or exact decimals."""
    if given is None or isinstance(given, str | int | float):
        return given
    if isinstance(given, bytes):
        return given.decode(errors="replace")
    return float(given) if isinstance(given, Decimal) else str(given)
