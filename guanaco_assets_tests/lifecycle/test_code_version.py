"""An evaluation's version follows the code that it uses, and nothing else."""

import runpy
import sys
from itertools import count

import pytest

from guanaco_assets.lifecycle.evaluations.code_version import version_of

TEAM = """
import time
import scoring

STARTED = time.time()
LIMIT = 3

def is_short(reply):
    return len(reply) < LIMIT

def other(replies):
    return {"count": 1}

def brevity(replies):
    return {"share": scoring.mean(map(is_short, replies)), "since": STARTED}
"""
NEIGHBOUR = "def mean(flags):\n    return sum(flags) / 2\n"


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        ("LIMIT = 3", "LIMIT = 4", True),
        ("len(reply) <", "len(reply) <=", True),
        ("/ 2", "/ 3", True),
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
        (folder / "scoring.py").write_text(edit(NEIGHBOUR))
        monkeypatch.syspath_prepend(folder)
        try:
            return version_of(runpy.run_path(str(folder / "team.py"))["brevity"])
        finally:
            del sys.modules["scoring"]

    assert (version(str) != version(lambda text: text.replace(before, after))) == differs
