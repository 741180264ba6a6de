import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.leases.failures import fail_submission
from guanaco_assets.lifecycle.reconcile.alerts import notice_stalls, send_alerts
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.samples import add_submission


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.taken.append(body)
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def webhook():
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.status, server.taken = 200, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def installation(tmp_path, webhook):
    with Site(tmp_path, webhook_url=f"http://127.0.0.1:{webhook.server_port}/secret-path") as site:
        yield site.installation


def test_a_failure_is_posted_once_as_plain_text_when_the_webhook_is_back(installation, webhook):
    submission = add_submission(installation.registry)
    with installation.registry.write() as registry:
        fail_submission(registry, submission, "run", "no file <!channel>")
    webhook.status = 500
    with pytest.raises(TransientError, match="status 500") as raised:
        send_alerts(installation)
    assert "secret-path" not in str(raised.value)
    webhook.status = 200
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
