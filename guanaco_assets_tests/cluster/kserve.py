"""A stand-in for KServe's controller in its Standard mode, on KServe's own CRD where that is at hand.

It makes what the controller's predictor.go and service_reconciler.go make, and sets the status by the rules of
PropagateRawStatus and PropagateModelStatus in inference_service_status.go. It differs in one thing: the address
is the Service's IP, not its name, since the throwaway cluster has no DNS.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

import yaml
from kubernetes import client, config

from guanaco_assets.errors import GuanacoError
from guanaco_assets.serving.cluster.api import ClusterApi
from guanaco_assets.settings import Settings
from guanaco_assets_tests.cluster.namespace import ROOT

CRD_NAME = "inferenceservices.serving.kserve.io"
CRD_FILE = Path(
    os.environ.get("TEST_KSERVE_CRD") or ROOT.parent / "shared/data/kserve/serving.kserve.io_inferenceservices.yaml"
)
_FINALIZER = "inferenceservice.finalizers"
_NOT_OF_THE_POD = ("minReplicas", "maxReplicas", "labels", "annotations")
# Model-written: the JSON types of the more usual fields of a predictor, which are a PodSpec's and a few of KServe's.
PREDICTOR_FIELDS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "tolerations", "imagePullSecrets"), "array"),
    **dict.fromkeys(("labels", "annotations", "deploymentStrategy", "securityContext"), "object"),
    **dict.fromkeys(("nodeSelector", "affinity"), "object"),
    **dict.fromkeys(("minReplicas", "maxReplicas", "timeout", "terminationGracePeriodSeconds"), "integer"),
    **dict.fromkeys(("serviceAccountName", "priorityClassName", "runtimeClassName", "restartPolicy"), "string"),
    **dict.fromkeys(("automountServiceAccountToken", "enableServiceLinks", "shareProcessNamespace"), "boolean"),
}


def definition():
    if CRD_FILE.is_file():
        return yaml.load(CRD_FILE.read_text(), yaml.CSafeLoader)
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    nested = {"object": anything, "array": {"type": "array", "items": anything}}
    predictor = _object(**{name: nested.get(kind, {"type": kind}) for name, kind in PREDICTOR_FIELDS.items()})
    schema = {"openAPIV3Schema": _object(spec=_object(predictor=predictor), status=anything)}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": CRD_NAME},
        "spec": {
            "group": "serving.kserve.io",
            "names": {"kind": "InferenceService", "plural": "inferenceservices"},
            "scope": "Namespaced",
            "versions": [version],
        },
    }


def _object(**properties):
    return {"type": "object", "properties": properties}


class StandInController:
    def __init__(self, namespace):
        self._api = ClusterApi(Settings(kubeconfig=namespace.kubeconfig, namespace=namespace.name))
        self._custom = client.CustomObjectsApi(config.new_client_from_config(namespace.kubeconfig))
        self._where = ("serving.kserve.io", "v1beta1", namespace.name, "inferenceservices")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        while not self._stopping.wait(0.5):
            with suppress(GuanacoError, client.ApiException):  # Like a controller, it tries again.
                for service in self._api.find("InferenceService"):
                    self._reconcile(service)

    def _reconcile(self, service):
        metadata = service["metadata"]
        name, finalizers = metadata["name"], metadata.get("finalizers", [])
        going = "deletionTimestamp" in metadata
        wanted = [one for one in finalizers if one != _FINALIZER] + [_FINALIZER] * (not going)
        if set(wanted) != set(finalizers):
            change = {"metadata": {"finalizers": wanted, "resourceVersion": metadata["resourceVersion"]}}
            self._custom.patch_namespaced_custom_object(*self._where, name, change)
        if going:
            return
        deployment, address = (
            self._api.get(one["kind"], f"{name}-predictor") or self._api.create(one) for one in _parts(service)
        )
        pods = self._api.find("Pod", labelSelector=f"serving.kserve.io/inferenceservice={name}")
        status = _status(deployment, pods, f"http://{address['spec']['clusterIP']}")
        if status != service.get("status"):
            self._custom.patch_namespaced_custom_object_status(*self._where, name, {"status": status})


def _parts(service):
    metadata, predictor = service["metadata"], service["spec"]["predictor"]
    name = metadata["name"]
    assert metadata["annotations"]["serving.kserve.io/deploymentMode"] == "RawDeployment"
    selector = {"app": f"isvc.{name}-predictor"}
    own = {"serving.kserve.io/inferenceservice": name, "component": "predictor", **selector}
    marks = {
        "labels": {**metadata["labels"], **predictor.get("labels", {}), **own},
        "annotations": {**metadata["annotations"], **predictor.get("annotations", {})},
    }
    owner = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "name": name,
        "uid": metadata["uid"],
    }
    owned = {
        "name": f"{name}-predictor",
        "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
        **marks,
    }
    pod = {key: value for key, value in predictor.items() if key not in _NOT_OF_THE_POD}
    template = {"metadata": marks, "spec": pod}
    ports = [{"port": 80, "targetPort": pod["containers"][0]["ports"][0]["containerPort"]}]
    replicas = {"replicas": predictor["minReplicas"], "selector": {"matchLabels": selector}, "template": template}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": owned, "spec": replicas},
        {"apiVersion": "v1", "kind": "Service", "metadata": owned, "spec": {"selector": selector, "ports": ports}},
    ]


def _status(deployment, pods, address):
    said = {(one["type"], one["status"]): one for one in deployment["status"].get("conditions", [])}
    against = said.get(("ReplicaFailure", "True")) or said.get(("Available", "False"))
    ready = not against and ("Available", "True") in said
    verdict = {"status": str(ready), **{key: against[key] for key in ("reason", "message") if against}}
    model = {"transitionStatus": "UpToDate" if ready else "InProgress"}
    # Only `kserve-container` counts: of init containers, KServe watches just its own storage initializer.
    for container in pods[0]["status"].get("containerStatuses", []) if pods and not ready else []:
        looping = container["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff"
        end = container["lastState" if looping else "state"].get("terminated", {})
        if container["name"] == "kserve-container" and (looping or end.get("reason") == "Error"):
            failure = {"reason": "ModelLoadFailed", "message": end.get("message", ""), "exitCode": end["exitCode"]}
            model = {"transitionStatus": "BlockedByFailedLoad", "lastFailureInfo": failure}
    return {
        "conditions": [{"type": kind, **verdict} for kind in ("IngressReady", "PredictorReady", "Ready")],
        "modelStatus": model,
        **({"address": {"url": address}, "url": "http://the-ingress.invalid"} if ready else {}),
    }
