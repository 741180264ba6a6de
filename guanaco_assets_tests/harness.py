"""Drives an installation as its users do: through the `guanaco` command."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
from pydantic_core import to_jsonable_python

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.settings import Settings
from guanaco_assets_tests.in_process import call_command
from guanaco_assets_tests.ports import free_port
from guanaco_assets_tests.prepared_home import copy_prepared_home

COMMAND = str(Path(sys.executable).with_name("guanaco"))
# Measurements as short as they can be. The tiny models write noise, much of it empty.
BRIEF = {
    "profile_seconds": 1,
    "profile_max_batch_size": 2,
    "score_seconds": 1,
    "score_min_samples": 4,
    "score_max_unusable": 0.9,
    "retry_seconds": 0.2,
    "engine_slots": 2,
    "engine_threads": 1,
    "require_coherent": False,
}
SMALL = {"max_input_tokens": 128, "max_output_tokens": 8, "best_of": 2, "stopping_words": []}
# The first three own workers, servers and signals. `doctor` reports on its own process.
_ALWAYS_A_PROCESS = ("run", "up", "serve", "doctor")


def eventually(condition, what, seconds=300, every=0.2):
    """The deadline only ends a test that is stuck. It is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting for {what() if callable(what) else what}"
        time.sleep(every)
    return found


class Site:
    """One home, its settings, and the processes started for it."""

    # The tests turn this on, and the benchmarks do not. Off, a home begins empty and every command is a process.
    shortcuts = False

    def __init__(self, folder, env=None, *, empty=False, **settings):
        """`empty` begins with no home at all, in place of the prepared one."""
        self.folder = folder
        self.home = folder / "home"
        self.settings = {**BRIEF, "home": self.home, **settings}
        self.env = env or {}
        self.installation = Installation(Settings(**self.settings))
        folder.mkdir(parents=True, exist_ok=True)
        if self.shortcuts and not (empty or self.home.exists() or "database_url" in settings):
            copy_prepared_home(self.home)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.installation.registry.close()

    def environment(self, env=None):
        variables = {f"GUANACO_{name.upper()}": str(value) for name, value in self.settings.items()}
        return {**os.environ, **variables, **self.env, **(env or {})}

    def start(self, *arguments, env=None, through=(), **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*through, COMMAND, *map(str, arguments)],
            env=self.environment(env),
            cwd=self.folder,
            text=True,
            start_new_session=True,
            **{**pipes, **options},
        )

    def command(self, *arguments, status=0, env=None, typed=None, process=False):
        """Runs in this process, unless `process` asks for one of its own, as anything read at import time needs."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if self.shortcuts and on_main_thread and not process and arguments[0] not in _ALWAYS_A_PROCESS:
            done = call_command(arguments, self.environment(env), self.folder, typed)
        else:
            started = self.start(*arguments, env=env)
            output = started.communicate(typed)
            done = subprocess.CompletedProcess(arguments, started.returncode, *output)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options).stdout)

    def submission_file(self, model_repo, **values):
        file = self.folder / f"submission-{len(list(self.folder.glob('submission-*')))}.json"
        file.write_text(json.dumps({"model_repo": str(model_repo), "generation_params": SMALL, **values}))
        return file

    def submit(self, model_repo, *flags, **values):
        return self.json("submit", self.submission_file(model_repo, **values), *flags)["submission_id"]

    def run_here(self, model_repo, *flags):
        """`guanaco run` in this process, for a test that only needs a measured model. It saves the imports."""
        arguments = ["run", self.submission_file(model_repo), *flags, "--json"]
        done = call_command(arguments, self.environment(), self.folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def record(self, submission_id):
        """As `guanaco show --json` prints it."""
        return to_jsonable_python(read_record(self.installation, submission_id))

    def log(self, submission_id):
        with self.installation.registry.read() as registry:
            return "\n".join(entry.entry for entry in registry.logs.of(submission_id))

    def statuses(self, submission_id):
        return [change["status"] for change in self.record(submission_id)["history"]]

    def leases(self):
        with self.installation.registry.read() as registry:
            return registry.leases.unreleased()

    def wait_for(self, submission_id, condition, **options):
        def look():
            record = self.record(submission_id)
            return record if condition(record) else None

        def story():
            return f"{submission_id}, at stage {self.record(submission_id)['stage']}:\n{self.log(submission_id)}"

        return eventually(look, story, **options)

    def wait_for_status(self, submission_id, status):
        return self.wait_for(submission_id, lambda record: record["status"] == status)

    def wait_until_measured(self, submission_id):
        return self.wait_for(submission_id, lambda record: record["latencies"] and record["family_friendly"])

    def processes(self, *words):
        """Those that descend from this site's commands, known by the home in their environment."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("GUANACO_HOME") == str(self.home) and process.pid != os.getpid()
                if ours and all(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def workers(self):
        return self.processes("guanaco_assets.workers.")

    @contextmanager
    def up(self):
        self.port, self.dagster_port = free_port(), free_port()
        self.up_log = self.folder / "up.log"
        with self.up_log.open("w") as log:
            process = self.start("up", "--port", self.port, "--dagster-port", self.dagster_port, stderr=log)
        try:
            eventually(lambda: "is up" in self.up_log.read_text() or process.poll() is not None, "guanaco up")
            assert process.poll() is None, self.up_log.read_text()
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=90)

    def graphql(self, query, **variables):
        url = f"http://127.0.0.1:{self.dagster_port}/graphql"
        answer = requests.post(url, json={"query": query, "variables": variables}, timeout=120).json()
        assert "errors" not in answer, answer
        return answer["data"]

    def runs(self, submission_id=None):
        """Dagster's runs, oldest first. Needs `up`."""
        tags = [{"key": "dagster/partition", "value": submission_id}] if submission_id else []
        query = """query($tags: [ExecutionTag!]) { runsOrError(filter: {tags: $tags}, limit: 1000) {
            ... on Runs { results { runId jobName status startTime endTime } } } }"""
        return self.graphql(query, tags=tags)["runsOrError"]["results"][::-1]
