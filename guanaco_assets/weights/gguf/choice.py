"""Finds the GGUF model that was asked for among a source's files, by their names alone."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.gguf_names import PART, QUANTIZATION_TAG, is_gguf_name, part_name
from guanaco_assets.weights.source.files import Source, SourceGoneError

# Vision projectors, importance matrices, draft models, and what macOS leaves beside a file.
_NO_MODEL = re.compile(r"mmproj|^(mtp|dflash|eagle3|dspark|draft)-|^imatrix|^\._", re.IGNORECASE)
# Whole models have these words in their names too, so they only decide among the files that a choice fits.
_DOUBTFUL = re.compile(r"(?<![a-z])(lora|adapter|draft|mtp|imatrix)(?![a-z])", re.IGNORECASE)
_CHOICES_NAMED = 40


def holds_gguf(source: Source) -> bool:
    return any(is_gguf_name(name) for name in source.names)


def chosen_files(source: Source, choice: str | None) -> list[str]:
    """The model's file, or all of its parts in order."""
    if choice is not None and choice in source.names:
        return _parts(source, choice)
    files = [name for name in source.names if _is_a_model(name)]
    if not files:
        held = "GGUF files, but none is a language model" if holds_gguf(source) else "no GGUF file"
        raise SourceGoneError(f"{source.label} holds {held}. Check the source.")
    found = _models(files) if choice is None else _best(files, choice)
    if len(found) == 1:
        return _parts(source, found[0])
    if choice is None:
        fault = f"holds {len(found)} GGUF models"
    else:
        fault = f"has {len(found) or 'no'} GGUF models that match {choice[:200]!r}"
    choices = _choices(found or _models(files), files)
    listed = ", ".join([*choices[:_CHOICES_NAMED], *["…"] * (len(choices) > _CHOICES_NAMED)])
    refusal = RefusedError if found else SourceGoneError
    raise refusal(f"{source.label} {fault}. Add a colon and one of these to the source: {listed}.")


def is_chosen(names: list[str], choice: str | None) -> bool:
    """Whether the choice may mean the model in these files."""
    return choice is None or bool(_matching(names, choice))


def _is_a_model(path: str) -> bool:
    name = PurePosixPath(path).name
    # A model that was made with an importance matrix is quantized, and says how.
    is_a_matrix = "imatrix" in name.lower() and not re.search("Q|FP4", _tag(path).upper())
    return is_gguf_name(name) and not (is_a_matrix or _NO_MODEL.search(name))


def _matching(files: list[str], choice: str) -> list[str]:
    """Those with this name, or else with this as their tag, or else with it as a whole word."""
    wanted, word = choice.lower(), re.compile(rf"(^|[-./]){re.escape(choice)}[-./]", re.IGNORECASE)
    return (
        [name for name in files if wanted in (name.lower(), PurePosixPath(name).name.lower())]
        or [name for name in files if _tag(name).lower() == wanted]
        or [name for name in files if word.search(name)]
    )


def _tag(name: str) -> str:
    return str(["", *QUANTIZATION_TAG.findall(name)][-1])


def _models(files: Iterable[str]) -> list[str]:
    """One name for each model: a split one's is that of its first part."""
    return sorted(
        {part_name(part[1], 1, int(part[3]), part[4]) if (part := PART.fullmatch(name)) else name for name in files}
    )


def _best(files: list[str], choice: str) -> list[str]:
    models = _models(_matching(files, choice))
    return [name for name in models if not _DOUBTFUL.search(name)] or models


def _choices(models: list[str], files: list[str]) -> list[str]:
    """The shortest way to ask for each, as far as they are listed."""
    return [
        tag if (tag := _tag(name)) and _best(files, tag) == [name] else name for name in models[: _CHOICES_NAMED + 1]
    ]


def _parts(source: Source, name: str) -> list[str]:
    if not (part := PART.fullmatch(name)) or not int(part[3]):
        return [name]
    count, present = int(part[3]), set(source.names)
    names = [part_name(part[1], number, count, part[4]) for number in range(1, count + 1)]
    if missing := [name for name in names if name not in present]:
        raise RefusedError(
            f"{source.label} lacks {len(missing):,} of the model's {count:,} parts, such as {missing[0]}. "
            "Put all the parts in one folder."
        )
    return names
