"""Times each sensor's tick, and `guanaco list`, with 100,000 submissions in the registry.

Run: .venv/bin/python benchmarks/scale.py
It uses a home of its own, and the empty database that GUANACO_DATABASE_URL names, if that is set.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from guanaco_assets.definitions import defs
from guanaco_assets.defs import resources
from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry import tables
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.spec import SubmissionSpec

# A long history, and a long queue with teardowns overdue, so that the sensors have work to ask for.
STATUSES = {"torndown": 80_000, "failed": 9_000, "inactive": 1_000, "pending": 10_000}
FACTS = {"commit": "c" * 40, "architecture": "LlamaForCausalLM", "num_parameters": 135_000_000}
REPEATS = 7


def fill(installation: Installation) -> list[str]:
    with installation.registry.write() as registry:
        registry.submissions.add(SubmissionSpec(model_repo="org/first"), FACTS, Submitter("bench", is_admin=True))
        first = registry.connection.execute(tables.submissions.select()).one()._asdict()
    statuses = [status for status, count in STATUSES.items() for _ in range(count)]
    ids = [f"org-model_v{number}" for number in range(len(statuses))]
    for start in range(0, len(ids), 5_000):
        rows: dict[Any, list[dict[str, Any]]] = {tables.submissions: [], tables.status_changes: [], tables.leases: []}
        for number in range(start, start + 5_000):
            name, status, at = ids[number], statuses[number], first["created_at"] - len(ids) + number
            times = {"created_at": at, "changed_at": at, "teardown_at": at if status == "inactive" else None}
            rows[tables.submissions].append({**first, "id": name, "service_name": name, "status": status, **times})
            owner = {"submission_id": name, "generation": 1}
            rows[tables.status_changes].append({**owner, "status": status, "actor": "bench", "reason": "", "at": at})
            counts = {"attempt": 1, "priority": 0, "timeouts": 0, "exclusive": False, "needs_sweep": False}
            over = dict.fromkeys(("requested_at", "granted_at", "ended_at", "released_at"), at)
            for purpose in ("quantize", "profile", "score"):
                lease = {"id": f"{name}-{purpose}", "kind": "task", "purpose": purpose}
                rows[tables.leases].append({**lease, **owner, **counts, **over})
        with installation.registry.write() as registry:
            for table, batch in rows.items():
                registry.connection.execute(table.insert(), batch)
    return ids


def add_partitions(instance: dg.DagsterInstance, ids: list[str]) -> None:
    for start in range(0, len(ids), 5_000):
        instance.add_dynamic_partitions("submissions", ids[start : start + 5_000])


def tick(instance: dg.DagsterInstance, name: str) -> str:
    repository = defs.get_repository_def()
    with dg.build_sensor_context(
        instance_ref=instance.get_ref(),
        repository_def=repository,
        resources={"guanaco": resources.GuanacoResource(), "installation": resources.installation},
        sensor_name=name,
    ) as context:
        return f"{len(repository.get_sensor_def(name).evaluate_tick(context).run_requests or [])} runs requested"


def list_command() -> str:
    printed = subprocess.run([Path(sys.executable).with_name("guanaco"), "list"], capture_output=True, check=True)
    return f"{len(printed.stdout.splitlines())} lines"


def report(name: str, work: Callable[[], str]) -> None:
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        outcome = work()
        seconds.append(time.perf_counter() - started)
    print(f"{name:<20} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s  ({outcome})")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["GUANACO_HOME"] = home
        installation = Installation(load_settings())
        with installation.registry.read() as registry:
            if registry.submissions.newest(1):
                sys.exit("That database is in use. Name an empty one.")
        ids = fill(installation)
        with open_instance(installation.settings) as instance:
            add_partitions(instance, ids[: -STATUSES["pending"]])
            print(f"{len(ids):,} submissions in {installation.registry}")
            for sensor in defs.get_repository_def().sensor_defs:
                report(sensor.name, partial(tick, instance, sensor.name))
        report("guanaco list", list_command)


if __name__ == "__main__":
    main()
