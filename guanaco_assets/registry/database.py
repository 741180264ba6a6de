"""Connections, transactions and the clock. Writers take turns, so each sees what the last one wrote."""

import math
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import DBAPIError, IntegrityError, ProgrammingError

from guanaco_assets.errors import RefusedError
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.registry.tables import LATEST_REVISION, VERSION_TABLE

# Each of the web server's threads may hold one, and a chat's lookup must not wait for the writers'.
_MORE_CONNECTIONS = 30
_WAIT_SECONDS = 30
_FULL_FOR_SECONDS = 30
_SQLITE_CLOCK = "(julianday('now') - 2440587.5) * 86400"
_POSTGRES_CLOCK = "extract(epoch from clock_timestamp())"
_WRITERS_LOCK = 0x6775616E61636F  # "guanaco"


class RegistryUnavailableError(OutageError):
    def __init__(self, message: str) -> None:
        super().__init__(message, Service.REGISTRY)


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise RefusedError(
                "GUANACO_DATABASE_URL cannot be read. Write postgresql://user:password@host:port/database, "
                "with special characters in the password percent-encoded."
            ) from None
        self._file = Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite") else None
        self._engine = _sqlite_engine(self._file) if self._file else _postgres_engine(self._url)
        self._migrated = False
        self._full_at = -math.inf

    def __str__(self) -> str:
        return str(self._file or self._url.set(drivername="postgresql", query={}))

    @property
    def was_just_full(self) -> bool:
        """Whether a transaction of this process has lately failed for want of space."""
        return time.monotonic() - self._full_at < _FULL_FOR_SECONDS

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        try:
            if not self._migrated:
                self._migrate()
            with self._begin(write=write) as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            if self._migrated and isinstance(error, ProgrammingError):
                raise
            if _lacks_space(error):
                self._full_at = time.monotonic()
            raise RegistryUnavailableError(self._explain(error)) from None

    def _clock(self, connection: sa.Connection) -> float:
        clock = _SQLITE_CLOCK if self._file else _POSTGRES_CLOCK
        return float(connection.exec_driver_sql(f"SELECT {clock}").scalar_one())

    def drop_old_pages(self) -> None:
        """SQLite's write-ahead log keeps earlier versions of rows, an erased token's among them."""
        if self._file:
            with suppress(sqlite3.OperationalError), closing(sqlite3.connect(self._file)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _begin(self, *, write: bool) -> Iterator[sa.Connection]:
        with self._engine.connect() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                # A writer that was paused in its turn must not stop the others for good.
                connection.exec_driver_sql(
                    f"SET LOCAL idle_in_transaction_session_timeout = '{_WAIT_SECONDS // 2}s';"
                    f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s';"
                    f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
                )
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection
            connection.commit()

    def _migrate(self) -> None:
        with self._begin(write=False) as connection:
            revision = _revision(connection)
        if revision != LATEST_REVISION:
            self._upgrade()
        self._migrated = True

    def _upgrade(self) -> None:
        from alembic import command, config, util  # Slow to import, and seldom needed.

        with self._begin(write=True) as connection:
            options = config.Config(attributes={"connection": connection})
            options.set_main_option("script_location", "guanaco_assets.registry:migrations")
            try:
                command.upgrade(options, "head")
            except util.CommandError:
                raise RefusedError(
                    f"The registry at {self} was written by a newer Guanaco. Upgrade this one."
                ) from None

    def _explain(self, error: DBAPIError) -> str:
        cause = _cause(error)
        if _lacks_space(error):
            mend = "Free some disk space"
        elif "lock" in cause:
            mend = "Another process is holding it; try again"
        elif self._file:
            mend = "Check that the file is a registry, and that you may write to it"
        else:
            mend = "Check that the server is running and GUANACO_DATABASE_URL is right"
        return f"The registry at {self} cannot be used: {cause}. {mend}."


def _cause(error: DBAPIError) -> str:
    return " ".join(str(error.orig).split("\n")[0].split())


def _lacks_space(error: DBAPIError) -> bool:
    return any(words in _cause(error) for words in ("full", "No space", "I/O error"))


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _sqlite_engine(file: Path) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Switching to WAL fails, without waiting, if another process is doing the same.
        with FileLock(f"{file}.lock"):
            if not file.exists():
                os.close(os.open(file, os.O_CREAT, 0o600))  # It holds hub tokens for a while.
            connection = sqlite3.connect(file, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {pragma}")
        return connection

    return sa.create_engine(
        "sqlite://", creator=connect, poolclass=sa.QueuePool, max_overflow=_MORE_CONNECTIONS, hide_parameters=True
    )


def _postgres_engine(url: sa.URL) -> sa.Engine:
    return sa.create_engine(
        url,
        pool_size=2,
        max_overflow=_MORE_CONNECTIONS,
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={"connect_timeout": 10, "tcp_user_timeout": 2 * _WAIT_SECONDS * 1000},
    )
