"""A namespace of the tests' own, with what deploy/ ships in it, as an administrator sees it."""

import json
import re
import secrets
import subprocess
from pathlib import Path

import yaml

from guanaco_assets_tests.harness import eventually

ROOT = Path(__file__).parents[2]
KINDS = "jobs,deployments,replicasets,services,pods,secrets"
# On what the tests add to the whole cluster, which several of their processes may share.
TESTS_LABEL = "guanaco.test/made-by-tests"
# As a shared cluster's administrator would set them. A quota on an amount refuses each container that names none.
_QUOTA = {
    **{f"{side}.{amount}": "1000Gi" for side in ("requests", "limits") for amount in ("memory", "ephemeral-storage")},
    **dict.fromkeys(("requests.cpu", "limits.cpu", "pods", "services", "secrets", "count/jobs.batch"), "1000"),
}
_LIMITS = [
    # Less than a worker asks for, so it must name its own limit. No default hides a lack of CPU or memory.
    {"type": "Container", "default": {"ephemeral-storage": "200Mi"}, "defaultRequest": {"ephemeral-storage": "10Mi"}},
    {"type": "Pod", "max": {"cpu": "64", "memory": "256Gi"}},
]


class Namespace:
    def __init__(self, kubeconfig, image, host, folder):
        self.kubeconfig, self.image, self.host, self._folder = kubeconfig, image, host, folder
        self.name = f"guanaco-test-{secrets.token_hex(3)}"
        self.kinds = KINDS
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        self._cluster = config["clusters"][0]["cluster"]
        self.server = self._cluster["server"]

    def __enter__(self):
        # Every Pod of the tests is held to the strictest of Kubernetes' standards.
        labels = {"pod-security.kubernetes.io/enforce": "restricted", TESTS_LABEL: "true"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        self.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": _QUOTA}},
            {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "team"}, "spec": {"limits": _LIMITS}},
        )
        self.wait_for_quota("team")
        self.apply(*map(self._fitted, yaml.safe_load_all(self.kubectl("kustomize", ROOT / "deploy"))))
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "clusterrole,clusterrolebinding", self.name)
        self.kubectl("delete", "namespace", self.name, "--wait=false")
        if all("deletionTimestamp" in one["metadata"] for one in self.find("namespaces", TESTS_LABEL)):
            self.kubectl("delete", "crd", "--selector", TESTS_LABEL, "--wait=false", "--ignore-not-found")

    def kubectl(self, *arguments, typed=None, tolerated=None):
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "--namespace", self.name, *map(str, arguments)]
        done = subprocess.run(command, input=typed, capture_output=True, text=True)
        assert done.returncode == 0 or (tolerated and tolerated in done.stderr), done.stderr
        return done.stdout

    def apply(self, *manifests):
        options = ["--server-side", "--force-conflicts", "--validate=strict"]
        self.kubectl("apply", *options, "--filename=-", typed=json.dumps(_as_list(manifests)))

    def has_own_crd(self, name):
        """Whether the cluster has it, and not from the tests."""
        return bool(self.kubectl("get", "crd", f"--selector=!{TESTS_LABEL}", f"--field-selector=metadata.name={name}"))

    def add_crd(self, definition):
        """It stays until the last of the tests' namespaces goes."""
        name = definition["metadata"]["name"]
        labelled = {**definition, "metadata": {**definition["metadata"], "labels": {TESTS_LABEL: "true"}}}
        # Not `apply`: merging so large a schema into another process's copy can outlast the API server's time limit.
        self.kubectl("create", "--filename=-", typed=json.dumps(labelled), tolerated="(AlreadyExists)")
        reasons = "--output=jsonpath={.status.conditions[*].reason}"
        eventually(lambda: "InitialNamesAccepted" in self.kubectl("get", "crd", name, reasons), "the CRD")

    def patch(self, kind, name, change, *options):
        self.kubectl("patch", kind, name, "--type=merge", "--patch", json.dumps(change), *options)

    def secret(self, name, values):
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})

    def find(self, kinds, selector=""):
        return json.loads(self.kubectl("get", kinds, "--selector", selector, "--output=json"))["items"]

    def names(self, selector=""):
        return sorted(f"{one['kind']}/{one['metadata']['name']}" for one in self.find(self.kinds, selector))

    def wait_until_rid_of(self, selector):
        eventually(lambda: not self.names(selector), lambda: f"{self.names(selector)} to go", every=0.5)

    def wait_for_quota(self, name):
        eventually(lambda: self.kubectl("get", "quota", name, "--output=jsonpath={.status.used}"), "a quota's count")

    def evict(self, selector):
        """As a drain does. Returns the Pod."""
        [pod] = [one for one in self.find("pods", selector) if "deletionTimestamp" not in one["metadata"]]
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.kubectl("create", "--raw", path, "--filename=-", typed=json.dumps(eviction))
        return pod

    def wait_for_job(self, name):
        def ended():
            status = json.loads(self.kubectl("get", "job", name, "--output=json"))["status"]
            return status if "succeeded" in status or "failed" in status else None

        assert "succeeded" in eventually(ended, f"the Job {name}", 300, every=1), self.kubectl("logs", f"job/{name}")

    def credentials(self, account, server=None):
        """A kubeconfig with no rights but the account's. Its current context leads nowhere."""
        cluster = self._cluster
        if server:
            name = self.server.partition("://")[2].partition(":")[0]
            cluster = {"tls-server-name": name, **cluster, "server": server}
        token = self.kubectl("create", "token", account, "--duration=2h").strip()
        file = self._folder / f"{account}-{secrets.token_hex(3)}.kubeconfig"
        written = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "another",
        }
        file.write_text(yaml.safe_dump(written))
        return {"kubeconfig": file, "kube_context": "it"}

    def _fitted(self, manifest):
        """For this namespace and image. Nothing runs until a test starts it."""
        text = re.sub(r"registry\.example\.com/guanaco:[\w.]+", self.image, json.dumps(manifest))
        text = text.replace('"namespace": "guanaco"', f'"namespace": "{self.name}"')
        manifest = json.loads(text.replace("guanaco-node-reader", self.name))
        if manifest["kind"] == "ConfigMap":
            manifest["data"]["GUANACO_NAMESPACE"] = self.name
        if manifest["kind"] == "Deployment":
            manifest["spec"]["replicas"] = 0
        if manifest["kind"] == "CronJob":
            manifest["spec"]["suspend"] = True
        if manifest["kind"] == "NetworkPolicy":  # The tests call predictors from outside any Pod.
            manifest["spec"]["ingress"][0]["from"].append({"ipBlock": {"cidr": f"{self.host}/32"}})
        return manifest


def _as_list(manifests):
    return {"apiVersion": "v1", "kind": "List", "items": list(manifests)}
