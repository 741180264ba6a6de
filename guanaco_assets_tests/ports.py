"""Ports for servers that must be told theirs, and for addresses at which nothing may answer."""

import random
import socket
from contextlib import ExitStack, suppress

# Below the range from which the kernel picks, for a client or for a server that asks for any port.
_PORTS = range(20_000, 30_000)
_reservations = ExitStack()


def free_port():
    """No other test process gets it while this one lives: the UDP port of the same number is the reservation."""
    for port in random.SystemRandom().sample(_PORTS, 100):
        with suppress(OSError), ExitStack() as trying:
            trying.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _reservations.push(trying.pop_all())
            return port
    raise AssertionError("No port is free.")
