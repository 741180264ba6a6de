import json
import threading
import time
from http.server import BaseHTTPRequestHandler

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.leases.failures import fail_submission
from guanaco_assets.lifecycle.reconcile.alerts import (
    notice_stalls,
    send_alerts,
    send_alerts_in_background,
    watching_registry,
)
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.clock import set_clock_ahead
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.lifecycle.outage import registry_outage
from guanaco_assets_tests.loopback import serve
from guanaco_assets_tests.samples import add_submission


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.taken.append(body)
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.server.closing.wait()  # The body never comes.


@pytest.fixture
def webhook():
    with serve(Webhook, status=200, taken=[], may_answer=threading.Event()) as server:
        server.may_answer.set()
        yield server
        server.may_answer.set()


@pytest.fixture
def installation(tmp_path, webhook):
    with Site(tmp_path, webhook_url=f"{webhook.url}/secret-path", retry_seconds=100) as site:
        yield site.installation


def test_a_failure_is_posted_once_as_plain_text_when_the_webhook_is_back(installation, webhook, monkeypatch):
    submission = add_submission(installation.registry)
    with installation.registry.write() as registry:
        fail_submission(registry, submission, "run", "no file <!channel>")
    webhook.status = 500
    with pytest.raises(TransientError, match="status 500") as raised:
        send_alerts(installation)
    assert "secret-path" not in str(raised.value)
    webhook.status = 200
    send_alerts(installation)
    assert webhook.taken == []
    set_clock_ahead(monkeypatch, 300)
    for _ in range(2):
        send_alerts(installation)
    assert webhook.taken == [{"text": "org-model_v1 failed: no file &lt;!channel&gt;"}]


@pytest.mark.parametrize(
    ("status", "column", "words"),
    [(Status.PENDING, "changed_at", "queue has stood still"), (Status.INACTIVE, "teardown_at", "overdue")],
)
def test_a_stall_is_posted_once(installation, webhook, status, column, words):
    submission = add_submission(installation.registry, status=status)
    for age in (60, 3600, 3600):
        with installation.registry.write() as registry:
            registry.submissions.update(submission, **{column: registry.now - age})
        notice_stalls(installation)
        send_alerts(installation)
        assert [words in posted["text"] for posted in webhook.taken] == [True] * (age > 60)


def test_a_slow_webhook_gets_an_alert_once_and_holds_nobody_up(installation, webhook, monkeypatch):
    with installation.registry.write() as registry:
        registry.alerts.raise_once("key", "An alert.")
    webhook.may_answer.clear()
    sending = send_alerts_in_background(installation.settings)
    eventually(lambda: webhook.taken, "the post", every=0.01)
    set_clock_ahead(monkeypatch, 100)
    send_alerts(installation)
    webhook.may_answer.set()
    sending.join()
    set_clock_ahead(monkeypatch, 3600)
    send_alerts(installation)
    assert webhook.taken == [{"text": "An alert."}]


@pytest.mark.slow
def test_each_outage_of_the_registry_is_posted_once(tmp_path, webhook):
    url = f"{webhook.url}/"
    with Site(tmp_path, webhook_url=url, retry_seconds=0) as site, watching_registry(site.installation):
        for outages in (1, 2):
            with registry_outage(site.installation):
                eventually(lambda outages=outages: len(webhook.taken) >= outages, "the alert", every=0.01)
                time.sleep(0.4)
            assert len(webhook.taken) == outages
            with site.installation.registry.write():
                pass
            time.sleep(1.5)
    assert "waiting for the registry" in webhook.taken[0]["text"]
