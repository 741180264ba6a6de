"""Reads what a team's evaluation returned: named numbers, and scores for each case."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import INTERVAL_KEYS, LONGEST_NAME, MOST_NUMBERS
from guanaco_assets.lifecycle.views.tables import ROW_INDEX
from guanaco_assets.redaction import printable, redact
from guanaco_assets.submission.results import SCORE, Cases

MOST_SCORES = 1_000_000
LONGEST_ID = 300
LONGEST_TEXT, MOST_TEXT = 4000, 32_000_000  # In characters: of one text, and of all together.
_LARGEST_SCORE = 1e100  # The statistics square it.
_CONVERSATION = "conversation_id"
_IDS, _TEXTS = ("id", _CONVERSATION), ("input", "reply", "note")
_NUMERIC = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
_LISTS = (list, tuple, np.ndarray, pd.api.extensions.ExtensionArray)
_ITEMS = '[{"id": "q1", "score": 1}, …]'
_FORMS = f'Return named numbers, like {{"share": 0.25}}, or scores for each case, like {{"right": {_ITEMS}}}.'
_BY_ID = 'Give each score its id, as in scores.set_axis(rows["conversation_id"]), or return items like ' + _ITEMS + "."


class _Item(NamedTuple):
    id: Any
    score: Any
    texts: Mapping[str, Any] = {}


def read_returned(returned: Any, rows: "pd.Series[str] | None") -> tuple[dict[str, float | None], Cases | None]:
    """The record's numbers, and the cases behind them. `rows` is the `conversation_id` of the function's `replies`."""
    named = _named(returned, rows)
    _require_few(len(named))
    numbers: dict[str, float | None] = {}
    cases = _Gathered()
    for key, value in named:
        name = printable(str(key))
        if len(name) > LONGEST_NAME:
            raise RefusedError(f"Its name {_shown(name)} has over {LONGEST_NAME} characters. Shorten it.")
        if isinstance(value, (*_LISTS, Mapping, pd.Series, pd.DataFrame)):
            found = _summary(name, cases.add(name, _items(name, value, rows)))
        else:
            number = _number(value, f"Its {name!r}")
            found = {name: number if math.isfinite(number) else None}  # JSON has no NaN.
        if twice := sorted(found.keys() & numbers.keys()):
            raise RefusedError(
                f"Two of its numbers are named {twice[0]!r}. Rename one: "
                f"scores for each case under KEY also take {', '.join(f'KEY{end}' for end in INTERVAL_KEYS)}."
            )
        numbers |= found
        _require_few(len(numbers))
    return numbers, cases.stored()


def _require_few(count: int) -> None:
    if count > MOST_NUMBERS:
        raise RefusedError(
            f"It returned over {MOST_NUMBERS:,} named numbers, which is more than a record holds. "
            'If they are scores for each case, put them under one name, like {"right": {"q1": 1, "q2": 0, …}}.'
        )


def _named(returned: Any, rows: "pd.Series[str] | None") -> list[tuple[Any, Any]]:
    """Scores that were returned with no name get one."""
    if not (isinstance(returned, _LISTS) or hasattr(returned, "items")) or _is_empty(returned):
        raise RefusedError(f"It returned {_shown(returned)}. {_FORMS}")
    if isinstance(returned, pd.DataFrame):
        return _by_column(_with_ids(returned))
    if isinstance(returned, _LISTS) or _is_by_case(returned, rows):
        return [(SCORE, returned)]
    return list(returned.items())


def _is_empty(returned: Any) -> bool:
    return getattr(returned, "ndim", 1) == 0 or len(returned) == 0


def _is_by_case(returned: Any, rows: "pd.Series[str] | None") -> bool:
    if isinstance(returned, pd.Series) and returned.index.name in _IDS:
        return True
    if rows is None:
        return False
    if isinstance(returned, pd.Series) and _is_by_row(returned.index):
        # Other whole numbers, such as the k of pass@k, are names.
        return returned.index.name == ROW_INDEX or set(returned.index) == set(range(len(returned)))
    return set(returned.keys()) <= set(rows)


def _is_by_row(index: "pd.Index[Any]") -> bool:
    return index.name == ROW_INDEX or (index.name is None and pd.api.types.is_integer_dtype(index))


def _with_ids(table: pd.DataFrame) -> pd.DataFrame:
    if table.index.name in _IDS and table.index.name not in table:
        table = table.reset_index()
    if not (table.columns.is_unique and any(name in table for name in _IDS)):
        raise RefusedError("Its DataFrame needs a column `id` or `conversation_id`, and no two columns of one name.")
    # Guanaco has a conversation's reply already.
    return table if "id" in table else table.drop(columns="reply", errors="ignore")


def _by_column(table: pd.DataFrame) -> list[tuple[Any, Any]]:
    beside = [name for name in (*_IDS, *_TEXTS) if name in table]
    columns = [name for name in table if name not in (*beside, ROW_INDEX)]
    if not (scores := [one for one in columns if one == SCORE or pd.api.types.infer_dtype(table[one]) in _NUMERIC]):
        raise RefusedError("Its DataFrame has no column of numbers. Add one, such as `score`.")
    _require_few(len(scores))
    return [(name, table[beside].assign(**{SCORE: table[name]})) for name in scores]


def _items(name: str, value: Any, rows: "pd.Series[str] | None") -> Iterable[_Item]:
    if getattr(value, "ndim", 1) == 0:
        raise RefusedError(f"Its {name!r} is an array with no dimensions. Make it a number, with float().")
    if len(value) > MOST_SCORES:
        raise _too_many_scores()
    if isinstance(value, pd.DataFrame):
        value = _with_ids(value).to_dict("records")
    if isinstance(value, pd.Series) and rows is not None and _is_by_row(value.index):
        return map(_Item, _ids_of_rows(name, value.index, rows), value.tolist())
    if isinstance(value, pd.Series | Mapping):
        # As from a Series' to_dict(). Row numbers would pair two models' scores on different conversations.
        if isinstance(value, Mapping) and rows is not None and value and set(value) <= set(rows.index):
            raise RefusedError(
                f"The keys of its {name!r} could be ids or row numbers. Return the Series itself, or make ids texts."
            )
        return (_Item(key, score) for key, score in value.items())
    if len(value) == 0 or any(isinstance(one, Mapping) for one in value):
        return _own_items(name, value)
    if rows is None:
        raise RefusedError(
            f"Its {name!r} has scores with no ids, and it takes no `replies`. Return items like {_ITEMS}."
        )
    if len(value) != len(rows):
        raise RefusedError(f"Its {name!r} has {len(value):,} scores for {len(rows):,} rows of `replies`. {_BY_ID}")
    return map(_Item, rows.tolist(), value)


def _ids_of_rows(name: str, index: "pd.Index[Any]", rows: "pd.Series[str]") -> list[str]:
    """The index of `replies` keeps its name through a filter or a sort. One without it must have every row."""
    is_traceable = index.name == ROW_INDEX or (len(index) == len(rows) and index.is_unique)
    if not (is_traceable and rows.index.is_unique and index.isin(rows.index).all()):
        raise RefusedError(f"The index of its {name!r} does not say which rows of `replies` were scored. {_BY_ID}")
    return rows.loc[index].tolist()


def _own_items(name: str, items: Iterable[Any]) -> Iterator[_Item]:
    for item in items:
        key = next((one for one in _IDS if one in item), None) if isinstance(item, Mapping) else None
        if not key or SCORE not in item:
            raise RefusedError(f"Its {name!r} has the item {_shown(item)}. Each needs an id and a score: {_ITEMS}.")
        yield _Item(item[key], item[SCORE], {one: item[one] for one in _TEXTS if not _is_missing(item.get(one))})


class _Gathered:
    """All the scores of one evaluation. They share their cases' texts."""

    def __init__(self) -> None:
        self._scores: dict[str, dict[str, float]] = {}
        self._texts: dict[str, dict[str, str]] = defaultdict(dict)
        self._notes: dict[str, dict[str, str]] = defaultdict(dict)  # By case, and then by the name of the score.
        self._count = 0

    def add(self, name: str, items: Iterable[_Item]) -> dict[str, float]:
        """By case. One that comes more than once has its mean, and the texts of its lowest score."""
        given: dict[str, list[float]] = defaultdict(list)
        lowest: dict[str, float] = {}
        for item in items:
            self._count += 1
            if self._count > MOST_SCORES:
                raise _too_many_scores()
            key = _id(name, item.id)
            if math.isnan(score := _number(item.score, f"The score of {key!r} in its {name!r}")):
                continue
            if abs(score) > _LARGEST_SCORE:
                raise RefusedError(f"The score of {key!r} in its {name!r} is {score:g}. Cap it, or give None.")
            given[key].append(score)
            if item.texts:
                self._add_texts(name, key, item.texts, replace=score < lowest.get(key, math.inf))
                lowest[key] = min(score, lowest.get(key, math.inf))
        # Kept even if it is empty, or a gate would not know that there is a measure to miss.
        self._scores[name] = {key: fmean(each) for key, each in given.items()}
        return self._scores[name]

    def _add_texts(self, name: str, key: str, given: Mapping[str, Any], *, replace: bool) -> None:
        if odd := [part for part, text in given.items() if isinstance(text, (*_LISTS, Mapping))]:
            kind = type(given[odd[0]]).__name__
            raise RefusedError(f"The {odd[0]} of {key!r} in its {name!r} is a {kind}. Make it a text.")
        texts, known = {part: _clipped(str(text), LONGEST_TEXT) for part, text in given.items()}, self._texts[key]
        if "input" in texts and known.setdefault("input", texts["input"]) != texts["input"]:
            raise RefusedError(f"Two of its items have the id {key!r}, and different inputs. Give each its own id.")
        if replace:
            if note := texts.pop("note", None):
                self._notes[key][name] = note
            known.update(texts)

    def stored(self) -> Cases | None:
        """Long texts are cut, not refused, since their length is up to the model."""
        for key, notes in self._notes.items():
            is_shared = len(notes) == len(self._scores) and len(set(notes.values())) == 1
            each = {*notes.values()} if is_shared else (f"{name}: {note}" for name, note in notes.items())
            self._texts[key]["note"] = " ".join(each)
        lengths, room = np.array([len(text) for one in self._texts.values() for text in one.values()]), LONGEST_TEXT
        while lengths.clip(max=room).sum() > MOST_TEXT:
            room = room * 3 // 4
        texts = {
            key: {part: printable(_clipped(text, room)) for part, text in one.items()}
            for key, one in self._texts.items()
        }
        return Cases(self._scores, texts) if self._scores else None


