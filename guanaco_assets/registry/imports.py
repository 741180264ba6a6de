"""Imports of vote files. Battles and totals are filed under their import, and count only once it does.

So an import can write in many short transactions, and still be all or nothing. A correction, which voids votes or
restores them, works the same way: it is an import of totals that may be negative.
"""

from dataclasses import dataclass
from enum import StrEnum

from guanaco_assets.errors import LeaseLostError
from guanaco_assets.redaction import printable
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.tables import battle_imports

# The import that is always open and always counted. It holds posted battles, and the totals of merged imports.
RUNNING = 0


class ImportState(StrEnum):
    WRITING = "writing"
    COUNTED = "counted"
    MERGED = "merged"  # Counted, and its totals have been moved to the running ones.
    ABANDONED = "abandoned"
    CLEARED = "cleared"  # Abandoned, and its rows have been deleted.


class ImportKind(StrEnum):
    FILE = "import"
    POST = "post"
    CORRECTION = "correction"


@dataclass(frozen=True)
class Import:
    id: int
    source: str
    actor: str
    state: str
    rows: int
    digest: str
    added: int
    touched_at: float
    kind: str


COUNTS = battle_imports.c.state.in_([ImportState.COUNTED, ImportState.MERGED])


class Imports(Queries):
    def begin(self, source: str, actor: str, rows: int, digest: str, kind: ImportKind = ImportKind.FILE) -> int:
        values = {"source": printable(source), "actor": actor, "rows": rows, "digest": digest, "kind": kind}
        statement = battle_imports.insert().values(state=ImportState.WRITING, added=0, touched_at=self._now, **values)
        return int(self._connection.execute(statement.returning(battle_imports.c.id)).scalar_one())

    def keep_alive(self, import_id: int) -> None:
        """Raises `LeaseLostError` if the import was given up for dead."""
        if not self._change(import_id, ImportState.WRITING, ImportState.WRITING):
            raise LeaseLostError("The command stood still for too long, and none of it was counted. Run it again.")

    def count(self, import_id: int) -> int:
        """Makes all of its battles count at once. Returns how many they are."""
        self.keep_alive(import_id)
        self._change(import_id, ImportState.WRITING, ImportState.COUNTED)
        return self._all(battle_imports.c.id == import_id)[0].added

    def abandon(self, import_id: int) -> None:
        self._change(import_id, ImportState.WRITING, ImportState.ABANDONED)

    def mark_tidy(self, import_id: int) -> None:
        self._change(import_id, ImportState.COUNTED, ImportState.MERGED)
        self._change(import_id, ImportState.ABANDONED, ImportState.CLEARED)

    def writing(self) -> list[Import]:
        return self._all(battle_imports.c.state == ImportState.WRITING)

    def counted(self) -> list[Import]:
        """Without the corrections."""
        return self._all(COUNTS & (battle_imports.c.kind != ImportKind.CORRECTION))

    def corrections(self) -> int:
        return self._count(battle_imports, COUNTS, battle_imports.c.kind == ImportKind.CORRECTION)

    def untidy(self) -> list[Import]:
        return self._all(battle_imports.c.state.in_([ImportState.COUNTED, ImportState.ABANDONED]))

    def _change(self, import_id: int, before: ImportState, after: ImportState) -> bool:
        as_expected = (battle_imports.c.id == import_id) & (battle_imports.c.state == before)
        return self._update(battle_imports, as_expected, state=after, touched_at=self._now) == 1

    def _all(self, condition: Condition) -> list[Import]:
        query = battle_imports.select().where(condition, battle_imports.c.id != RUNNING)
        return [Import(*row) for row in self._connection.execute(query.order_by(battle_imports.c.id))]
