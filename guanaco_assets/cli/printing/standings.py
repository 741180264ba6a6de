"""Ratings and retirements, laid out for a person or a spreadsheet."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence

from guanaco_assets.arena.ratings.diagnostics import EVEN, TOO_NARROW, are_near_equal
from guanaco_assets.arena.values import Rating
from guanaco_assets.cli.printing.output import out, say, show, styled, table
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.views.words import board_notes, rate_in_words
from guanaco_assets.submission.record import Ranked, RankedByJudge, Record
from guanaco_assets.submission.status import RETIRED
from guanaco_assets.textfiles import inert

_UNLINKED = "No chain of battles links those without a rank to the rest, so their ratings cannot be compared."
_OPPONENTS_SHOWN = 10


def show_leaderboard(rows: Sequence[Ranked]) -> None:
    _show_board(rows)
    even = [EVEN[0] <= row.win_ratio <= EVEN[1] for row in rows if row.status in RETIRED]
    if are_near_equal(len(even), sum(even)) and not any(row.pinned for row in rows):
        say(TOO_NARROW, "yellow")


def _show_board(rows: Sequence[Ranked]) -> None:
    if not rows:
        return say("No battles yet. Add some with `guanaco battles import FILE`.")
    cells = [
        [
            row.rank or "-",
            row.name,
            "" if row.model_name == row.name else row.model_name,
            *_rated(row.celo_rating, row.celo_rating_low, row.celo_rating_high),
            _ranks(row.rank_best, row.rank_worst),
            f"{row.num_battles:,}",
            f"{row.win_ratio:.1%}",
            styled(row.status) + (", pinned" if row.pinned else ""),
        ]
        for row in rows
    ]
    numbers = ["rating", "95% interval", "could rank", "battles", "scored"]
    out.print(table(["#", "model", "name", *numbers, "status"], cells, ["#", *numbers], if_filled=["name"]))
    return None if all(row.connected for row in rows) else say(_UNLINKED, "yellow")


def show_judged_board(rows: Sequence[RankedByJudge]) -> None:
    if not rows:
        return say(
            "No battle has been judged. That takes a judge in GUANACO_BATTLE_JUDGE, and two models with replies."
        )
    _show_board(rows)
    for note in board_notes(rows):
        show(note)
    return None


def judged_lines(record: Record) -> Iterator[str]:
    rates = sorted(record.judged.values(), key=lambda rate: -rate.battles)
    for rate in rates[:_OPPONENTS_SHOWN]:
        yield f"Against {rate.model_b}: " + (
            f"no verdict. {rate.blocked}" if rate.blocked else f"scored {rate_in_words(rate)}"
        )
    if more := rates[_OPPONENTS_SHOWN:]:
        yield f"--json has {len(more):,} more opponents"
    if last := record.judged_battles:
        unreadable = f"; {last.unreadable:,} more battles got an unreadable verdict" * bool(last.unreadable)
        yield f"Judged by {last.judge}{unreadable}" if rates else "It has met no other model yet"


def show_ratings(ratings: Sequence[Rating]) -> None:
    linked_first = sorted(ratings, key=lambda one: not one.connected)
    cells = [
        [
            rank if one.connected else "-",
            one.name,
            *_rated(one.rating, one.low, one.high),
            _ranks(one.rank_best, one.rank_worst),
            f"{one.battles:,}",
        ]
        for rank, one in enumerate(linked_first, 1)
    ]
    numbers = ["rating", "95% interval", "could rank", "battles"]
    out.print(table(["#", "model", *numbers], cells, ["#", *numbers]))
    if not all(one.connected for one in ratings):
        say(_UNLINKED, "yellow")


def show_csv(rows: Sequence[Ranked]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A file must keep every name, whatever the terminal can show.
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(Ranked.model_fields)
    writer.writerows([inert(getattr(row, column)) for column in Ranked.model_fields] for row in rows)


def arena_lines(record: Record) -> Iterator[str]:
    if record.celo_rating is not None:
        interval = f"{record.celo_rating_low:.0f} to {record.celo_rating_high:.0f}"
        unlinked = "" if record.connected else "; no chain of battles links it to the main group"
        yield f"Rating {record.celo_rating:.0f}, 95% interval {interval}{unlinked}"
    if record.num_battles:
        yield f"Scored {record.win_ratio:.1%} of {counted(record.num_battles, 'battle')}, with a tie as half a win"
    if record.pinned:
        yield "Pinned: it is never retired automatically"
    if record.kept_out_of_arena:
        yield f"Not in the arena: {record.kept_out_of_arena}"
    if retirement := record.retirement:
        yield f"{'A dry run would have retired it' if retirement.dry_run else 'Retired'}: {retirement.reason}"
        yield retirement.explanation


def _rated(rating: float, low: float, high: float) -> tuple[str, str]:
    return f"{rating:.0f}", f"{low:.0f} to {high:.0f}"


def _ranks(best: int | None, worst: int | None) -> str:
    return "-" if best is None else str(best) if best == worst else f"{best} to {worst}"
