"""Imports a vote file, all or nothing. The whole file is read before any of it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from guanaco_assets.arena.votes.files import read_votes
from guanaco_assets.arena.votes.repeats import prints_of, repeats
from guanaco_assets.arena.votes.spool import VoteSpool, spooled_votes
from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.battles import (
    against_itself,
    as_battles,
    known_spellings,
    no_such_model,
    record_votes,
)
from guanaco_assets.lifecycle.competition.long_writes import ROWS_A_TRANSACTION, Writer, turn
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.registry.battles import Source
from guanaco_assets.registry.imports import ImportKind

_VOTES_COMPARED, _VOTES_A_READ = 1_000_000, 50_000
_IMPORTS_NAMED = 10


@dataclass(frozen=True)
class ImportSummary:
    rows: int
    added: int
    already_imported: int  # The first rows, where they are an earlier import's.
    repeated_ids: int
    registered: list[str]
    import_id: int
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
    return replace(summary, text_left_out=len(lost))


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
            began_at = registry.now
        done = skipped = votes.longest_beginning(earlier)
        for chunk in votes.chunks(skip=skipped):
            report(f"{PROGRESS}storing votes: {done:,} of {len(votes):,}")
            if refusal := against_itself(chunk, spellings):
                raise refusal
            battles = as_battles(chunk, spellings, Source.IMPORT if kind is ImportKind.FILE else Source.API)
            with writer.write() as registry:
                registry.imports.keep_alive(import_id)
                registry.battles.add(battles, import_id)
            done += len(chunk)
        if earlier and skipped < len(votes):
            report(f"{PROGRESS}comparing with earlier imports")
            _refuse_repeats(installation, writer, import_id, began_at, source, skipped)
        with writer.write() as registry:
            if taken := registry.competitors.spellings(unknown):
                raise TransientError(f"{next(iter(taken))} was added during the import. Run the import again.")
            registry.competitors.register(unknown, actor)
            if gone := spellings.keys() - registry.competitors.spellings(spellings).keys():
                raise RefusedError(f"{min(gone)} was deleted during the import. Take out its votes, and import again.")
            added = registry.imports.count(import_id)
        report(f"{PROGRESS}adding up")
    return ImportSummary(len(votes), added, skipped, len(votes) - skipped - added, unknown, import_id)


def _refuse_repeats(
    installation: Installation, writer: Writer, import_id: int, began_at: float, source: str, skipped: int
) -> None:
    """Compares the votes that are stored, and do not count yet, so that those with a known `battle_id` are left out."""
    with installation.registry.read() as registry:
        added = sum(one.added for one in registry.imports.writing() if one.id == import_id)
    if not added:
        return
    pages, before, wanted = [], None, added + max(2 * added, _VOTES_COMPARED)
    for _ in range(0, wanted, _VOTES_A_READ):
        with installation.registry.read() as registry:
            rows = registry.votes.imported(import_id, before, _VOTES_A_READ)
        pages.append(prints_of((row[1:] for row in rows), began_at))
        with writer.write() as registry:
            registry.imports.keep_alive(import_id)
        if len(rows) < _VOTES_A_READ:
            break
        before = rows[-1][0]
    votes = np.concatenate(pages)[::-1]
    is_new = votes["source"] == import_id
    found = repeats(votes[is_new], votes[~is_new])
    if found.total() <= added / 2:
        return
    numbers = [str(number) for number in sorted(number for number, _ in found.most_common(_IMPORTS_NAMED))]
    named = ", ".join(numbers) + f" and {len(found) - len(numbers):,} more" * (len(found) > len(numbers))
    void = (
        f"`guanaco battles void --import {named}`" if len(found) == 1 else "`guanaco battles void --import N` for each"
    )
    without = f" without its first {skipped:,} votes, which an earlier import had," * bool(skipped)
    raise RefusedError(
        f"{found.total():,} of the {added:,} votes that {source} would add seem to repeat import {named}, and would "
        f"count twice. Nothing was imported. If it replaces what came before, run {void}, and import it with --again. "
        f"If they are new votes, import it{without} with --again."
    )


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
