"""Makes an import or a correction all or nothing, without keeping the registry's other writers waiting.

Its rows are written in short transactions that count for nothing, and one last write makes them all count.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guanaco_assets.errors import GuanacoError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.measurement.background import Report
from guanaco_assets.registry.imports import ImportKind
from guanaco_assets.registry.registry import Transaction

ROWS_A_TRANSACTION = 5000
_POLL_SECONDS = 0.5
# SQLite's writers do not queue: each tries again every 0.1 s. A longer pause lets them in.
_BUSY_SECONDS, _PAUSE_SECONDS = 0.4, 0.12


class Writer:
    """Makes many writes in a row, and leaves room for others between them."""

    def __init__(self, installation: Installation) -> None:
        self._registry = installation.registry
        self._paused_at = self._wrote_at = time.monotonic()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        now = time.monotonic()
        rest = _PAUSE_SECONDS - (now - self._wrote_at)  # Work between two writes is a pause too.
        if rest <= 0 or now - self._paused_at > _BUSY_SECONDS:
            time.sleep(max(rest, 0))
            self._paused_at = time.monotonic()
        with self._registry.write() as registry:
            yield registry
        self._wrote_at = time.monotonic()


@contextmanager
def turn(
    installation: Installation,
    kind: ImportKind,
    source: str,
    actor: str,
    report: Report,
    rows: int = 0,
    digest: str = "",
) -> Iterator[tuple[int, Writer]]:
    """Yields the new import's id, and its writer. They take turns, so that two of the same file count once."""
    waiting = False
    while True:
        with installation.registry.write() as registry:
            _abandon_silent(installation, registry)
            if not (others := registry.imports.writing()):
                import_id = registry.imports.begin(source, actor, rows, digest, kind)
                break
        if not waiting:
            what = others[0].source if others[0].kind == ImportKind.CORRECTION else f"the import of {others[0].source}"
            report(f"Waiting for {what}. If it was killed, that takes up to {installation.settings.lease_seconds:g} s.")
        waiting = True
        time.sleep(_POLL_SECONDS)
    writer = Writer(installation)  # One for the tidying too, or its first writes would follow the last with no pause.
    try:
        _tidy(installation, writer, import_id)  # A killed correction's marks must go before any are read or made.
        yield import_id, writer
    except BaseException:
        with suppress(GuanacoError), installation.registry.write() as registry:
            registry.imports.abandon(import_id)
        raise
    with suppress(TransientError):  # It counts already, and the next import or refresh tidies too.
        _tidy(installation, writer)


def tidy_imports(installation: Installation) -> None:
    """Merges the totals of finished imports, and takes back what killed ones left. No count changes."""
    _tidy(installation, Writer(installation))


def _tidy(installation: Installation, writer: Writer, own_import: int | None = None) -> None:
    while True:
        with writer.write() as registry:
            if own_import:
                registry.imports.keep_alive(own_import)
            _abandon_silent(installation, registry)
            if not (untidy := registry.imports.untidy()):
                return
            if not registry.battles.tidy(untidy[0], ROWS_A_TRANSACTION):
                registry.imports.mark_tidy(untidy[0].id)


def _abandon_silent(installation: Installation, registry: Transaction) -> None:
    for one in registry.imports.writing():
        if registry.now - one.touched_at > installation.settings.lease_seconds:
            registry.imports.abandon(one.id)
