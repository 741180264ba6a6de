"""The objects that run one worker, and what they are called and labelled."""

import hashlib
import re
from collections.abc import Mapping

from guanaco_assets.serving.backend import POD_PORT, Needs, Worker
from guanaco_assets.serving.cluster.api import Object
from guanaco_assets.serving.cluster.pod import FETCH, MAIN_CONTAINERS, patched, pod_template
from guanaco_assets.settings import Settings

INSTALLATION_LABEL = "guanaco/installation"
WORKER_LABEL = "guanaco/worker"
COMPONENT_LABEL = "app.kubernetes.io/component"
# The worker's name as the lifecycle knows it, which may be too long for a label.
LEASE_ANNOTATION = "guanaco/lease"
HARDWARE_ANNOTATION = "guanaco/hardware"

# KServe makes one host name of both: <name>-predictor-<namespace>.
NAME_AND_NAMESPACE = 52
SHORTEST_NAME = 12
_HASH_LENGTH = 10
_LONGEST_LABEL = 63
_ONE_REPLICA = {"minReplicas": 1, "maxReplicas": 1}
# One Pod, with no Knative, no autoscaler and no route from outside: a predictor asks for no key.
# KServe calls that mode Standard from 0.16, and knows the older name both before and after.
_KSERVE_MARKS = {
    "annotations": {"serving.kserve.io/deploymentMode": "RawDeployment", "serving.kserve.io/autoscalerClass": "none"},
    "labels": {"networking.kserve.io/visibility": "cluster-local"},
}


def object_name(worker: str, settings: Settings) -> str:
    return _shortened(worker, NAME_AND_NAMESPACE - len(settings.namespace) * (settings.serving == "kserve"))


def worker_label(worker: str) -> str:
    """The same under both backends, so that either finds what the other left."""
    return _shortened(worker, _LONGEST_LABEL)


def worker_of(found: Object) -> str:
    return str(found["metadata"].get("annotations", {}).get(LEASE_ANNOTATION, ""))


def _shortened(worker: str, limit: int) -> str:
    if len(worker) <= limit and re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", worker):
        return worker
    valid = re.sub(r"^(?![a-z])", "m", re.sub(r"[^a-z0-9]+", "-", worker.lower()))
    digest = hashlib.sha256(worker.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{valid[: limit - _HASH_LENGTH - 1].rstrip('-')}-{digest}"


def manifests(
    settings: Settings,
    installation: str,
    name: str,
    worker: Worker,
    plan: str,
    needs: Needs,
    variables: Mapping[str, str],
) -> list[Object]:
    """The first is to own the others, so that they go with it however it goes."""
    short = object_name(name, settings)
    selector = {INSTALLATION_LABEL: installation, WORKER_LABEL: worker_label(name)}
    component = "predictor" if worker == "predict" else worker
    marks = {
        "labels": {**selector, COMPONENT_LABEL: component, "app.kubernetes.io/managed-by": "guanaco"},
        "annotations": {LEASE_ANNOTATION: name, HARDWARE_ANNOTATION: needs.hardware or settings.hardware},
    }

    def make(version: str, kind: str, **body: object) -> Object:
        metadata = {"name": short, "namespace": settings.namespace, **marks}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}

    kind = "Job" if worker != "predict" else "InferenceService" if settings.serving == "kserve" else "Deployment"
    template = patched(pod_template(short, worker, needs, settings, variables), {"metadata": marks})
    template["spec"]["containers"][0]["name"] = MAIN_CONTAINERS[kind]
    # Plans hold a token or a user's templates. In a file, neither is listed with the Pod nor expanded.
    plans = {worker: plan, **({FETCH: needs.fetch_plan} if needs.fetch_plan else {})}
    secret = make("v1", "Secret", immutable=True, stringData=plans)
    if kind == "Job":
        return [make("batch/v1", kind, spec=_job(template, settings)), secret]
    if kind == "InferenceService":
        predictor = {**template["spec"], **template["metadata"], **_ONE_REPLICA}
        service = make("serving.kserve.io/v1beta1", kind, spec={"predictor": predictor})
        return [patched(service, {"metadata": _KSERVE_MARKS}), secret]
    spec = {"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": selector}}
    ports = [{"name": "http", "port": 80, "targetPort": POD_PORT}]
    return [
        make("apps/v1", kind, spec={**spec, "template": template}),
        secret,
        make("v1", "Service", spec={"selector": selector, "ports": ports}),
    ]


def pod_of(owner: Object) -> Object:
    """The Pod that a controller would make for the first of a worker's objects."""
    if predictor := owner["spec"].get("predictor"):
        marks = {key: predictor[key] for key in ("labels", "annotations")}
        spec = {key: value for key, value in predictor.items() if key not in (*marks, *_ONE_REPLICA)}
    else:
        marks, spec = owner["spec"]["template"]["metadata"], owner["spec"]["template"]["spec"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**marks, "name": owner["metadata"]["name"]}, "spec": spec}


def _job(template: Object, settings: Settings) -> Object:
    return {
        "backoffLimit": 0,  # Dagster does the retrying, and knows a bad model from a passing fault.
        "activeDeadlineSeconds": settings.job_deadline_seconds,
        "ttlSecondsAfterFinished": settings.job_ttl_seconds,
        "template": patched(template, {"spec": {"restartPolicy": "Never"}}),
    }
