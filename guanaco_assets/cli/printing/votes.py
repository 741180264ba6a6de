"""Votes, and what the commands did with them, laid out for a person."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from guanaco_assets.cli.printing.output import out, say, show, table
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.competition.vote_import import ImportSummary
from guanaco_assets.lifecycle.views.votes import Row

_NAMES_SHOWN = 5
_NONE = "No votes match."
_SUMMARY_COLUMNS = {
    "sources": {"source": "source"},
    "voters": {"voter": "busiest voters", "first": "first", "last": "last"},
    "imports": {"import_id": "import", "source": "file", "actor": "by", "timestamp": "at"},
}


def import_lines(summary: ImportSummary) -> Iterator[str]:
    yield f"Added {summary.added:,} of {counted(summary.rows, 'vote')}."
    if summary.added:
        yield f"They are import {summary.import_id}."
    if summary.already_imported:
        yield f"Skipped the first {summary.already_imported:,}, which an earlier import had. --again counts them anew."
    if summary.repeated_ids:
        yield f"Skipped {summary.repeated_ids:,} whose battle_id was already there."
        yield "To replace an earlier file, run `guanaco battles void --import N`, and import this one with --again."
    if names := summary.registered:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        yield f"Registered as outside models: {', '.join(names[:_NAMES_SHOWN])}{more}."


def export_line(counts: Counter[str], *, judged: bool) -> str:
    written, left_out = counts["written"], [f"{count:,} {why}" for why, count in counts.items() if why != "written"]
    what = counted(written, "judged battle" if judged else "vote")
    hint = " The arena keeps text only under GUANACO_KEEP_CHATS=true." * (not judged and "without text" in counts)
    return f"Exported {what}." + (f" Left out: {', '.join(left_out)}.{hint}" if left_out else "")


def show_votes(rows: Sequence[Row], total: int) -> None:
    if not rows:
        return say(_NONE)
    cells = [
        [
            *(row[field] for field in ("id", "timestamp", "model_a", "model_b")),
            row["winner"].removeprefix("model_"),
            row["voter"] or "-",
            f"{row['source']} {row['import_id'] or ''}".strip() + ", void" * row["void"],
        ]
        for row in rows
    ]
    out.print(table(["id", "cast at", "a", "b", "winner", "voter", "source"], cells))
    return say(f"The newest {len(rows):,} of {total:,}. --limit 0 shows all.") if total > len(rows) else None


def show_summary(summary: Mapping[str, Sequence[Row]]) -> None:
    if not summary["sources"]:
        say(_NONE)
    for part, columns in _SUMMARY_COLUMNS.items():
        if cells := [[*map(row.get, columns), f"{row['votes']:,}", f"{row['void']:,}"] for row in summary[part]]:
            out.print(table([*columns.values(), "votes", "void"], cells, ["votes", "void"]))
            show("")
