"""What a GGUF file's name says: its quantization, and which part of a model it is."""

import re

QUANTIZATION_TAG = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[a-z0-9]{1,3}){0,3}|(?:BF|FP?)(?:16|32)|(?:MX|NV)FP4(?:_MOE)?)(?![a-z0-9])",
    re.IGNORECASE,
)
PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
_SUFFIX = ".gguf"


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIX)


def model_stem(path: str) -> str:
    """The file's name without its ending, and so the same for all of a model's parts."""
    name = path.rpartition("/")[2]
    return part[1] if (part := PART.fullmatch(name)) else name[: -len(_SUFFIX)]


def part_name(stem: str, number: int, count: int, suffix: str = _SUFFIX) -> str:
    """llama.cpp finds the other parts from the first one's name."""
    return f"{stem}-{number:05}-of-{count:05}{suffix}"
