"""What one person may see of the models: which of them, under which ids, and which parts of their records and logs.

An admin sees everything, and a developer their own models. Any other model is seen only once it has been in the arena,
as its public record. An id is made from the source's name, so a model with a private source goes by another.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from guanaco_assets.lifecycle.views.judge_secrecy import is_about_the_judge, without_the_judges_details
from guanaco_assets.registry.logs import LogEntry
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.settings import Settings
from guanaco_assets.submission.fields import without_advice
from guanaco_assets.submission.ids import ID_PATTERN, PRIVATE, public_name
from guanaco_assets.submission.record import Ranked, RankedByJudge, Rated, Record

_Pair = TypeVar("_Pair", bound=BaseModel)
_Rated = TypeVar("_Rated", bound=Rated)
_Row = TypeVar("_Row", bound=Ranked)
_SOMEONE = "another model"
# A record's fields whose text may speak of other models, or of the judge.
_TELLING_ANYONE = ("family_friendly_judge", "judged_battles")
_TELLING_ITS_OWNER = (
    *_TELLING_ANYONE,
    *("stage", "failure_reason", "history", "kept_out_of_arena", "retirement", "setups", "stale"),
)


class Listed(NamedTuple):
    """How a list describes a model."""

    id: str
    name: str
    repo: str


def owns(caller: Submitter | None, submission: Submission | Record) -> bool:
    return caller is not None and (caller.is_admin or caller.developer_uid == submission.developer_uid)


def submission_named(registry: Transaction, caller: Submitter | None, given: str) -> Submission | None:
    """The one that the caller knows by that id. To them, any other is as good as none."""
    submission = registry.submissions.find(given)
    return submission if submission and owns(caller, submission) else registry.submissions.find_public(given)


def model_named(registry: Transaction, caller: Submitter | None, given: str) -> str | None:
    """The same for any competitor, in any letter case. Returns the name under which it is kept."""
    kept = registry.competitors.spellings([given]).get(given)
    if kept and not registry.submissions.find(kept):
        return kept  # An outside model, of which there are only votes.
    submission = (kept and submission_named(registry, caller, kept)) or registry.submissions.find_public(given.lower())
    return submission.id if submission else None


class Viewer:
    """Holds nothing of the transaction that it was made in."""

    def __init__(self, registry: Transaction, settings: Settings, who: Submitter | None) -> None:
        self.who, self._settings = who, settings
        self.is_admin = bool(who and who.is_admin)
        others = {} if self.is_admin else registry.submissions.not_wholly_public(who.developer_uid if who else None)
        self.hidden = frozenset(name for name, public_id in others.items() if not public_id)
        # The public ids of those whose source is private.
        self.renamed = {name: public_id for name, public_id in others.items() if public_id}
        ranks = registry.ranking.private_ranks() if self.hidden else {}
        self.hidden_ranked = self.hidden.intersection(ranks)
        self._gaps = sorted(filter(None, map(ranks.get, self.hidden_ranked)))
        chosen = (rf"(?<![\w-]){re.escape(one)}(?![\w-])" for one in self.hidden if not ID_PATTERN.fullmatch(one))
        self._ids = re.compile("|".join([ID_PATTERN.pattern, *sorted(chosen, key=len, reverse=True)]))

    def id_of(self, name: str) -> str:
        return self.renamed.get(name, name)

    def listed(self, name: str, model_name: str | None, repo: str = "") -> Listed:
        if public_id := self.renamed.get(name):
            return Listed(public_id, public_name(model_name, name, public_id), PRIVATE)
        return Listed(name, model_name or name, repo)

    def text(self, text: str) -> str:
        """What Guanaco wrote. Never pass what the viewer wrote, or they could try ids until one is replaced."""
        if self.is_admin:
            return text
        text = without_the_judges_details(text, self._settings)
        return self._ids.sub(lambda found: _SOMEONE if found[0] in self.hidden else self.id_of(found[0]), text)

    def note(self, text: str) -> str:
        """Only an admin is told which setting to change, or which command to run."""
        return text if self.is_admin else without_advice(text)

    def log(self, entries: Iterable[LogEntry]) -> list[LogEntry]:
        shown = (one for one in entries if self.is_admin or not is_about_the_judge(one.entry))
        return [LogEntry(one.id, one.level, self.text(one.entry), one.at) for one in shown]

    def record(self, record: Record) -> Record:
        if self.is_admin:
            return record
        if not (is_own := owns(self.who, record)):
            record = record.public()
        elif errors := record.measurement_errors:
            # Under their asset's name, as in the log, which is how a judge's errors are known.
            told = {name: self.text(f"{name} failed: {one}").partition(": ")[2] for name, one in errors.items()}
            record = record.model_copy(update={"measurement_errors": told})
        if battles := record.judged_battles:
            met = [one for one in battles.opponents if one not in self.hidden]
            record = record.model_copy(update={"judged_battles": battles.model_copy(update={"opponents": met})})
        judged = {self.id_of(name): self.pair(one) for name, one in record.judged.items() if name not in self.hidden}
        retold = {
            name: self._retold(getattr(record, name)) for name in (_TELLING_ITS_OWNER if is_own else _TELLING_ANYONE)
        }
        return self.rated(record.model_copy(update={**retold, "judged": judged}))

    def pair(self, pair: _Pair) -> _Pair:
        """A result between `model_a` and `model_b`."""
        fields = vars(pair)
        ids = {side: self.id_of(fields[side]) for side in ("model_a", "model_b")}
        return pair.model_copy(update=ids | ({"blocked": self.text(why)} if (why := fields.get("blocked")) else {}))

    def rated(self, rated: _Rated) -> _Rated:
        """Ranked by people's votes."""
        _, best, worst = self.ranks(None, rated.rank_best, rated.rank_worst)
        return rated.model_copy(update={"rank_best": best, "rank_worst": worst}) if self._gaps else rated

    def ranks(self, rank: int | None, best: int | None, worst: int | None) -> tuple[int | None, int | None, int | None]:
        return _closed_up(self._gaps, rank, best, worst)

    def rows(self, rows: Sequence[_Row]) -> list[_Row]:
        """Of a whole leaderboard."""
        gaps = [row.rank for row in rows if row.rank and row.name in self.hidden]

        def shown(row: _Row) -> _Row:
            name, model_name, _ = self.listed(row.name, row.model_name)
            rank, best, worst = _closed_up(gaps, row.rank, row.rank_best, row.rank_worst)
            judge = {"judge": self.text(row.judge)} if isinstance(row, RankedByJudge) else {}
            ranks = {"rank": rank, "rank_best": best, "rank_worst": worst}
            return row.model_copy(update={"name": name, "model_name": model_name, **ranks, **judge})

        return list(rows) if self.is_admin else [shown(row) for row in rows if row.name not in self.hidden]

    def _retold(self, value: Any) -> Any:
        if type(value) is str:
            return self.text(value)
        if isinstance(value, list):
            return list(map(self._retold, value))
        if isinstance(value, dict):
            return {self.text(key): self._retold(one) for key, one in value.items()}
        if isinstance(value, BaseModel):
            texts = {name: self._retold(one) for name, one in vars(value).items() if one and name != "timestamp"}
            return value.model_copy(update=texts)
        return value


def _closed_up(
    gaps: Sequence[int], rank: int | None, best: int | None, worst: int | None
) -> tuple[int | None, int | None, int | None]:
    """A rank and its range, without the ranks of hidden models: a gap would tell of one, and of how good it is."""
    return (
        rank and rank - bisect_left(gaps, rank),
        best and best - bisect_left(gaps, best),
        worst and worst - bisect_right(gaps, worst),
    )
