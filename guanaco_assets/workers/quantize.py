"""The quantize job: one line of `QuantizePlan` JSON on stdin, JSON lines on stdout.

Any number of `{"progress": text}`, then `{"result": QuantizeResult}` or an error, as `event_of` writes it.
The plan comes on stdin because it may hold a token, and process arguments are public.
"""

import json
import os
import signal
import sys
import traceback

from pydantic import ValidationError

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.serving.backend import event_of
from guanaco_assets.validation import problems
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.values import QuantizePlan


def main() -> int:
    # As exceptions, these let scratch files and unfinished uploads be removed on the way out.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    line = sys.stdin.buffer.readline()
    if not line.strip():
        return 0
    try:
        result = quantize(_parse(line), lambda text: _send(progress=text))
    except GuanacoError as error:
        _send(**event_of(error))
    except MemoryError:
        _send(error="Quantizing ran out of memory. Free some, then try again.", transient=True)
    except Exception as error:
        traceback.print_exc()
        _send(error=f"Quantizing met a bug ({type(error).__name__}). Please report it.", transient=False)
    else:
        _send(result=result.model_dump(mode="json"))
        return 0
    return 1


def _parse(line: bytes) -> QuantizePlan:
    try:
        return QuantizePlan.model_validate_json(line)
    except ValidationError as error:
        faults = " ".join(problems(error, QuantizePlan))
        raise RefusedError(f"The quantize plan is malformed. {faults} Run one release everywhere.") from None


def _send(**message: object) -> None:
    try:
        print(f"{json.dumps(message)}\n", end="", flush=True)  # In one write, since a download's threads report too.
    except BrokenPipeError:  # whoever wanted the weights has died
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


if __name__ == "__main__":
    sys.exit(main())
