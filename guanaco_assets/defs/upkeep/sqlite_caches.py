"""Makes a sensor's tick cheap in the servers of `guanaco up`, by keeping two things that Dagster would make anew.

On SQLite, each tick has Dagster load all of its migration scripts to learn the latest revision, and each query has it
make an engine, compile the query and open the file. A test holds this module to the Dagster that is installed.
"""

from functools import cache
from importlib import import_module

import sqlalchemy as sa
from alembic.script import ScriptDirectory

_MAKING_ENGINES = (
    "dagster._core.storage.runs.sqlite.sqlite_run_storage",
    "dagster._core.storage.schedules.sqlite.sqlite_schedule_storage",
)


class _KeptScripts:
    from_config = staticmethod(cache(ScriptDirectory.from_config))


@cache
def _kept_engine(url: str, **_: object) -> sa.Engine:
    return sa.create_engine(url, max_overflow=-1)


def keep_what_dagster_remakes() -> None:
    storage = vars(import_module("dagster._core.storage.sql"))
    storage["ScriptDirectory"] = _KeptScripts
    for module in _MAKING_ENGINES:
        vars(import_module(module))["create_engine"] = _kept_engine
