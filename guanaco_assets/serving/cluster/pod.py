"""The Pod of a worker, which is the same under a Job, a Deployment and an InferenceService."""

import math
import os
import shlex
from collections.abc import Mapping
from typing import Any

from guanaco_assets.serving.backend import POD_PORT, POD_SCRATCH, EngineContainer, Needs, Worker
from guanaco_assets.serving.cluster.api import Object
from guanaco_assets.settings import SECRET_VARIABLES, Settings

# As a profile's patch names the containers.
MAIN, FETCH, ENGINE = "worker", "fetch", "engine"
# Dagster's Pipes and KServe each know the main container by a name of their own.
MAIN_CONTAINERS = {"Job": "dagster-pipes-execution", "InferenceService": "kserve-container", "Deployment": MAIN}

_PLANS = "/plans"
_DISK = "ephemeral-storage"
_USER = 10001
_MIB = 2**20
# The interpreter with its libraries, and an engine's working buffers.
_BASE_MEMORY = 1536 * _MIB
_BASE_DISK = 256 * _MIB
_MARGIN = 1.2
# For each GPU, an engine's container runs a process with CUDA's libraries. It also compiles kernels to disk.
_ENGINE_MEMORY = 6144 * _MIB
_ENGINE_DISK = 4096 * _MIB
# Where the hub and S3 are. Credentials come only from the worker's Secret or ServiceAccount.
_PASSED_ON = ("HF_ENDPOINT", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")
_ANNOTATIONS = {
    # Autoscalers would otherwise move a Pod to pack their nodes, at the cost of its download and its load.
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    # EKS would give the ServiceAccount's role to these too, which handle a submitter's model and need no store.
    "eks.amazonaws.com/skip-containers": f"{MAIN},{MAIN_CONTAINERS['InferenceService']},{ENGINE}",
}


def pod_template(secret: str, worker: Worker, needs: Needs, settings: Settings, variables: Mapping[str, str]) -> Object:
    """`secret` holds each container's plan under its worker's name."""
    profile = settings.profiles[needs.hardware or settings.hardware]
    disk = _mebibytes(needs.disk_bytes * _MARGIN + _BASE_DISK + (_ENGINE_DISK if needs.engine else 0))
    share = {"cpu": f"{math.ceil(profile.cpus * 1000)}m", "memory": _mebibytes(_BASE_MEMORY)}
    base = _ENGINE_MEMORY * max(profile.gpus, 1) if needs.engine else _BASE_MEMORY
    whole = {**share, "memory": _mebibytes(needs.memory_bytes * _MARGIN + base)}
    if profile.gpus:
        whole[profile.gpu_resource] = str(profile.gpus)
    image = profile.image or settings.image
    main = _container(MAIN, worker, image, {**share, "cpu": "1000m"} if needs.engine else whole, variables)
    fetch = _container(FETCH, FETCH, image, share, {})
    gpu_type = {profile.gpu_label: profile.gpu_type} if profile.gpu_type else {}
    spec: Object = {
        "containers": [{**main, **_serving(settings)} if worker == "predict" else _with_store(main, settings)],
        "initContainers": needs.fetch_plan and [_with_store(fetch, settings)],
        "volumes": [
            {"name": "scratch", "emptyDir": {"sizeLimit": disk}},
            {"name": "plans", "secret": {"secretName": secret}},
        ],
        "nodeSelector": {**gpu_type, **profile.node_selector} or None,
        "tolerations": profile.tolerations or None,
        "serviceAccountName": settings.worker_service_account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    patch = profile.patch if needs.fetch_plan else _without(profile.patch, "initContainers", FETCH)
    if needs.engine:
        spec["containers"].append(_engine_container(needs.engine, whole))
        spec["volumes"].append({"name": "shared-memory", "emptyDir": {"medium": "Memory"}})
    else:
        patch = _without(patch, "containers", ENGINE)
    spec = {key: value for key, value in spec.items() if value is not None}
    template: Object = patched({"metadata": {"annotations": _ANNOTATIONS}, "spec": spec}, patch)
    for volume in template["spec"]["volumes"]:
        if volume.keys() - {"name", "emptyDir"}:
            volume.pop("emptyDir", None)  # The patch has given it another source, and TOML has no null.
    _ask_for_disk(template["spec"], disk)
    return template


def _ask_for_disk(spec: Object, disk: str) -> None:
    """Asks the node for room for `scratch`, if that is on its disk, and otherwise only for logs.

    There is a limit beside each request, or a LimitRange would put in its own, which may be the lower.
    """
    scratch = next(one for one in spec["volumes"] if one["name"] == "scratch").get("emptyDir")
    on_node = scratch is not None and not scratch.get("medium")
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        if container["name"] in (MAIN, FETCH, ENGINE):
            resources = container.setdefault("resources", {})
            requests, limits = (resources.setdefault(key, {}) for key in ("requests", "limits"))
            holds_scratch = on_node and container["name"] != ENGINE
            room = scratch.get("sizeLimit", disk) if holds_scratch else _mebibytes(_BASE_DISK)
            limits.setdefault(_DISK, requests.setdefault(_DISK, limits.get(_DISK, room)))


def patched(base: Any, patch: Any) -> Any:
    """Mappings merge, and so do lists of named items, by name. Null removes; anything else replaces."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = {**base, **{key: patched(base.get(key), value) for key, value in patch.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    lists = isinstance(base, list) and isinstance(patch, list)
    if lists and all(isinstance(item, dict) and "name" in item for item in base + patch):
        return list(patched(*({item["name"]: item for item in items} for items in (base, patch))).values())
    return patch


def _without(patch: Object, key: str, name: str) -> Object:
    """One profile serves Pods with and without that container."""
    if key not in patch.get("spec", {}):
        return patch
    return {**patch, "spec": {**patch["spec"], key: [one for one in patch["spec"][key] if one.get("name") != name]}}


def engine_command(engine: EngineContainer, last_words: str = "/dev/termination-log") -> list[str]:
    """A reward model's engine runs in the same container, as two containers cannot share a GPU.

    The container ends when either engine does, and leaves the cause in the Pod's status.
    """
    script = f"""\
trap exit TERM
log=$TMPDIR/engine.log
{{ {" ".join(f"{shlex.join(command)} &" for command in engine.commands)} }} > >(tee "$log") 2>&1
wait -n $(jobs -p)
status=$?
sleep 1
grep -v WARNING "$log" | grep -m 1 -oE {shlex.quote(engine.cause_pattern)} > {shlex.quote(last_words)}
exit $((status ? status : 1))
"""
    return ["bash", "-c", script]


def _engine_container(engine: EngineContainer, amounts: Mapping[str, str]) -> Object:
    # The image has no account for our user, and torch fails without a name for it.
    ours = _container(ENGINE, ENGINE, engine.image, amounts, {"USER": "guanaco", **engine.variables})
    return {
        **ours,
        "command": [part.replace("$", "$$") for part in engine_command(engine)],
        # The processes of several GPUs talk through shared memory, of which a container has only 64 MB.
        "volumeMounts": [ours["volumeMounts"][0], {"name": "shared-memory", "mountPath": "/dev/shm"}],
    }


def _container(
    name: str, worker: str, image: str | None, amounts: Mapping[str, str], variables: Mapping[str, str]
) -> Object:
    environment = {
        **dict.fromkeys(("HOME", "TMPDIR"), str(POD_SCRATCH)),
        **{key: os.environ[key] for key in _PASSED_ON if key in os.environ},
        **variables,
    }
    return {
        "name": name,
        "image": image,
        "command": ["python", "-P", "-m", "guanaco_assets.workers.pod", worker, f"{_PLANS}/{worker}"],
        # Kubernetes would expand $(NAME).
        "env": [{"name": key, "value": value.replace("$", "$$")} for key, value in environment.items()],
        # Limits equal requests, so that a measurement does not depend on what else the node runs.
        "resources": {"requests": dict(amounts), "limits": dict(amounts)},
        "volumeMounts": [
            {"name": "scratch", "mountPath": str(POD_SCRATCH)},
            {"name": "plans", "mountPath": _PLANS, "readOnly": True},
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _with_store(container: Object, settings: Settings) -> Object:
    if not settings.worker_secret:
        return container
    # That Secret may hold Guanaco's own settings too. A variable that is set here outranks it.
    masks = [{"name": name, "value": ""} for name in SECRET_VARIABLES]
    return {**container, "envFrom": [{"secretRef": {"name": settings.worker_secret}}], "env": container["env"] + masks}


def _serving(settings: Settings) -> Object:
    """The port opens only once a real completion has come back."""
    health = {"httpGet": {"path": "/health", "port": POD_PORT}, "timeoutSeconds": 30}
    return {
        "ports": [{"name": "http", "containerPort": POD_PORT, "protocol": "TCP"}],
        # It outlasts the lifecycle's own wait, whose message names the mend.
        "startupProbe": {**health, "periodSeconds": 1, "failureThreshold": math.ceil(settings.startup_seconds) + 60},
        # Not /health: an endpoint that the profiler has saturated must stay behind its Service.
        "readinessProbe": {"tcpSocket": {"port": POD_PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
        "livenessProbe": {**health, "periodSeconds": 30, "failureThreshold": 4},
    }


def _mebibytes(size: float) -> str:
    return f"{math.ceil(size / _MIB)}Mi"
