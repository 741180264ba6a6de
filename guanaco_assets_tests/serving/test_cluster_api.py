"""The client of the cluster's API, against a server that fails on demand."""

import json
from http.server import BaseHTTPRequestHandler

import pytest
import yaml

from guanaco_assets.errors import RefusedError
from guanaco_assets.serving.backend import ClusterUnavailableError
from guanaco_assets.serving.cluster.api import ClusterApi
from guanaco_assets.serving.cluster.serving import ClusterServing
from guanaco_assets.settings import Settings
from guanaco_assets_tests.loopback import serve
from guanaco_assets_tests.serving.statuses import pod

RESET = 0
POD = pod("alive")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        status = self.server.faults.pop(0) if self.server.faults else 200
        status, said = status if isinstance(status, tuple) else (status, {})
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status == RESET:
            return
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(json.dumps({"items": [POD], "message": "it says no", **said}).encode())

    do_POST = do_GET  # noqa: N815


@pytest.fixture
def server():
    with serve(_Handler, faults=[], tokens=[]) as made:
        yield made


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("guanaco_assets.serving.cluster.api.time.sleep", taken.append)
    return taken


@pytest.fixture
def configure(server, tmp_path):
    def write(token="first", scheme="http", **settings):
        config = {
            "clusters": [{"name": "it", "cluster": {"server": f"{scheme}://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return Settings(kubeconfig=tmp_path / "kubeconfig", **settings)

    return write


def test_throttling_errors_and_resets_are_ridden_out(server, configure, pauses):
    server.faults += [429, 503, RESET]
    assert len(ClusterApi(configure()).find("Pod")) == 1
    assert pauses == [7, 1, 3]


def test_only_a_conflict_over_the_name_means_that_it_is_taken(server, configure):
    api, race = ClusterApi(configure()), (409, {"reason": "Conflict", "message": 'cannot update resourcequotas "a"'})
    server.faults += [(409, {"reason": "AlreadyExists"}), race, (403, {"message": "status unknown for quota: a"})]
    assert api.create({"kind": "Service"}) is None
    assert api.create({"kind": "Service"})
    server.faults += [race] * 4
    with pytest.raises(ClusterUnavailableError, match="check the namespace's quotas"):
        api.create({"kind": "Service"})


def test_a_full_quota_of_services_is_an_outage_and_a_policy_is_a_refusal(server, configure):
    server.faults += [(403, {"message": "is forbidden: exceeded quota: team"}), 403]
    for error in (ClusterUnavailableError, RefusedError):
        with pytest.raises(error, match="a Service"):
            ClusterApi(configure()).create({"kind": "Service"})


def test_an_expired_token_is_read_anew(server, configure):
    api = ClusterApi(configure())
    api.find("Pod")
    configure(token="second")
    server.faults.append(401)
    api.find("Pod")
    assert server.tokens[-1] == "Bearer second"


@pytest.mark.parametrize(("fault", "mend"), [(401, "Renew the credentials"), (500, "Check the network")])
def test_a_lasting_fault_names_its_mend(server, configure, fault, mend):
    server.faults += [fault] * 4
    with pytest.raises(ClusterUnavailableError, match=f"it says no. {mend}"):
        ClusterApi(configure()).find("Pod")


def test_a_fault_of_tls_is_an_outage(configure):
    with pytest.raises(ClusterUnavailableError, match="SSL"):
        ClusterApi(configure(scheme="https")).find("Pod")


def test_a_cluster_without_kserve_is_told_from_one_with_nothing_in_it(server, configure):
    server.faults.append(404)
    with pytest.raises(RefusedError, match="Install KServe, or set GUANACO_SERVING=kubernetes"):
        ClusterApi(configure()).find("InferenceService")


@pytest.mark.parametrize("content", [None, "", "users: [{token: the-secret", "just the-secret", "- the-secret"])
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    if content is not None:
        (tmp_path / "kubeconfig").write_text(content)
    with pytest.raises(RefusedError, match="GUANACO_KUBECONFIG") as refusal:
        ClusterApi(Settings(kubeconfig=tmp_path / "kubeconfig")).find("Pod")
    assert "the-secret" not in str(refusal.value)


def test_an_unknown_context_is_not_replaced_by_the_current_one(server, configure):
    with pytest.raises(RefusedError, match=r"staging.*GUANACO_KUBE_CONTEXT"):
        ClusterApi(configure(kube_context="staging")).find("Pod")
    assert server.tokens == []


def test_one_look_answers_many_chats_but_never_says_that_a_worker_is_dead(server, configure, monkeypatch):
    monkeypatch.setattr("guanaco_assets.serving.cluster.survey._RECENT_SECONDS", 3600)
    serving = ClusterServing(configure(), lambda: "mine")
    assert all(serving.running("alive") for _ in range(100))
    assert len(server.tokens) == 1
    assert not serving.running("dead")
    assert len(server.tokens) == 2


def test_no_endpoint_is_taken_for_dead_while_the_api_is_away(server, configure):
    server.faults.append(503)
    assert ClusterServing(configure(), lambda: "mine").running("any")
