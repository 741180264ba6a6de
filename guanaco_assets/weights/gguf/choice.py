"""Finds the GGUF model that was asked for among a source's files, by their names alone."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import Source

_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
_TAG = re.compile(r"(?:^|[-./_])((?:UD-)?(?:[IT]?Q\d|B?F\d|MXFP|NVFP)\w*)(?=[-./])", re.IGNORECASE)
# Vision projectors, importance matrices, draft models, and what macOS leaves beside a file.
_NO_MODEL = re.compile(r"mmproj|^(mtp|dflash|eagle3|dspark|draft)-|^imatrix|^\._", re.IGNORECASE)
# Whole models have these words in their names too, so such a file is taken only where no other fits.
_DOUBTFUL = re.compile(r"(?<![a-z])(lora|adapter|draft|mtp|imatrix)(?![a-z])", re.IGNORECASE)
_CHOICES_NAMED = 40


def holds_gguf(source: Source) -> bool:
    return any(_is_gguf(name) for name in source.names)


def chosen_files(source: Source, choice: str | None) -> list[str]:
    """The model's file, or all of its parts in order."""
    if choice is not None and choice in source.names:
        return _parts(source, choice)
    files = [name for name in source.names if _is_gguf(name) and not _NO_MODEL.search(PurePosixPath(name).name)]
    if not files:
        held = "GGUF files, but none is a language model" if holds_gguf(source) else "no GGUF file"
        raise RefusedError(f"{source.label} holds {held}. Check the source.")
    found = _models(files if choice is None else _matching(files, choice))
    if len(found) == 1:
        return _parts(source, found[0])
    if choice is None:
        fault = f"holds {len(found)} GGUF models"
    else:
        fault = f"has {len(found) or 'no'} GGUF models that match {choice[:200]!r}"
    choices = _choices(found or _models(files), files)
    listed = ", ".join([*choices[:_CHOICES_NAMED], *["…"] * (len(choices) > _CHOICES_NAMED)])
    raise RefusedError(f"{source.label} {fault}. Add a colon and one of these to the source: {listed}.")


def part_name(stem: str, number: int, count: int, suffix: str = ".gguf") -> str:
    """llama.cpp finds the other parts from the first one's name."""
    return f"{stem}-{number:05}-of-{count:05}{suffix}"


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _matching(files: list[str], choice: str) -> list[str]:
    """Those with this name, or else with this as their tag, or else with it as a whole word."""
    wanted, word = choice.lower(), re.compile(rf"(^|[-./]){re.escape(choice)}[-./]", re.IGNORECASE)
    return (
        [name for name in files if wanted in (name.lower(), PurePosixPath(name).name.lower())]
        or [name for name in files if _tag(name).lower() == wanted]
        or [name for name in files if word.search(name)]
    )


def _tag(name: str) -> str:
    return str(["", *_TAG.findall(name)][-1])


def _models(files: Iterable[str]) -> list[str]:
    """One name for each model: a split one's is that of its first part."""
    models = sorted(
        {part_name(part[1], 1, int(part[3]), part[4]) if (part := _PART.fullmatch(name)) else name for name in files}
    )
    return [name for name in models if not _DOUBTFUL.search(name)] or models


def _choices(models: list[str], files: list[str]) -> list[str]:
    """The shortest way to ask for each, as far as they are listed."""
    return [
        tag if (tag := _tag(name)) and _models(_matching(files, tag)) == [name] else name
        for name in models[: _CHOICES_NAMED + 1]
    ]


def _parts(source: Source, name: str) -> list[str]:
    if not (part := _PART.fullmatch(name)) or not int(part[3]):
        return [name]
    count, present = int(part[3]), set(source.names)
    names = [part_name(part[1], number, count, part[4]) for number in range(1, count + 1)]
    if missing := [name for name in names if name not in present]:
        raise RefusedError(
            f"{source.label} lacks {len(missing):,} of the model's {count:,} parts, such as {missing[0]}. "
            "Put all the parts in one folder."
        )
    return names
