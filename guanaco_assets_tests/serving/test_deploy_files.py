"""What Dagster's Helm chart needs of deploy/dagster-values.yaml, in the parts that the cluster's tests do not run."""

import pytest

from guanaco_assets_tests.cluster.dagster_pod import LOCATION, VALUES


def test_neither_chart_adds_to_the_shipped_rights():
    assert VALUES["rbacEnabled"] is VALUES["dagster-user-deployments"]["rbacEnabled"] is False


@pytest.mark.parametrize("key", ["podSecurityContext", "securityContext", "resources", "initContainerResources"])
def test_the_webserver_is_admitted_on_the_same_terms_as_the_daemon(key):
    assert VALUES["dagsterWebserver"][key] == VALUES["dagsterDaemon"][key]
    assert VALUES["dagsterDaemon"]["podSecurityContext"] == LOCATION["podSecurityContext"]
