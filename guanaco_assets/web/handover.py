"""Passes a server's listening socket to the one that replaces it, through a Unix socket in their home.

Both then accept from one queue, so no connection is refused or reset. SO_REUSEPORT would reset those in the old
server's queue, and let another home share the port.

    old → new   its command's name, with the listening socket
    old → new   READY, once its Dagster has stopped. The new one may now migrate the registry.
    new → old   SERVING. If the connection ends instead, the old one goes on as before.
    old         closes the connection, once it has given up its place in the home

The two are different releases, so these messages must not change.
"""

import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from guanaco_assets.errors import RefusedError

_READY, _SERVING = b"R", b"S"
_NAME_BYTES = 16
_ANSWER_SECONDS = 120


class Offer:
    """The old server's side."""

    def __init__(self, home: Path, listener: socket.socket, command: str) -> None:
        self._listener = listener
        self._command = command
        self._file = _file_of(home, *listener.getsockname()[:2])
        self._successor: socket.socket | None = None
        self._waiting: list[socket.socket] = []
        with suppress(OSError):  # With PostgreSQL and S3, a server needs no home that it can write to.
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._file.unlink(missing_ok=True)  # This server holds the port, so that is a dead one's.
            with _short(self._file) as path:
                self._waiting.append(socket.create_server(path, family=socket.AF_UNIX))
            self._file.chmod(0o600)

    def is_taken_up(self, seconds: float) -> bool:
        """Waits so long for a new server, and gives it the listening socket."""
        if select.select(self._waiting, [], [], seconds)[0]:
            self._successor, _ = self._waiting[0].accept()
            with suppress(OSError):
                name = self._command.encode().ljust(_NAME_BYTES)
                socket.send_fds(self._successor, [name], [self._listener.fileno()])
                return True
            self._successor.close()
        return False

    def successor_serves(self) -> bool:
        """Lets the new server start, and waits until it serves or has ended."""
        assert self._successor
        with suppress(OSError):
            self._successor.sendall(_READY)
            if self._successor.recv(1) == _SERVING:
                return True
        self._successor.close()
        return False

    def close(self) -> None:
        while self._waiting:
            self._file.unlink(missing_ok=True)
            self._waiting.pop().close()
        if self._successor:
            self._successor.close()


class Predecessor:
    """The new server's side."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        connection.settimeout(_ANSWER_SECONDS)
        try:
            name, descriptors, _, _ = socket.recv_fds(connection, _NAME_BYTES, 1)
            if not descriptors:
                raise ConnectionResetError
            self.command = name.decode().strip()
            self.listener = socket.socket(fileno=descriptors[0])
            self.listener.set_inheritable(False)
            connection.recv(1)  # It is ready, or it has ended.
        except TimeoutError:
            raise RefusedError(
                f"The running server did not answer in {_ANSWER_SECONDS} s. Stop it, and then start this one."
            ) from None
        except ConnectionError:
            raise RefusedError("The running server has just been stopped or replaced. Try again.") from None

    def dismiss(self) -> None:
        with suppress(OSError):
            self._connection.sendall(_SERVING)
            self._connection.recv(1)


@contextmanager
def predecessor_at(home: Path, host: str, port: int) -> Iterator[Predecessor | None]:
    """This home's server at that address, if there is one. Unless it is dismissed in the block, it goes on."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            address = str(socket.getaddrinfo(host or "0.0.0.0", port, family)[0][4][0])
            with _short(_file_of(home, address, port)) as path:
                connection.connect(path)
            found = True
        except (FileNotFoundError, ConnectionRefusedError, socket.gaierror, UnicodeError):
            found = False
        yield Predecessor(connection) if found else None


def _file_of(home: Path, address: str, port: int) -> Path:
    return home / "sockets" / f"{address}-{port}.sock"


@contextmanager
def _short(file: Path) -> Iterator[str]:
    """A Unix socket's path has about 100 bytes at most, and a home's may be longer."""
    with TemporaryDirectory(prefix="guanaco-") as folder:
        Path(folder, "s").symlink_to(file.parent.absolute())
        yield f"{folder}/s/{file.name}"