def _too_many_scores() -> RefusedError:
    return RefusedError(
        f"It returned over {MOST_SCORES:,} scores in all. Score a sample of the cases, or fewer things."
    )


def _summary(name: str, scores: Mapping[str, float]) -> dict[str, float | None]:
    from guanaco_assets.arena.paired import mean_of  # Brings SciPy.

    found = mean_of(scores.values()) if scores else (None, None, None, 0)
    return {name + end: number for end, number in zip(("", *INTERVAL_KEYS), found, strict=True)}


def _id(name: str, given: Any) -> str:
    if not (isinstance(given, str | int | np.integer) and 0 < len(key := printable(str(given))) <= LONGEST_ID):
        raise RefusedError(
            f"Its {name!r} has the id {_shown(given)}. An id is an integer, or a text of 1 to {LONGEST_ID} characters."
        )
    return key


def _is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value))


def _number(value: Any, what: str) -> float:
    """NaN if it is missing."""
    if _is_missing(value):
        return math.nan
    if not hasattr(value, "__float__") or hasattr(value, "__len__"):
        raise RefusedError(f"{what} is a {type(value).__name__}. {_FORMS}")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _clipped(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room - 1]}…"


def _shown(value: Any) -> str:
    return _clipped(redact(repr(value)), 80)
