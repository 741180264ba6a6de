"""`guanaco up` runs Dagster's daemon and UI, the API and the pages. `guanaco serve` runs the last two alone."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import Port
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import progress, say
from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.admin.sign_in import admin_link
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import of_kind, submissions_of
from guanaco_assets.lifecycle.reconcile.alerts import watching_registry
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running, note_stop
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.registry.leases import Kind
from guanaco_assets.settings.in_use import noting_settings
from guanaco_assets.web.app import listen, serving


def up(
    port: Port = 8000,
    dagster_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of Dagster's UI.")] = 3000,
) -> None:
    installation = open_installation()
    with noting_settings(installation.settings, "up"), ExitStack() as running:
        try:
            with progress("starting Dagster"):
                from guanaco_assets.defs.launching.instance import open_instance
                from guanaco_assets.defs.launching.loading import load_definitions
                from guanaco_assets.defs.launching.supervisor import dagster_services
                from guanaco_assets.lifecycle.evaluations.correctness import require_expected

                settings = installation.settings
                for note in load_conversation_set(settings.conversations_file).notes:
                    say(note)
                require_expected(settings)
                load_definitions(settings)  # The code server would only log why it cannot start.
                running.enter_context(_the_only_one(installation))
                listener = running.enter_context(listen("127.0.0.1", port, "--port"))
                listen("127.0.0.1", dagster_port, "--dagster-port").close()
                note_stop(installation)  # One that was killed could not say so.
                installation.store.check()
                open_instance(settings).dispose()
                running.callback(_say_goodbye, installation)
                running.enter_context(serving(installation, listener))
                running.enter_context(watching_registry(installation))
                services = running.enter_context(dagster_services(settings.home, dagster_port))
                ticking = False
                while not (ticking and _listening(dagster_port)):
                    for service in services:
                        service.keep_running(say)
                    time.sleep(0.25)
                    with installation.registry.read() as registry:
                        ticking = daemon_is_running(registry)
            _say_welcome(installation, port, dagster_port, services[0].log.parent)
            while True:
                for service in services:
                    service.keep_running(say)
                time.sleep(0.5)
        except KeyboardInterrupt:
            with uninterrupted(), progress("stopping"):
                running.close()


@contextmanager
def _the_only_one(installation: Installation) -> Iterator[None]:
    home = installation.settings.home
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        held = FileLock(home / "up.lock").acquire(timeout=0)
    except Timeout:
        raise RefusedError(
            f"`guanaco up` is already running for {home}. Use it, or set another GUANACO_HOME."
        ) from None
    with held:
        yield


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


def _say_goodbye(installation: Installation) -> None:
    note_stop(installation)
    with installation.registry.read() as registry:
        live = sorted(submissions_of(of_kind(registry.leases.unreleased(), Kind.ENDPOINT)))
    say("Stopped.")
    if live:
        say(f"Still serving: {', '.join(live)}. The next `guanaco up` adopts them; `guanaco teardown ID` ends one.")


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, put TLS in front.")
    ] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    installation = open_installation()
    with installation.registry.read() as registry:
        has_keys = bool(registry.keys.all())
    with (
        suppress(KeyboardInterrupt),
        noting_settings(installation.settings, "serve"),
        listen(host, port, "--host or --port") as listener,
        serving(installation, listener) as server,
        watching_registry(installation),
    ):
        say(f"Guanaco is serving at http://{f'[{host}]' if ':' in host else host}:{port}. Stop with Ctrl-C.", "bold")
        if not has_keys:
            say("There are no keys yet. Make one with `guanaco keys create NAME --admin`.")
        while server.is_alive():
            server.join(0.5)
        raise GuanacoError("The web server ended. Its reason is above.")
