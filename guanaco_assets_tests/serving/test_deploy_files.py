"""What a cluster needs of deploy/, in the parts that the cluster's tests do not run."""

from pathlib import Path

import pytest
import yaml

from guanaco_assets_tests.cluster.dagster_pod import LOCATION, VALUES
from guanaco_assets_tests.web.front_door import FrontDoor


def test_neither_chart_adds_to_the_shipped_rights():
    assert VALUES["rbacEnabled"] is VALUES["dagster-user-deployments"]["rbacEnabled"] is False


@pytest.mark.parametrize("key", ["podSecurityContext", "securityContext", "resources", "initContainerResources"])
def test_the_webserver_is_admitted_on_the_same_terms_as_the_daemon(key):
    assert VALUES["dagsterWebserver"][key] == VALUES["dagsterDaemon"][key]
    assert VALUES["dagsterDaemon"]["podSecurityContext"] == LOCATION["podSecurityContext"]


def test_a_rollout_of_the_api_keeps_a_ready_pod_and_lets_the_old_one_drain(tmp_path):
    api = next(yaml.safe_load_all((Path(__file__).parents[2] / "deploy" / "api.yaml").read_text()))["spec"]
    [container] = (pod := api["template"]["spec"])["containers"]
    assert api["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    drain = int(container["command"][container["command"].index("--drain-seconds") + 1])
    assert pod["terminationGracePeriodSeconds"] > pause + drain
    with FrontDoor(tmp_path) as door:
        assert door.call("GET", container["startupProbe"]["httpGet"]["path"]).status_code == 200
