"""Votes a second from 50 clients, against bare inserts into the same database, and what a SIGKILL loses.

Run: .venv/bin/python benchmarks/votes.py [SECONDS]
It uses a home of its own, and the empty database that GUANACO_DATABASE_URL names, if that is set.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import sqlalchemy as sa
import uvloop

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry import tables
from guanaco_assets.registry.keys import digest_of
from guanaco_assets.settings import load_settings

CLIENTS = 50
MODELS = [f"model-{number}" for number in range(20)]
MOST_A_SECOND = 15_000


def bare_inserts(installation: Installation, clients: int, seconds: float) -> float:
    """One row and one commit each, through the driver alone, into a table like that of the battles."""
    url = installation.settings.registry_url
    engine = sa.create_engine(url, pool_size=clients, connect_args={"timeout": 600} if "sqlite" in url else {})
    bare = tables.battles.to_metadata(sa.MetaData(), name="bare_battles")
    for index in bare.indexes:
        index.name = f"bare_{index.name}"
    bare.create(engine)
    statement = "INSERT INTO bare_battles (import_id, model_a, model_b, score_a, at) VALUES (0, 'a', 'b', 1, 0)"
    connections = [engine.raw_connection() for _ in range(clients)]
    started = time.monotonic()

    def insert(connection: sa.PoolProxiedConnection) -> int:
        cursor, done = connection.cursor(), 0
        while time.monotonic() - started < seconds:
            cursor.execute(statement)
            connection.commit()
            done += 1
        connection.close()
        return done

    with ThreadPoolExecutor(clients) as pool:
        rate = sum(pool.map(insert, connections)) / (time.monotonic() - started)
    bare.drop(engine)
    engine.dispose()
    return rate


def issue_tickets(installation: Installation, number: int) -> None:
    """Ticket N is the text of N. The replies that a real one stands for are the models' cost, not a vote's."""
    for start in range(0, number, 50_000):
        with installation.registry.write() as registry:
            rows = [
                {"digest": digest_of(str(n)), "model_a": a, "model_b": b, "issued_at": registry.now}
                for n in range(start, start + 50_000)
                for a, b in [random.sample(MODELS, 2)]
            ]
            registry.connection.execute(tables.tickets.insert(), rows)


@contextmanager
def server() -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("guanaco")), "serve", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr
        assert b"is serving" in process.stderr.readline()
        try:
            yield process, port
        finally:
            process.kill()


async def vote_until_killed(path: str, key: str, seconds: float) -> list[int]:
    """The numbers of the votes that were acknowledged. The clients are bare sockets, to leave the server the CPU."""
    acknowledged, numbers = [], count()

    async def client(port: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            for number in numbers:
                a, b = random.sample(MODELS, 2)
                battle = {"model_a": a, "model_b": b, "winner": "tie", "battle_id": str(number)}
                body = json.dumps([battle] if key else {"ticket": str(number), "winner": "tie"})
                authorization = f"Authorization: Bearer {key}\r\n" * bool(key)
                head = f"POST {path} HTTP/1.1\r\nHost: bench\r\n{authorization}Content-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())
                answer = await reader.readuntil(b"}")
                assert answer.startswith(b"HTTP/1.1 200"), answer
                acknowledged.append(number)

    with server() as (process, port):
        asyncio.get_running_loop().call_later(seconds, process.kill)
        await asyncio.gather(*(client(port) for _ in range(CLIENTS)))
    return acknowledged


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 60
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(GUANACO_HOME=home, GUANACO_VOTES_PER_MINUTE=str(60 * MOST_A_SECOND))
        installation = Installation(load_settings())
        with installation.registry.write() as registry:
            if registry.battles.count():
                sys.exit("That database is in use. Name an empty one.")
            registry.competitors.register(MODELS, "bench")
            _, key = registry.keys.create("bench", is_admin=True)
        print(installation.registry)
        bare = {clients: bare_inserts(installation, clients, seconds / 4) for clients in (1, CLIENTS)}
        print(f"bare inserts  {bare[1]:7,.0f} a second from 1 connection, {bare[CLIENTS]:,.0f} from {CLIENTS}")
        issue_tickets(installation, int(seconds * MOST_A_SECOND))
        for path, secret in (("/arena/vote", ""), ("/battles", key)):
            with installation.registry.read() as registry:
                before = registry.battles.count()
            acknowledged = uvloop.run(vote_until_killed(path, secret, seconds))
            with installation.registry.read() as registry:
                stored = registry.battles.count() - before
                ids = set(registry.connection.execute(sa.select(tables.battles.c.battle_id)).scalars())
                unused = set(registry.connection.execute(sa.select(tables.tickets.c.digest)).scalars())
            lost = sum(str(n) not in ids if secret else digest_of(str(n)) in unused for n in acknowledged)
            rate = len(acknowledged) / seconds
            print(
                f"{path:<13} {rate:7,.0f} a second, {rate / bare[CLIENTS]:.2f} of bare from {CLIENTS}; "
                f"{len(acknowledged):,} acknowledged, {stored:,} stored, {lost} lost"
            )


if __name__ == "__main__":
    main()
