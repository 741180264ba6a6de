"""Notices a queue, a teardown or a registry that stands still, and posts alerts to the webhook."""

import html
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import requests

from guanaco_assets.errors import GuanacoError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.stage import awaited, stage_of
from guanaco_assets.outages import SHORT_RETRIES, Service, long_pause
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

_ALERTS_A_POST = 20
# Long, because a webhook that is only slow has taken the alerts, and would get them again.
_POST_SECONDS = 120

_log = logging.getLogger(__name__)


def notice_stalls(installation: Installation) -> None:
    limit = installation.settings.stall_seconds
    with installation.registry.write() as registry:
        since = registry.now - limit
        if registry.moments.get(Moment.REAPER_WAITS_UNTIL) - installation.settings.lease_seconds > since:
            return  # The daemon has not been running for that long.
        for oldest in registry.submissions.longest_in(Status.PENDING, limit=1):
            stalled = oldest.changed_at < since and registry.submissions.last_deployed_at() < since
            if stalled and not awaited(registry, oldest, [Purpose.DEPLOY]):  # An outage has an alert of its own.
                stage = stage_of(installation, registry, oldest, registry.leases.unreleased())
                registry.alerts.raise_once(
                    f"stalled:{oldest.id}:{oldest.generation}",
                    f"The queue has stood still for {limit / 60:.0f} minutes. First in it is {oldest.id}: {stage}.",
                )
        for late in registry.submissions.due_for_teardown(limit=1):
            if (late.teardown_at or 0) < since:
                registry.alerts.raise_once(
                    f"teardown:{late.id}:{late.generation}",
                    f"The teardown of {late.id} is {limit / 60:.0f} minutes overdue. See `guanaco logs {late.id}`.",
                )


def send_alerts(installation: Installation) -> None:
    """Posts the unsent alerts. Those that the webhook does not take are kept, for tries that thin out."""
    settings = installation.settings
    with installation.registry.write() as registry:
        if not alerts_are_due(registry):
            return
        unsent = registry.alerts.unsent(_ALERTS_A_POST)
        # Nobody else posts them meanwhile. If this process dies, the next one to come does.
        registry.moments.set(Moment.NEXT_POST, registry.now + _POST_SECONDS + 30)
    try:
        post(settings, "\n".join(unsent.values()))
    except TransientError:
        with installation.registry.write() as registry:
            pause = long_pause(registry.now - registry.alerts.oldest_unsent_at(), settings.retry_seconds)
            registry.moments.set(Moment.NEXT_POST, registry.now + pause)
        raise
    with installation.registry.write() as registry:
        registry.alerts.mark_sent(list(unsent))
        registry.moments.set(Moment.NEXT_POST, 0)


def alerts_are_due(registry: Transaction) -> bool:
    return bool(registry.alerts.unsent(1)) and registry.now >= registry.moments.get(Moment.NEXT_POST)


def send_alerts_in_background(settings: Settings) -> threading.Thread:
    """However slow the webhook is, it then holds up neither the reaper nor a command."""

    def send() -> None:
        installation = Installation(settings)
        with closing(installation.registry):
            try:
                send_alerts(installation)
            except GuanacoError as error:
                _log.warning(str(error))

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    return thread


def post(settings: Settings, text: str) -> None:
    if not settings.webhook_url:
        return
    # Slack reads <…> as a link or a mention, and a failure's reason may quote a submitter's text.
    body, url = {"text": html.escape(text, quote=False)}, settings.webhook_url.get_secret_value()
    try:
        with requests.post(url, json=body, timeout=(10, _POST_SECONDS), stream=True) as answer:
            answer.raise_for_status()  # The status says it all, so the rest is not waited for.
    except requests.RequestException as error:
        # The error's own text holds the URL, which is the secret.
        cause = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        raise TransientError(f"The webhook did not take the alerts ({cause}). Check GUANACO_WEBHOOK_URL.") from None


@contextmanager
def watching_registry(installation: Installation) -> Iterator[None]:
    """While the registry is out, no sensor runs and no alert can be stored, so this posts that one itself."""
    stop = threading.Event()
    if installation.settings.webhook_url:
        threading.Thread(target=_watch, args=[installation, stop], daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _watch(installation: Installation, stop: threading.Event) -> None:
    settings = installation.settings
    usable_at, posted = time.monotonic(), False
    while not stop.wait(long_pause(time.monotonic() - usable_at, max(2 * settings.retry_seconds, 0.1))):
        try:
            with installation.registry.write() as registry:
                registry.moments.set(Moment.HEALTH_CHECKED, registry.now)
            usable_at, posted = time.monotonic(), False
        except RegistryUnavailableError as error:
            if not posted and time.monotonic() - usable_at > settings.retry_seconds * 2**SHORT_RETRIES:
                text = f"Work is waiting for {Service.REGISTRY}. It resumes by itself. {redact(str(error))}"
                with suppress(TransientError):
                    post(settings, text)
                    posted = True
