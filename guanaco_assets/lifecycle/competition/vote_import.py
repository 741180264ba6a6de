"""Imports a vote file, all or nothing. The whole file is read before any of it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from guanaco_assets.arena.votes.files import read_votes
from guanaco_assets.arena.votes.spool import Outcome, VoteSpool, repeated, spooled_votes
from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.battles import as_battles, known_spellings, no_such_model, record_votes
from guanaco_assets.lifecycle.competition.long_writes import ROWS_A_TRANSACTION, turn
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.registry.battles import Source
from guanaco_assets.registry.imports import ImportKind
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen

_IMPORTS_COMPARED = 10
_QUICK_TO_COMPARE = 100_000


@dataclass(frozen=True)
class ImportSummary:
    rows: int
    added: int
    already_imported: int  # The first rows, where they are an earlier import's.
    repeated_ids: int
    registered: list[str]
    import_id: int
    overlap: dict[str, Any] | None = None  # The earlier imports that most of the added votes repeat.
    text_left_out: int = 0  # The votes whose text could not be kept.


def import_votes(
    installation: Installation,
    path: Path,
    actor: str,
    *,
    register_unknown: bool = False,
    again: bool = False,
    report: Report = lambda _: None,
) -> ImportSummary:
    lost: list[str] = []
    with spooled_votes(
        read_votes(path, lost_text=lost.append), ROWS_A_TRANSACTION, installation.settings.home
    ) as votes:
        spellings, unknown = _identify(installation, path, votes, register_unknown)
        summary = _store(installation, ImportKind.FILE, path.name, actor, votes, spellings, unknown, again, report)
    with installation.registry.read() as registry:
        return replace(summary, overlap=None if again else _overlap(registry, summary), text_left_out=len(lost))


def post_votes(installation: Installation, votes: Sequence[Vote], actor: str) -> int:
    """Stores a long list of posted votes, all or none. Only a `battle_id` marks a repeat. Returns how many were new."""
    if len(votes) <= ROWS_A_TRANSACTION:
        with installation.registry.write() as registry:
            return record_votes(registry, votes)
    with installation.registry.read() as registry:
        spellings = known_spellings(registry, votes)
    with spooled_votes((("", vote) for vote in votes), ROWS_A_TRANSACTION, None) as spool:
        posted = ImportKind.POST, "posted battles"
        return _store(installation, *posted, actor, spool, spellings, [], True, lambda _: None).added


def _store(
    installation: Installation,
    kind: ImportKind,
    source: str,
    actor: str,
    votes: VoteSpool,
    spellings: dict[str, str],
    unknown: list[str],
    again: bool,
    report: Report,
) -> ImportSummary:
    with turn(installation, kind, source, actor, report, len(votes), votes.digest()) as (import_id, writer):
        with installation.registry.read() as registry:
            earlier = [(one.rows, one.digest) for one in registry.imports.counted() if one.added and not again]
        done = skipped = votes.longest_beginning(earlier)
        for chunk in votes.chunks(skip=skipped):
            report(f"{PROGRESS}storing votes: {done:,} of {len(votes):,}")
            battles = as_battles(chunk, spellings, Source.IMPORT if kind is ImportKind.FILE else Source.API)
            with writer.write() as registry:
                registry.imports.keep_alive(import_id)
                registry.battles.add(battles, import_id)
            done += len(chunk)
        with writer.write() as registry:
            if taken := registry.competitors.spellings(unknown):
                raise TransientError(f"{next(iter(taken))} was added during the import. Run the import again.")
            registry.competitors.register(unknown, actor)
            if gone := spellings.keys() - registry.competitors.spellings(spellings).keys():
                raise RefusedError(f"{min(gone)} was deleted during the import. Take out its votes, and import again.")
            added = registry.imports.count(import_id)
        report(f"{PROGRESS}adding up")
    return ImportSummary(len(votes), added, skipped, len(votes) - skipped - added, unknown, import_id)


def _overlap(registry: Transaction, new: ImportSummary) -> dict[str, Any] | None:
    """Tries each recent import, and the latest few together, as a growing log leaves them."""
    most = max(10 * new.added, _QUICK_TO_COMPARE)
    recent = [one for one in registry.imports.counted() if one.id < new.import_id and 0 < one.added < most]
    recent = recent[-_IMPORTS_COMPARED:]
    runs = [[one] for one in reversed(recent)] + [recent[-count:] for count in range(2, len(recent) + 1)]
    runs = [run for run in runs if new.added / 2 < sum(one.added for one in run) < most]
    if not (new.added and runs):
        return None

    @cache
    def outcomes(import_id: int) -> list[Outcome]:
        return registry.votes.outcomes(Chosen(import_id=import_id, void=False))

    counts = [repeated(outcomes(new.import_id), [vote for one in run for vote in outcomes(one.id)]) for run in runs]
    if max(counts) <= new.added / 2:
        return None
    return {"import_ids": [one.id for one in runs[counts.index(max(counts))]], "votes": max(counts)}


def _identify(
    installation: Installation, path: Path, votes: VoteSpool, register_unknown: bool
) -> tuple[dict[str, str], list[str]]:
    """How each name is spelt in the registry, and which are new to it."""
    with installation.registry.read() as registry:
        spellings = registry.competitors.spellings(votes.first_places)
        unknown = [name for name in votes.first_places if name not in spellings]
        if unknown and not register_unknown:
            others = f" {len(unknown) - 1:,} more of the file's models are unknown." if unknown[1:] else ""
            raise RefusedError(
                f"{path}, {votes.first_places[unknown[0]]}: {no_such_model(registry, unknown[0])}{others} "
                "Nothing was imported. Mend the name, or add outside models with --register-unknown."
            )
    return spellings | {name: name for name in unknown}, unknown
