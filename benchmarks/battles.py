"""Times importing and voiding votes, what other writers wait meanwhile, single votes, and the arena's two sensors.

python benchmarks/battles.py [--rows 1000000] [--models 1000] [--ids] [--database-url URL of an empty database]
"""

import argparse
import random
import resource
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.lifecycle.competition.leaderboard import refit, refresh_is_due
from guanaco_assets.lifecycle.competition.long_writes import tidy_imports
from guanaco_assets.lifecycle.competition.retirement import retirements_due
from guanaco_assets.lifecycle.competition.voiding import void_votes
from guanaco_assets.lifecycle.competition.vote_import import import_votes
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.registry.tables import submissions
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.settings import Settings
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status

SUBMISSIONS, SINGLE_VOTES = 100_000, 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--ids", action="store_true", help="Give each vote a random battle_id.")
    parser.add_argument("--database-url")
    options, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as home:
        installation = Installation(Settings(home=home, database_url=options.database_url))
        names, file = add_submissions(installation)[: options.models], Path(home, "votes.csv")
        with file.open("w") as votes:
            print("model_a,model_b,winner,battle_id,voter", file=votes)
            for number in range(options.rows):
                battle_id = f"{rng.getrandbits(128):x}" if options.ids else ""
                winner, voter = rng.choice(["left", "right", "tie"]), "" if number % 10 else "spammer"
                print(*rng.sample(names, 2), winner, battle_id, voter, sep=",", file=votes)

        with another_writer(installation), timed(f"Import of {options.rows:,} votes"):
            import_votes(installation, file, "benchmark")
        print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:,} (kB on Linux)")
        with timed("The same file again"):
            import_votes(installation, file, "benchmark")
        with file.open() as votes, (cleaned := Path(home, "cleaned.csv")).open("w") as kept:
            kept.writelines(line for line in votes if "spammer" not in line)
        with timed("The file without its spammer"), suppress(RefusedError):
            print(f"It added {import_votes(installation, cleaned, 'benchmark').added:,}.")
        tidy_imports(installation)
        with (small := Path(home, "small.csv")).open("w") as votes:
            print("model_a,model_b,winner", file=votes)
            for _ in range(1000):
                print(*rng.sample(names, 2), rng.choice(["left", "right", "tie"]), sep=",", file=votes)
        with timed("A further 1,000 votes"):
            import_votes(installation, small, "benchmark")
        with timed("Refit"):
            refit(installation)
        with another_writer(installation), timed(f"Voiding {options.rows // 10:,} votes, and the refit"):
            void_votes(installation, Chosen(voter="spammer"), "benchmark")
        with timed(f"{SINGLE_VOTES:,} votes, a transaction each"):
            for number in range(SINGLE_VOTES):
                with installation.registry.write() as registry:
                    record_votes(registry, [Vote(*rng.sample(names, 2), 1, f"single-{number}")])
        with timed(f"Both sensors' questions, {SUBMISSIONS:,} submissions"), installation.registry.read() as registry:
            refresh_is_due(registry, installation.settings)
            retirements_due(registry, installation.settings)


def add_submissions(installation: Installation) -> list[str]:
    """Four deployed, and the rest queued. Returns their ids."""
    names = []
    with installation.registry.write() as registry:
        for _ in range(4):
            added = registry.submissions.add(SubmissionSpec(model_repo="org/live"), {}, Submitter("benchmark", True))
            registry.submissions.change_status(added, Status.DEPLOYED, "benchmark", "made up")
            names.append(added.id)
        row = {**registry.connection.execute(submissions.select()).first()._asdict(), "status": Status.PENDING}
        others = [f"org-queued_v{number}" for number in range(SUBMISSIONS - len(names))]
        registry.connection.execute(submissions.insert(), [{**row, "id": one, "service_name": one} for one in others])
    return [*names, *others]


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU", flush=True)


@contextmanager
def another_writer(installation: Installation) -> Iterator[None]:
    """Writes ten times a second."""
    waits, done = [0.0], threading.Event()

    def beat() -> None:
        while not done.wait(0.1):
            asked = time.perf_counter()
            with installation.registry.write():
                waits.append(time.perf_counter() - asked)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    yield
    done.set()
    thread.join()
    print(f"Another writer's longest wait: {max(waits):.2f} s")


if __name__ == "__main__":
    main()
