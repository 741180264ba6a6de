"""The items of a JSON array, or the values of a JSON Lines file, without holding all of the text."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from guanaco_assets.errors import RefusedError

_READ_CHARACTERS = 1 << 20
_MAX_VALUE_CHARACTERS = 100_000_000
_CONTENT = re.compile(r"[^\s,\ufeff]")
# Numbers stay as they are written, so that battle_id 17 is the same here as in a CSV file. NaN is pandas' null.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def json_records(start: str, rest: TextIO) -> Iterator[Any]:
    text, position, lines_before, in_array = start, 0, 0, False

    def read_more() -> bool:
        nonlocal text, position, lines_before
        if not (more := rest.read(max(_READ_CHARACTERS, len(text) - position))):
            return False
        lines_before += text.count("\n", 0, position)
        text, position = text[position:] + more, 0
        return True

    def fault(at: int, message: str) -> RefusedError:
        line = lines_before + text.count("\n", 0, at) + 1
        return RefusedError(f"line {line}: {message}")

    while True:
        if not (found := _CONTENT.search(text, position)):
            position = len(text)
            if read_more():
                continue
            if in_array:
                raise fault(position, "The array is never closed. Was the file cut short?")
            return
        position = found.start()
        if found.group() == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            record, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            # The value may only go on past what has been read.
            if len(text) - position > _MAX_VALUE_CHARACTERS:
                limit = f"{_MAX_VALUE_CHARACTERS / 1e6:g} MB"
                raise fault(position, f"Not valid JSON, or one value of over {limit}. Write a vote a line.") from None
            if not read_more():
                raise fault(error.pos, f"Not valid JSON: {error.msg}. Mend the line, or export again.") from None
        except RecursionError:
            raise fault(position, "It is nested too deep. Write a flat object for each vote.") from None
        else:
            yield record
