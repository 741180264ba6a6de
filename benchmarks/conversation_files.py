"""The time and peak memory of loading 100,000 cases in each format, and of refusing files that are too large.

Run: .venv/bin/python benchmarks/conversation_files.py
It needs 500 MB of disk, and reads each file in a process of its own.
"""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CASES = 100_000
LOAD = """
import resource, sys, time
from pathlib import Path
from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.replies.conversations import load_conversation_set
wall, cpu = time.monotonic(), time.process_time()
try:
    outcome = f"{len(load_conversation_set(Path(sys.argv[1])).entries):,} cases"
except RefusedError as error:
    outcome = str(error).removeprefix(sys.argv[1]).lstrip(", ")[:70]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(f"{time.monotonic() - wall:5.2f} s {time.process_time() - cpu:5.2f} CPU-s {peak:5.0f} MB  {outcome}")
"""


def write_parquet(file: Path, query: str) -> Path:
    """In another process, since a child's peak memory starts at its parent's."""
    copy = f"COPY ({query}) TO '{file}' (COMPRESSION zstd)"
    script = "import duckdb, sys; duckdb.sql('SET enable_progress_bar = false'); duckdb.sql(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, copy], check=True)
    return file


def rows() -> Iterator[dict[str, str]]:
    for n in range(CASES):
        yield {"id": f"sum-{n}", "prompt": f"What is {n} plus 7?", "expected": str(n + 7), "category": f"c{n % 10}"}


def files(folder: Path) -> Iterator[Path]:
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    forms = {
        "messages": lambda text: {"messages": [{"role": "user", "content": text}]},
        "prompt": lambda text: {"prompt": text},
        "sharegpt": lambda text: {"conversations": [{"from": "human", "value": text}]},
        "chat_history": lambda text: {"chat_history": [{"sender": "You", "message": text}]},
        "tools": lambda text: {"messages": [{"role": "user", "content": text}], "tools": tools},
    }
    for name, form in forms.items():
        with (file := folder / f"{name}.jsonl").open("w") as out:
            out.writelines(json.dumps(form(row.pop("prompt")) | row) + "\n" for row in rows())
        yield file
    with (file := folder / "array.json").open("w") as out:
        out.writelines(("," if place else "[") + json.dumps(row) for place, row in enumerate(rows()))
        out.write("]")
    yield file
    with (file := folder / "cases.csv").open("w", newline="") as out:
        writer = csv.DictWriter(out, list(next(rows())))
        writer.writeheader()
        writer.writerows(rows())
    yield file
    yield write_parquet(folder / "cases.parquet", f"FROM read_csv('{file}', all_varchar = true)")

    for name, opener in {"480-mb-line.jsonl": open, "480-mb-line.jsonl.gz": gzip.open}.items():
        with opener(folder / name, "wt") as out:
            out.writelines(['{"messages": [{"role": "user", "content": "', *["a" * 10**6] * 480, '"}]}\n'])
        yield folder / name
    block = gzip.compress(b'{"prompt": "a"}\n' * 625_000)
    for name, blocks in {"400-mb-of-lines.jsonl.gz": 40, "10-gb-of-lines.jsonl.gz": 1000}.items():
        (folder / name).write_bytes(block * blocks)
        yield folder / name
    yield write_parquet(folder / "480-mb-cell.parquet", "SELECT repeat('a', 480000000) AS prompt")
    yield write_parquet(folder / "1-gb-of-rows.parquet", "SELECT repeat('a', 500000) AS prompt FROM range(2000)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for file in files(Path(folder)):
            print(f"{file.name:26}", end="", flush=True)
            subprocess.run([sys.executable, "-c", LOAD, file], check=False)


if __name__ == "__main__":
    main()
