import subprocess
import sys

COUNT = """
import sys
from unittest.mock import patch

import dagster as dg
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from guanaco_assets.defs.upkeep.sqlite_caches import keep_what_dagster_remakes


def tick():
    with dg.DagsterInstance.from_config(sys.argv[1]) as instance:
        instance.get_runs()
        instance.all_instigator_state()


def work_of_a_tick():
    opened = []
    sa.event.listen(sa.Pool, "connect", lambda *_: opened.append(1))
    with patch.object(ScriptDirectory, "_load_revisions", autospec=True, side_effect=load) as loaded:
        tick()
    return bool(loaded.call_count), bool(opened)


load = ScriptDirectory._load_revisions
tick()
print(work_of_a_tick())
keep_what_dagster_remakes()
tick()
print(work_of_a_tick())
"""


def test_a_tick_neither_loads_migrations_nor_opens_files_again(site, instance):
    folder = site.installation.settings.state_dir / "dagster"
    printed = subprocess.run([sys.executable, "-c", COUNT, folder], capture_output=True, text=True, check=False)
    assert printed.stdout.splitlines() == ["(True, True)", "(False, False)"], printed.stderr
