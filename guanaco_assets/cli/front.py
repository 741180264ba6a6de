"""The life of the web server under `guanaco up` and `guanaco serve`: taking the port, handing it on, and draining."""

import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from guanaco_assets.cli.printing.output import say
from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.alerts import watching_registry
from guanaco_assets.settings.in_use import noting_settings
from guanaco_assets.web.app import PortTakenError, WebServer, listen, serving
from guanaco_assets.web.handover import Offer, predecessor_at

# Nobody waits for a replaced server, so it may take as long as OpenAI's clients wait for a reply.
_REPLACED_SECONDS = 600


class Front:
    def __init__(
        self, server: WebServer, offer: Offer, place: ExitStack, drain_seconds: float, took_over: bool
    ) -> None:
        self.took_over = took_over
        self.replaced = False
        self._server = server
        self._offer = offer
        self._place = place
        self._drain_seconds = drain_seconds
        self._stopping = False

    @property
    def has_ended(self) -> bool:
        return self._stopping or not self._server.thread.is_alive()

    def successor_comes(self, seconds: float) -> bool:
        if self._stopping:  # Something caught the interrupt.
            raise KeyboardInterrupt
        if not self._server.thread.is_alive():
            raise GuanacoError("The web server ended. Its reason is above.")
        return self._offer.is_taken_up(seconds)

    def hand_over(self) -> bool:
        self.replaced = self._offer.successor_serves()
        say("A new server has taken over." if self.replaced else "The new server did not start, so this one goes on.")
        return self.replaced

    def close(self) -> None:
        """Frees the port and the home for the next server at once. Requests in progress go on."""
        self._stopping = True
        self._place.close()
        self._offer.close()
        self._server.drain.end_within(max(self._drain_seconds, _REPLACED_SECONDS if self.replaced else 0))

    def wait(self) -> None:
        drain = self._server.drain
        with suppress(OSError):  # The terminal may be gone.
            if running := len(drain.requests):
                say(f"Finishing the requests in progress ({running}). Ctrl-C ends them now.")
        self._server.wait()
        if drain.cut:
            say(f"Requests that were cut short, and given an error: {drain.cut}.")

    def on_signal(self, number: int, _: object) -> None:
        """The first one stops the command. Later ones must not interrupt its clearing up."""
        if not self._stopping:
            self._stopping = True
            raise KeyboardInterrupt
        # Supervisors and shells repeat their signals, so only Ctrl-C means "now".
        self._server.drain.end_within(0 if number == signal.SIGINT else self._drain_seconds)


@contextmanager
def open_front(
    installation: Installation, command: str, host: str, port: int, *, replace: bool, drain_seconds: float
) -> Iterator[Front]:
    """Serves for the length of the block, which an interrupt ends quietly, and then drains."""
    home = installation.settings.home
    with ExitStack() as running:
        place = running.enter_context(ExitStack())
        with ExitStack() as meeting:
            old = meeting.enter_context(predecessor_at(home, host, port)) if replace else None
            inherits_place = old is not None and old.command == "up"
            if command == "up" and not inherits_place:
                place.enter_context(_the_only_up(installation, replace=replace, seconds=0))
            listener = running.enter_context(old.listener if old else _listen(command, host, port, replace=replace))
            with installation.registry.read():  # Migrates it, or refuses it, before any request is taken.
                pass
            running.enter_context(noting_settings(installation.settings, command))
            server = running.enter_context(serving(installation, listener))
            if old:
                old.dismiss()
        if inherits_place and command == "up":
            place.enter_context(_the_only_up(installation, replace=replace, seconds=10))
        elif inherits_place:
            say("This replaces a `guanaco up`, so Dagster has stopped. `guanaco up --replace` brings it back.")
        running.enter_context(watching_registry(installation))
        front = Front(server, Offer(home, listener, command), place, drain_seconds, took_over=old is not None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                running.callback(signal.signal, number, signal.signal(number, front.on_signal))
        running.callback(front.wait)
        running.callback(front.close)
        with suppress(KeyboardInterrupt):
            yield front


_ONLY_ITS_OWN = (
    "--replace takes over only from this home's server at the same address, if its release has --replace too."
)


def _listen(command: str, host: str, port: int, *, replace: bool) -> socket.socket:
    try:
        return listen(host, port, "--port" if command == "up" else "--host or --port")
    except PortTakenError as refusal:
        hint = _ONLY_ITS_OWN if replace else "If this home's server has the port, --replace takes over from it."
        raise RefusedError(f"{refusal} {hint}") from None


@contextmanager
def _the_only_up(installation: Installation, *, replace: bool, seconds: float) -> Iterator[None]:
    home = installation.settings.home
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        held = FileLock(home / "up.lock").acquire(timeout=seconds)
    except Timeout:
        fix = "Use it, take over from it with --replace, or set another GUANACO_HOME."
        if replace:
            fix = f"{_ONLY_ITS_OWN} Give its --port, or stop it first."
        raise RefusedError(f"`guanaco up` is already running for {home}. {fix}") from None
    with held:
        yield
