"""Holds `defs/upkeep/` to the Dagster that is installed, and keeps Dagster's private names out of all other code."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import dagster as dg
import pytest
import yaml

from guanaco_assets.definitions import defs
from guanaco_assets.defs import upkeep
from guanaco_assets.defs.upkeep import backfills, history, servers

UPKEEP = Path(upkeep.__file__).parent
PRIVATE_MODULE = r"\bdagster\w*(?:\.\w+)*\._(?!_)[\w.]+"
# The storages lead to the tables, and the webserver's package has no public interface.
INTERNALS = r"\bdagster_webserver\b|\.(?:event_log_storage|run_storage|schedule_storage)\b"

COUNT = """
import sys
from unittest.mock import patch

import dagster as dg
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from guanaco_assets.defs.upkeep.servers import keep_what_dagster_remakes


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


def private_uses(text, *, python=True):
    """An attribute's owner cannot be read from the text, so code that imports Dagster may use only its own."""
    found = re.findall(f"{PRIVATE_MODULE}|{INTERNALS}", text)
    if python and re.search(r"^\s*(import|from) dagster", text, re.MULTILINE):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("dagster"):
                found += [one.name for one in node.names if one.name.startswith("_")]
            elif isinstance(node, ast.Attribute) and re.match("_(?!_)", node.attr):
                found += [node.attr] if ast.unparse(node.value) not in ("self", "cls") else []
    return found


@pytest.mark.parametrize(
    "code",
    [
        "from dagster._core.utils import make_new_backfill_id",
        "from dagster import _check",
        "command = ['dagster._daemon.cli']",
        "import dagster_k8s.utils._hidden",
        "import dagster\ncontext.instance._ref",
        "instance.run_storage.connect()",
    ],
)
def test_each_way_to_use_a_private_name_is_noticed(code):
    assert private_uses(code)


def test_only_upkeep_uses_dagsters_private_names():
    files = [file.resolve() for kind in ("py", "yaml") for file in UPKEEP.parents[1].rglob(f"*.{kind}")]
    users = {file: uses for file in files if (uses := private_uses(file.read_text(), python=file.suffix == ".py"))}
    assert UPKEEP / "dagster.yaml" in users
    assert {file: uses for file, uses in users.items() if file.parent != UPKEEP} == {}


@pytest.mark.parametrize("file", sorted(UPKEEP.glob("[!_]*.*")), ids=lambda file: file.name)
def test_dagster_has_every_module_that_upkeep_names(file):
    if file.suffix == ".py":
        import_module(f"{upkeep.__name__}.{file.stem}")
    for module in re.findall(PRIVATE_MODULE, file.read_text()):
        import_module(module)


def test_dagster_has_what_upkeep_starts_or_replaces():
    logs = yaml.safe_load((UPKEEP / "dagster.yaml").read_text())["compute_logs"]
    wanted = [
        (logs["module"], logs["class"]),
        *((module, "main") for module in (servers.CODE_SERVER, servers.DAEMON, servers.WEBSERVER)),
        *((module, "create_engine") for module in servers._MAKING_ENGINES),
        ("dagster._core.storage.sql", "ScriptDirectory"),
        (servers.WEBSERVER, "create_app_from_workspace_process_context"),
    ]
    assert [(module, name) for module, name in wanted if not hasattr(import_module(module), name)] == []
    assert "grpc" in import_module(servers.CODE_SERVER).cli.commands["api"].commands
    assert "run" in import_module(servers.DAEMON).cli.commands
    # The guard holds only while the webserver makes its application through the name that is replaced.
    assert "create_app_from_workspace_process_context" in [
        ast.unparse(node.func)
        for node in ast.walk(ast.parse(Path(import_module(servers.WEBSERVER).__file__).read_text()))
        if isinstance(node, ast.Call)
    ]


def test_dagsters_tables_have_the_columns_that_upkeep_reads():
    tables = {
        "checks": history.AssetCheckExecutionsTable,
        "log": history.SqlEventLogStorageTable,
        "tags": history.AssetEventTagsTable,
    }
    used = set(re.findall(r"(\w+)\.c\.(\w+)", (UPKEEP / "history.py").read_text()))
    assert {table for table, _ in used} == set(tables)
    assert [(table, column) for table, column in used if column not in tables[table].c] == []


def test_dagster_stores_a_backfill_as_upkeep_makes_it():
    with dg.instance_for_test() as instance:
        assert backfills.backfill_is_running(
            instance, backfills.queue_backfill(instance, defs, "latency_table", ["model_v1"], {})
        )


def test_a_tick_neither_loads_migrations_nor_opens_files_again(site, instance):
    folder = site.installation.settings.state_dir / "dagster"
    printed = subprocess.run([sys.executable, "-c", COUNT, folder], capture_output=True, text=True, check=False)
    assert printed.stdout.splitlines() == ["(True, True)", "(False, False)"], printed.stderr
