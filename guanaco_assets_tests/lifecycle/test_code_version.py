"""An evaluation's version follows the code that it uses, and nothing else."""

import runpy
import sys
from itertools import count

import pytest

from guanaco_assets.lifecycle.evaluations.code_version import version_of

TEAM = """
import time
import scoring
from team_limits import FLOOR

WEIGHTS = {}
WEIGHTS["short"] = 5
STARTED = time.time()
LIMIT = 3

def is_short(reply):
    from late import CEILING
    return FLOOR < len(reply) < LIMIT * WEIGHTS["short"] * CEILING

def other(replies):
    return {"count": 1}

def brevity(replies):
    return {"share": scoring.mean(map(is_short, replies)), "since": STARTED}
"""
NEIGHBOURS = {
    "scoring": "import deeper\ndef mean(flags):\n    return sum(flags) / 2\n",
    "deeper": "SCALE = 6",
    "team_limits": "FLOOR = 7",
    "late": "CEILING = 8",
}


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ("LIMIT = 3", "LIMIT = 4", True),
        ("< LIMIT", "<= LIMIT", True),
        ("/ 2", "/ 3", True),
        *((f"= {number}", "= 9", True) for number in (5, 6, 7, 8)),
        ('"share"', '"part"', True),
        ('"count": 1', '"count": 2', False),
        ("LIMIT = 3", "# Words.\n\nLIMIT = (3)", False),
    ],
)
def test_what_changes_the_version(tmp_path, monkeypatch, before, after, differs):
    folders = count()

    def version(edit):
        (folder := tmp_path / str(next(folders))).mkdir()
        (folder / "team.py").write_text(edit(TEAM))
        for name, text in NEIGHBOURS.items():
            (folder / f"{name}.py").write_text(edit(text))
        monkeypatch.syspath_prepend(folder)
        try:
            return version_of(runpy.run_path(str(folder / "team.py"))["brevity"])
        finally:
            for name in NEIGHBOURS:
                sys.modules.pop(name, None)

    assert (version(str) != version(lambda text: text.replace(before, after))) == differs
