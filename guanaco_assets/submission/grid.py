"""Makes one request for each combination of the values that `--vary` lists."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import redact
from guanaco_assets.submission.ids import title
from guanaco_assets.submission.spec import (
    MAX_NAME_LENGTH,
    GenerationParams,
    SubmissionRequest,
    SubmissionSpec,
    parse_spec,
)
from guanaco_assets.validation import nearest

MAX_VARIANTS = 16  # `compare` judges every pair of them.
_PARAMETERS = tuple(name for name in GenerationParams.model_fields if name != "stopping_words")
_KEYS = ("quantization", "formatter", *_PARAMETERS)


def grid(base: SubmissionRequest, options: Sequence[str]) -> dict[str, SubmissionRequest]:
    """By what tells each from the others, such as `best_of=4 quantization=q8`. An option is `best_of=1,4`."""
    axes: dict[str, list[str]] = {}
    for key, values in map(_read, options):
        if key in axes:
            raise RefusedError(f"--vary names {key} twice. List its values in one, with commas between them.")
        axes[key] = values
    if (size := math.prod(map(len, axes.values()))) > MAX_VARIANTS:
        raise RefusedError(f"--vary makes {size:,} models, and the limit is {MAX_VARIANTS}. List fewer values.")
    for key, values in axes.items():
        specs = [_changed(base, {key: value}, f"--vary {key}={value}").spec for value in values]
        if repeats := [value for place, value in enumerate(values) if specs[place] in specs[:place]]:
            raise RefusedError(redact(f"--vary {key}: {repeats[0]} repeats an earlier value. List each once."))
    if size == 1:
        raise RefusedError("--vary makes only one model. Give a key two or more values, like best_of=1,4.")
    found = {}
    for chosen in product(*axes.values()):
        changes = dict(zip(axes, chosen, strict=True))
        label = " ".join(f"{key}={value}" for key, value in changes.items() if axes[key][1:])
        found[label] = _changed(base, {**changes, "model_name": _name(base, label)}, label)
    return found


def _read(option: str) -> tuple[str, list[str]]:
    written, _, listed = option.partition("=")
    key = written.strip().lower().replace("-", "_").removeprefix("generation_params.")
    values = [value.strip() for value in listed.split(",")]
    if not (key and all(values)):
        raise RefusedError(redact(f"--vary {option[:80]!r} lacks a key or a value. Write it like best_of=1,4."))
    if key not in _KEYS:
        guess = nearest(key, _KEYS) if key not in ("stopping_words", *SubmissionSpec.model_fields) else None
        hint = f"Did you mean {guess}? " if guess else ""
        raise RefusedError(redact(f"--vary cannot vary {key[:80]!r}. {hint}It takes {', '.join(_KEYS)}."))
    return key, values


def _changed(base: SubmissionRequest, changes: Mapping[str, str], origin: str) -> SubmissionRequest:
    # What was left out stays so, since an input length that was left out shrinks to fit.
    values: dict[str, Any] = {**base.spec.model_dump(exclude_unset=True), "hf_token": base.spec.token}
    for key, value in changes.items():
        (values.setdefault("generation_params", {}) if key in _PARAMETERS else values)[key] = value
    return base.model_copy(update={"spec": parse_spec(values, redact(origin)).spec})


def _name(base: SubmissionRequest, label: str) -> str:
    """The model's own name comes first, to tell two grids apart, and gives way if there is no room."""
    own = base.spec.model_name or title(base.model).rpartition("/")[2]
    return f"{own[: max(MAX_NAME_LENGTH - len(label) - 1, 0)]} {label}"
