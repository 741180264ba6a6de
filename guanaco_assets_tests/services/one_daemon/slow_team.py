"""The example's definitions, and an asset that takes far longer than any lease."""

import runpy
import time
from pathlib import Path

import dagster as dg

example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "team_definitions.py"))


@dg.asset
def three_minutes() -> None:
    time.sleep(180)


defs = dg.Definitions.merge(example["defs"], dg.Definitions(assets=[three_minutes]))
