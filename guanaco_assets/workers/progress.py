"""Tells whoever waits for an endpoint how its start is going."""

import json


def announce(line: str) -> None:
    print(json.dumps({"progress": line}), flush=True)
