"""`make demo-arena`: three small models, simulated votes, and one retirement that nobody asks for.

No person casts these votes. Each battle is drawn from the made-up ratings below, which say nothing about these models.
"""

import argparse
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.cli.interrupts import treat_signals_as_interrupts, uninterrupted
from guanaco_assets.errors import GuanacoError
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.lifecycle.competition.gate import next_pair
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.record import Record

HOME = Path(__file__).resolve().parent.parent / ".demo" / "arena"
GUANACO = str(Path(sys.executable).with_name("guanaco"))
MODELS = {  # The formatter, and the made-up rating.
    "HuggingFaceTB/SmolLM2-360M-Instruct": ("chatml", 1100),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("chatml", 1050),
    "distilbert/distilgpt2": ("pygmalion", 850),
}
SETTINGS = {
    "home": HOME,
    "engine_slots": 2,
    "stress_requests": 2,
    "profile_seconds": 3,
    "profile_max_batch_size": 2,
    "score_seconds": 3,
    "score_min_samples": 5,
    "score_max_unusable": 0.9,
    "grace_seconds": 10,
    "leaderboard_refresh_seconds": 5,
}
LAPTOP_SIZED = {"max_input_tokens": 128, "max_output_tokens": 12, "best_of": 1}
VOTES_A_SECOND = 6
TIE_CHANCE = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-pause", action="store_true", help="End at once, without waiting for Enter.")
    pause = not parser.parse_args().no_pause and sys.stdin.isatty()
    with fresh_home(), platform_up() as (pages, address):
        installation = Installation(load_settings())
        say(f"Dagster's UI is at {address}. Watch the runs at {address}/runs")
        say(f"The leaderboard is at {pages}, and you can vote yourself at {pages}/arena")
        ratings = {submit(repo, formatter): rating for repo, (formatter, rating) in MODELS.items()}
        follow(installation, list(ratings), lambda record: record.status == "deployed" and not record.stage)

        say(f"SIMULATED votes begin: no person casts them. Watch {address}/assets/leaderboard")
        loser = vote_until_one_retires(installation, ratings)
        follow(installation, [loser], lambda record: record.status == "torndown")
        subprocess.run([GUANACO, "show", loser], check=True)
        say("The leaderboard, from SIMULATED votes:")
        subprocess.run([GUANACO, "leaderboard"], check=True)
        if pause:
            with suppress(EOFError):
                input(f"\nLook around at {pages} and {address}, then press Enter to end the demo. ")


def say(text: str) -> None:
    print(f"\n{text}", flush=True)


@contextmanager
def fresh_home() -> Iterator[None]:
    """The demo's own, whatever this shell's settings point at. It leaves no process behind."""
    for name in [name for name in os.environ if name.startswith("GUANACO_")]:
        del os.environ[name]
    os.environ.update({f"GUANACO_{name.upper()}": str(value) for name, value in SETTINGS.items()})
    HOME.parent.mkdir(exist_ok=True)
    with FileLock(HOME.with_suffix(".lock"), timeout=0):
        end_processes()  # Those of a demo that was killed.
        for old in HOME.glob("*"):
            if old.name != "weights":  # So that a second demo downloads nothing.
                shutil.rmtree(old) if old.is_dir() else old.unlink()
        HOME.mkdir(exist_ok=True)
        try:
            yield
        finally:
            with uninterrupted():
                end_processes()
            say("The demo has ended, and left nothing running.")


def end_processes() -> None:
    """Endpoints and runs outlive `guanaco up` on purpose. The demo's are known by the home in their environment."""
    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    while ours := [one for one in psutil.process_iter() if one.pid not in spared and belongs_to_the_demo(one)]:
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.2)


def belongs_to_the_demo(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A shell that someone pointed at the demo's home, to look around, is not the demo's.
        is_python = Path(process.exe()).name == Path(psutil.Process().exe()).name
        return is_python and process.environ().get("GUANACO_HOME") == str(HOME)
    return False


@contextmanager
def platform_up() -> Iterator[tuple[str, str]]:
    """Gives the addresses of the pages and of Dagster."""
    say("Starting the platform")
    port, dagster_port, log = free_port(8000), free_port(3000), HOME / "up.log"
    with log.open("w") as output:
        command = [GUANACO, "up", "--port", str(port), "--dagster-port", str(dagster_port)]
        up = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    try:
        while "is up" not in log.read_text():
            if up.poll() is not None:
                raise GuanacoError(f"`guanaco up` ended:\n{log.read_text()}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}", f"http://127.0.0.1:{dagster_port}"
    finally:
        with uninterrupted(), suppress(subprocess.TimeoutExpired):
            say("Stopping")
            up.send_signal(signal.SIGINT)
            up.wait(60)


def free_port(preferred: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", preferred)) as server:
            return int(server.getsockname()[1])
    except OSError:
        return free_port(0)


def submit(repo: str, formatter: str) -> str:
    file = HOME / "submission.json"
    file.write_text(json.dumps({"model_repo": repo, "formatter": formatter, "generation_params": LAPTOP_SIZED}))
    submitted = subprocess.run([GUANACO, "submit", file, "--json"], check=True, stdout=subprocess.PIPE)
    return str(json.loads(submitted.stdout)["submission_id"])


def follow(installation: Installation, ids: list[str], is_ready: Callable[[Record], bool]) -> None:
    shown: dict[str, str] = {}
    while True:
        records = [read_record(installation, one) for one in ids]
        for record in records:
            name, stage = record.submission_id, (record.stage or "").partition(": ")[0]
            if record.status == "failed":
                raise GuanacoError(f"{name} failed: {record.failure_reason}")
            if shown.get(name) != (line := f"  {name:<32}  {record.status:<8}  {stage}"):
                print(line, flush=True)
                shown[name] = line
        if all(map(is_ready, records)):
            return
        time.sleep(1)


def vote_until_one_retires(installation: Installation, ratings: dict[str, int]) -> str:
    rng, cast = random.Random(0), 0
    while True:
        with installation.registry.write() as registry:
            for name in ratings:
                if registry.submissions.get(name).status == "inactive":
                    say(f"The policy has retired {name}, after {cast} simulated votes.")
                    return name
            for _ in range(VOTES_A_SECOND):
                a, b = next_pair(registry, installation.settings, rng)
                a_wins = rng.random() < 1 / (1 + 10 ** ((ratings[b] - ratings[a]) / 400))
                score = 0.5 if rng.random() < TIE_CHANCE else float(a_wins)
                cast += record_votes(registry, [Vote(a, b, score, battle_id=f"simulated-{cast}")])
        if cast % (10 * VOTES_A_SECOND) == 0:
            print(f"  {cast} simulated votes", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    treat_signals_as_interrupts()
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except Timeout:
        sys.exit("Error: The demo is already running. End it first.")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The command has said why.
    except GuanacoError as error:
        sys.exit(f"Error: {error}")
