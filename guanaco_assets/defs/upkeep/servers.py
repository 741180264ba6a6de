"""Dagster's servers as `guanaco up` runs them: where each starts, and what Guanaco changes inside them."""

from functools import cache
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from alembic.script import ScriptDirectory
from starlette.types import ASGIApp

from guanaco_assets.origins import OwnSiteOnly
from guanaco_assets.settings import load_settings

CODE_SERVER, DAEMON, WEBSERVER = "dagster._cli", "dagster._daemon.cli", "dagster_webserver.cli"
_MAKING_ENGINES = (
    "dagster._core.storage.runs.sqlite.sqlite_run_storage",
    "dagster._core.storage.schedules.sqlite.sqlite_schedule_storage",
)


def run_server(module: str) -> None:
    keep_what_dagster_remakes()
    if module == WEBSERVER:
        _close_to_other_sites()
    import_module(module).main()


def keep_what_dagster_remakes() -> None:
    """Makes a sensor's tick cheap on SQLite.

    Each tick would have Dagster load all of its migration scripts to learn the latest revision, and each query would
    have it make an engine, compile the query and open the file.
    """
    vars(import_module("dagster._core.storage.sql"))["ScriptDirectory"] = _KeptScripts
    for module in _MAKING_ENGINES:
        vars(import_module(module))["create_engine"] = _kept_engine


class _KeptScripts:
    from_config = staticmethod(cache(ScriptDirectory.from_config))


@cache
def _kept_engine(url: str, **_: object) -> sa.Engine:
    return sa.create_engine(url, max_overflow=-1)


def _close_to_other_sites() -> None:
    """The webserver has no login, so any page in the operator's browser could use it."""
    # Dagster's command takes no middleware, so the function that makes its application is wrapped.
    command = import_module(WEBSERVER)
    create_app = command.create_app_from_workspace_process_context

    def create_guarded_app(*arguments: Any, **options: Any) -> ASGIApp:
        return OwnSiteOnly(create_app(*arguments, **options), load_settings().host_names, acts_on_get=("/graphql",))

    vars(command)[create_app.__name__] = create_guarded_app
