"""A home with a migrated registry and Dagster's tables. Making one takes a hundred times as long as copying it."""

import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from guanaco_assets.settings import Settings


def copy_prepared_home(home):
    shutil.copytree(Path(_prepared().name, "home"), home)


@cache
def _prepared():
    from guanaco_assets.defs.launching.instance import open_instance

    folder = TemporaryDirectory(prefix="prepared-")
    with patch.dict(os.environ):
        open_instance(Settings(home=Path(folder.name, "home"))).dispose()
    return folder
