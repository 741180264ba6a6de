"""`guanaco up` runs Dagster's daemon and UI, the API and the pages. `guanaco serve` runs the last two alone."""

import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock

from guanaco_assets.cli.front import Front, open_front
from guanaco_assets.cli.options import Port
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import progress, say
from guanaco_assets.errors import describe
from guanaco_assets.lifecycle.admin.sign_in import admin_link
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import of_kind, submissions_of
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running, note_stop
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Kind
from guanaco_assets.web.app import listen

Replace = Annotated[
    bool, typer.Option("--replace", help="Take over from this home's server on the same port, with no gap.")
]
DrainSeconds = Annotated[
    int, typer.Option(min=0, max=86400, help="How long requests in progress may go on after Ctrl-C or SIGTERM.")
]
_DRAIN_SECONDS = 60
_RETRY_SECONDS = 30


def up(
    port: Port = 8000,
    dagster_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of Dagster's UI.")] = 3000,
    replace: Replace = False,
    drain_seconds: DrainSeconds = _DRAIN_SECONDS,
) -> None:
    installation = open_installation()
    with suppress(KeyboardInterrupt):
        if replace:  # The old server has the chats meanwhile, and keeps them if a check fails.
            _check_setup(installation)
        with open_front(installation, "up", "127.0.0.1", port, replace=replace, drain_seconds=drain_seconds) as front:
            say(f"Serving chats at http://127.0.0.1:{port}.")
            if not replace:
                _check_setup(installation)
            dagster = _Dagster(installation, front, port, dagster_port)
            dagster.run_until_a_successor_comes()
            while not front.hand_over():
                dagster.run_until_a_successor_comes()
        _say_goodbye(installation, replaced=front.replaced)


def _check_setup(installation: Installation) -> None:
    with progress("checking the setup"):
        from guanaco_assets.defs.launching.loading import load_definitions
        from guanaco_assets.lifecycle.evaluations.correctness import require_expected

        settings = installation.settings
        for note in load_conversation_set(settings.conversations_file).notes:
            say(note)
        require_expected(settings)
        load_definitions(settings)  # The code server would only log why it cannot start.
        installation.store.check()


class _Dagster:
    def __init__(self, installation: Installation, front: Front, port: int, dagster_port: int) -> None:
        self._installation = installation
        self._front = front
        self._port = port
        self._dagster_port = dagster_port
        # Only a first start may fail the command. After that, apps depend on it, and chats need no Dagster.
        self._depended_on = front.took_over

    def run_until_a_successor_comes(self) -> None:
        while True:
            try:
                self._run()
                return
            except Exception as error:
                if not self._depended_on or self._front.has_ended:
                    raise
                say(f"{redact(describe(error))} Chats go on, and Dagster is tried again in {_RETRY_SECONDS} s.")
            if self._front.successor_comes(_RETRY_SECONDS):
                return

    def _run(self) -> None:
        from guanaco_assets.defs.launching.instance import open_instance
        from guanaco_assets.defs.launching.supervisor import dagster_services

        installation, settings = self._installation, self._installation.settings
        with ExitStack() as running:
            try:
                with progress("starting Dagster"):
                    # An `up` that has given up its port may still be stopping its own.
                    running.enter_context(FileLock(settings.home / "dagster.lock"))
                    listen("127.0.0.1", self._dagster_port, "--dagster-port").close()
                    note_stop(installation)  # One that was killed could not say so.
                    open_instance(settings).dispose()
                    running.callback(_note_stop, installation)
                    services = running.enter_context(dagster_services(settings.home, self._dagster_port))
                    ticking = False
                    while not (ticking and _listening(self._dagster_port)):
                        for service in services:
                            service.keep_running(say)
                        if self._front.successor_comes(0.25):
                            return
                        with installation.registry.read() as registry:
                            ticking = daemon_is_running(registry)
                self._depended_on = True
                _say_welcome(installation, self._port, self._dagster_port, services[0].log.parent)
                while not self._front.successor_comes(0.5):
                    for service in services:
                        service.keep_running(say)
            except KeyboardInterrupt:
                self._front.close()  # The drain runs while Dagster stops.
                with progress("stopping"):
                    running.close()
                raise


def _note_stop(installation: Installation) -> None:
    with suppress(RegistryUnavailableError):  # The daemon's silence then shows it.
        note_stop(installation)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _say_welcome(installation: Installation, port: int, dagster_port: int, logs: Path) -> None:
    link = admin_link(installation, local_user().developer_uid)
    lines = [
        "Guanaco is up. Submit in the browser, or with `guanaco submit SOURCE`; stop with Ctrl-C.",
        f"  Pages    http://127.0.0.1:{port}",
        link and f"  Sign in  http://127.0.0.1:{port}/signin?link={link}  (as the admin; once, within a day)",
        f"  Dagster  http://127.0.0.1:{dagster_port}",
        f"  Logs     {logs}",
    ]
    say("\n".join(filter(None, lines)))


def _say_goodbye(installation: Installation, *, replaced: bool) -> None:
    say("Stopped.")
    if replaced:
        return
    with installation.registry.read() as registry:
        live = sorted(submissions_of(of_kind(registry.leases.unreleased(), Kind.ENDPOINT)))
    if live:
        say(f"Still serving: {', '.join(live)}. The next `guanaco up` adopts them; `guanaco teardown ID` ends one.")


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, put TLS in front.")
    ] = "127.0.0.1",
    port: Port = 8000,
    replace: Replace = False,
    drain_seconds: DrainSeconds = _DRAIN_SECONDS,
) -> None:
    installation = open_installation()
    with (
        suppress(KeyboardInterrupt),
        open_front(installation, "serve", host, port, replace=replace, drain_seconds=drain_seconds) as front,
    ):
        with installation.registry.read() as registry:
            has_keys = bool(registry.keys.all())
        say(f"Guanaco is serving at http://{f'[{host}]' if ':' in host else host}:{port}. Stop with Ctrl-C.", "bold")
        if not has_keys:
            say("There are no keys yet. Make one with `guanaco keys create NAME --admin`.")
        while not (front.successor_comes(0.5) and front.hand_over()):
            pass
