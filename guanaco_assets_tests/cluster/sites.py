"""What the tests need to know of an installation on the cluster."""

import os

from guanaco_assets.registry.registry import identity_of
from guanaco_assets_tests.harness import eventually

_WAIT_FOR_PAGE = """
import signal, sys, time, requests

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
while not requests.get(sys.argv[1]).ok:
    time.sleep(0.5)
"""


def profile(worker=None, spec=None, **values):
    """A hardware profile that asks little of a node with two cores, and may use them both."""
    little = {"resources": {"requests": {"cpu": "20m"}}}
    containers = {
        "containers": [{"name": "worker", **little, **(worker or {})}, {"name": "engine", **little}],
        "initContainers": [{"name": "fetch", **little}],
    }
    return {"patch": {"spec": {**containers, **(spec or {})}}, **values}


def gated(namespace, hub):
    """A profile whose Pods wait until the hub has org/gate. A stalled download would time out."""
    gate = {
        "name": "gate",
        "image": namespace.image,
        "command": ["python", "-c", _WAIT_FOR_PAGE, f"{hub.url}/api/models/org/gate/revision/main"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "resources": {"requests": {"cpu": "20m"}, "limits": {"cpu": "1", "memory": "256Mi"}},
    }
    return profile(spec={"initContainers": [gate]})


def wait_for_log(site, submission_id, words, times=1):
    eventually(lambda: site.log(submission_id).count(words) >= times, lambda: f"{words}:\n{site.log(submission_id)}")


def marked_as_of(site):
    return f"guanaco/installation={identity_of(site.installation.registry)}"


def configure_pods(namespace, site):
    """Gives the shipped ConfigMap and Secret the site's settings, for the Pods of deploy/ to read."""
    of_this_machine = ("home", "kubeconfig", "kube_context", "database_url")
    data = {f"GUANACO_{key.upper()}": str(value) for key, value in site.settings.items() if key not in of_this_machine}
    data |= {name: os.environ[name] for name in ("HF_ENDPOINT", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED")}
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "guanaco-settings"}, "data": data})
    namespace.secret("guanaco-secrets", {"GUANACO_DATABASE_URL": site.settings["database_url"]})
