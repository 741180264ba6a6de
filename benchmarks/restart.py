"""What an app loses when `guanaco up` is restarted, and when it is replaced, under 20 streams of a real model.

Run: python -m benchmarks.restart [restart] [replace]
"""

import json
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

import requests

from benchmarks.subjects import SMALL
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.ports import free_port
from guanaco_assets_tests.web.front_door import FrontDoor

STREAMS, TOKENS = 20, 64
STORY = {"model": "production", "messages": [{"role": "user", "content": "Tell me a long story."}]}


def lost(faults: list[str | None]) -> str:
    causes = Counter(filter(None, faults))
    return f"{causes.total()} of {len(faults)} chats were lost {dict(causes) or ''}".strip()


class Trial:
    def __init__(self, site: Site) -> None:
        self.site, self.port, self.dagster_port = site, free_port(), free_port()
        self.key = site.json("keys", "create", "app", "--alias", "production")["key"]
        self.logs: dict[int, Path] = {}

    def start(self, *flags: str) -> Popen[str]:
        file = self.site.folder / f"up-{len(self.logs)}.log"
        with file.open("w") as log:
            process = self.site.start(
                "up", "--port", self.port, "--dagster-port", self.dagster_port, *flags, stderr=log
            )
        self.logs[process.pid] = file
        return process

    def said(self, process: Popen[str]) -> str:
        return self.logs[process.pid].read_text()

    def wait_until_up(self, process: Popen[str]) -> None:
        eventually(lambda: "is up" in self.said(process), lambda: self.said(process))

    def chat(self, session: requests.Session, tokens: int) -> str | None:
        """What went wrong, if anything."""
        try:
            answer = session.post(
                f"http://127.0.0.1:{self.port}/v1/chat/completions",
                json={**STORY, "max_tokens": tokens, "stream": True},
                headers={"Authorization": f"Bearer {self.key}"},
            )
        except requests.RequestException as error:
            return type(error).__name__
        if not answer.ok:
            return f"{answer.status_code}: {answer.text}"
        events = [line.removeprefix("data: ") for line in answer.text.splitlines() if line.startswith("data: ")]
        errors = (one for one in events if one != "[DONE]" and "error" in json.loads(one))
        return next(errors, None if events[-1:] == ["[DONE]"] else "unfinished")

    def restart(self, old: Popen[str]) -> Popen[str]:
        with ThreadPoolExecutor(STREAMS) as pool:
            streams = [pool.submit(self.chat, requests.Session(), TOKENS) for _ in range(STREAMS)]
            time.sleep(1)
            before, signalled = self.said(old), time.monotonic()
            old.terminate()
            old.wait()
        started, new = time.monotonic(), self.start()
        eventually(lambda: not self.chat(requests.Session(), 1), "a chat", every=0.05)
        first_chat = time.monotonic() - started
        self.wait_until_up(new)
        print(
            f"Restart: {lost([one.result() for one in streams])}. The old server printed "
            f"{len(self.said(old).removeprefix(before).splitlines())} lines and ended in {started - signalled:.1f} s. "
            f"The new one answered a chat after {first_chat:.1f} s, and had Dagster up after "
            f"{time.monotonic() - started:.1f} s."
        )
        return new

    def replace(self, old: Popen[str]) -> Popen[str]:
        done = threading.Event()

        def keep_chatting(number: int) -> list[str | None]:
            """Half of the clients keep their connection, and half open one for each chat. None tries again."""
            kept, results = requests.Session(), []
            while not done.is_set():
                results.append(self.chat(kept if number % 2 else requests.Session(), 8))
            return results

        with ThreadPoolExecutor(STREAMS) as pool:
            clients = [pool.submit(keep_chatting, number) for number in range(STREAMS)]
            try:
                before, new = self.said(old), self.start("--replace")
                self.wait_until_up(new)
                old.wait()
            finally:
                done.set()
        results = [result for client in clients for result in client.result()]
        print(
            f"Replacement: {lost(results)}. The old server printed "
            f"{len(self.said(old).removeprefix(before).splitlines())} lines."
        )
        return new


def main() -> None:
    with TemporaryDirectory() as folder, FrontDoor(Path(folder), engine_slots=STREAMS) as door:
        site = door.site
        os.environ["GUANACO_HOME"] = str(site.home)
        member = door.deploy(SMALL, generation_params={"best_of": 1, "max_output_tokens": TOKENS, "stopping_words": []})
        site.command("alias", "set", "production", member)
        trial = Trial(site)
        trial.wait_until_up(server := trial.start())
        site.wait_until_measured(member)
        for way in sys.argv[1:] or ("restart", "replace"):
            server = {"restart": trial.restart, "replace": trial.replace}[way](server)
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main()
