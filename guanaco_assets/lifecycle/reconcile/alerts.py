"""Notices a queue or a teardown that stands still, and posts alerts to the webhook."""

import html

import requests

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.registry.moments import Moment
from guanaco_assets.submission.status import Status

_ALERTS_A_POST = 20
_POST_SECONDS = 3


def notice_stalls(installation: Installation) -> None:
    limit = installation.settings.stall_seconds
    with installation.registry.write() as registry:
        since = registry.now - limit
        if registry.moments.get(Moment.REAPER_WAITS_UNTIL) - installation.settings.lease_seconds > since:
            return  # The daemon has not been running for that long.
        for oldest in registry.submissions.longest_in(Status.PENDING, limit=1):
            if oldest.changed_at < since and registry.submissions.last_deployed_at() < since:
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
    """Posts the unsent alerts. Those that the webhook does not take are kept for a later call."""
    with installation.registry.read() as registry:
        unsent = registry.alerts.unsent(_ALERTS_A_POST)
    if not unsent:
        return
    if url := installation.settings.webhook_url:
        # Slack reads <…> as a link or a mention, and a failure's reason may quote a submitter's text.
        text = html.escape("\n".join(unsent.values()), quote=False)
        try:
            requests.post(url.get_secret_value(), json={"text": text}, timeout=_POST_SECONDS).raise_for_status()
        except requests.RequestException as error:
            # The error's own text holds the URL, which is the secret.
            cause = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
            raise TransientError(f"The webhook did not take the alerts ({cause}). Check GUANACO_WEBHOOK_URL.") from None
    with installation.registry.write() as registry:
        registry.alerts.mark_sent(list(unsent))
