"""Reads from the status of objects what a worker runs on, why it has failed, or what it waits for. Pure functions."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.serving.backend import DisruptedError, Event, Hardware, error_in
from guanaco_assets.serving.cluster.api import Object
from guanaco_assets.serving.cluster.pod import ENGINE, FETCH
from guanaco_assets.settings.serving import HardwareProfile

_PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
# A node tries again after 10, 20 and 40 s.
_PULLS = 4
_POD_GONE = "Its Pod was deleted or evicted"
_NO_SUCH_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_KILLED = 137


def current_pod(pods: Iterable[Object]) -> Object | None:
    staying = [pod for pod in pods if not is_going(pod)]
    return max(staying, key=lambda pod: (not has_ended(pod), pod["metadata"]["creationTimestamp"]), default=None)


def is_going(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def condition(found: Object, kind: str, status: str = "True") -> Object | None:
    conditions = found.get("status", {}).get("conditions") or []
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)


def event_in(line: str) -> Event | None:
    with suppress(ValueError, RecursionError):
        if isinstance(event := json.loads(line), dict):
            return event
    return None


def pod_fault(pod: Object) -> GuanacoError | None:
    """Looks at a container's last end too, so that a crash loop is named at its first turn."""
    if fault := _ended_by_its_node(pod):
        return fault
    for container, spec in _containers(pod):
        if fault := _cannot_start(spec, container["state"].get("waiting", {})):
            return fault
        if _lost_in_a_reboot(container):
            if has_ended(pod):
                return DisruptedError(f"Its node lost the container {spec['name']}, as in a reboot.")
            continue  # The node starts it again.
        end = _last_end(container)
        # An engine has no probe, so it counts as ready once restarted. It then loads for minutes, or fails again.
        if end and end["exitCode"] and (not container["ready"] or container["name"] == ENGINE):
            return _ended(spec, end)
    return None


def is_cut_off(pod: Object) -> bool:
    """When a node falls silent, the cluster marks its Pods as not ready, and leaves the rest of their status."""
    return bool(condition(pod, "Ready", "False") and condition(pod, "ContainersReady"))


def disruption(pod: Object | None) -> DisruptedError | None:
    """How the cluster has taken away the Pod that something ran in. `pod` is the current one, if there is one."""
    if pod is None:
        return DisruptedError(f"{_POD_GONE}.")
    if is_cut_off(pod):
        return DisruptedError(f"Its node {pod['spec'].get('nodeName')} does not answer.")
    fault = _ended_by_its_node(pod)
    return fault if isinstance(fault, DisruptedError) else None


def endpoint_trouble(pod: Object | None) -> GuanacoError | None:
    """Why an endpoint that was ready is not running."""
    if (disrupted := disruption(pod)) or pod is None:
        return disrupted
    if isinstance(fault := pod_fault(pod), OutageError):
        return DisruptedError(f"{_POD_GONE}, and the next cannot start yet: {fault}")
    if fault or has_ended(pod):
        return fault or TransientError("Its Pod has ended.")
    containers = pod["status"].get("containerStatuses", [])
    # A container has `started` once it passed its startup probe. So one that has not, and never failed, is a new one.
    loading = [one for one in containers if not one.get("started") and (not _last_end(one) or _lost_in_a_reboot(one))]
    if loading or not containers:
        return DisruptedError(f"{_POD_GONE}, and the next is not ready: {waiting_for(pod)}.")
    return None


def owner_fault(owner: Object | None) -> GuanacoError | None:
    if owner is None or is_going(owner):
        return TransientError("The worker was deleted from the cluster before its work was done.")
    if failed := condition(owner, "FailureTarget") or condition(owner, "Failed"):
        if failed.get("reason") == "DeadlineExceeded":
            return RefusedError(
                f"The Job passed its deadline of {owner['spec']['activeDeadlineSeconds']} s. "
                "If it was just slow, or waited long for a node, raise GUANACO_JOB_DEADLINE_SECONDS."
            )
        return DisruptedError("The Job's Pod was deleted or evicted before its work was done.")
    model = owner.get("status", {}).get("modelStatus", {})
    why = model.get("lastFailureInfo", {}).get("message", "it gives no reason")
    if model.get("transitionStatus") == "InvalidSpec":
        return RefusedError(f"KServe refused the InferenceService: {why}. `guanaco render ID` shows it.")
    if model.get("transitionStatus") == "BlockedByFailedLoad":
        return TransientError(f"KServe could not load the model: {why}")
    return None


def why_no_pod(owner: Object, events: Iterable[Object]) -> str | None:
    """A Deployment says so in its status, KServe copies that, and a Job has only events."""
    latest_first = sorted(events, key=lambda event: event.get("lastTimestamp") or "", reverse=True)
    said = [condition(owner, "ReplicaFailure"), condition(owner, "PredictorReady", "False"), *latest_first]
    return next((one.get("message") for one in said if one and one.get("reason") == "FailedCreate"), None)


def waiting_for(pod: Object, events: Sequence[Object] = ()) -> str:
    """The phase that a Pod is in. Only its `events` tell of a pull that is under way."""
    if unscheduled := condition(pod, "PodScheduled", "False"):
        return f"waiting for a node: {unscheduled.get('message', '').partition(' preemption:')[0]}"
    if is_cut_off(pod):
        return f"waiting for its node {pod['spec'].get('nodeName')} to answer"
    if failing := _failing_pull(pod):
        return f"waiting for another try at pulling {failing[0]['image']}"
    # A node reports no progress of a pull, and by itself gives up one that has stalled.
    if _times(events, "Pulling image") > _times(events, "Successfully pulled") + _times(events, "Failed to pull"):
        return "waiting for its image to be pulled"
    if is_fetching(pod):
        return "fetching the weights"
    return "its Pod is running" if pod["status"].get("phase") == "Running" else "its Pod is starting"


def is_fetching(pod: Object) -> bool:
    return any(one["name"] == FETCH and "running" in one["state"] for one, _ in _containers(pod))


def lacks_a_container(pod: Object) -> bool:
    """Whether its node may be pulling an image for it."""
    return not is_fetching(pod) and any("waiting" in one["state"] for one, _ in _containers(pod))


def pull_fault(pod: Object, events: Sequence[Object]) -> GuanacoError | None:
    """One failed pull says little: registries throttle, and the node tries again."""
    if not (failing := _failing_pull(pod)):
        return None
    spec, message = failing
    if _times(events, f'Failed to pull image "{spec["image"]}"') < _PULLS:
        return None
    return OutageError(_not_pulled(spec, message), Service.CLUSTER)


def _containers(pod: Object) -> list[tuple[Object, Object]]:
    """The status of each, with its spec."""
    specs = {one["name"]: one for one in (*pod["spec"].get("initContainers", []), *pod["spec"]["containers"])}
    statuses = (*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", []))
    return [(one, specs[one["name"]]) for one in statuses]


def _last_end(container: Object) -> Object:
    return dict(container["state"].get("terminated") or container.get("lastState", {}).get("terminated") or {})


def _lost_in_a_reboot(container: Object) -> bool:
    return _last_end(container).get("reason") in ("Unknown", "ContainerStatusUnknown")


def _times(events: Iterable[Object], beginning: str) -> int:
    return sum(one.get("count", 1) for one in events if one.get("message", "").startswith(beginning))


def _failing_pull(pod: Object) -> tuple[Object, str] | None:
    waits = ((spec, one["state"].get("waiting", {})) for one, spec in _containers(pod))
    return next(((spec, why.get("message", "")) for spec, why in waits if why.get("reason") in _PULL_FAULTS), None)


def _not_pulled(spec: Object, message: str) -> str:
    named_in = "the hardware profile's vllm_image or llama_cpp_image" if spec["name"] == ENGINE else "GUANACO_IMAGE"
    return (
        f"The image {spec['image']} cannot be pulled: {message[:600]}. Check {named_in}, and the pull secrets of "
        "GUANACO_WORKER_SERVICE_ACCOUNT."
    )


def _ended_by_its_node(pod: Object) -> GuanacoError | None:
    status, marked = pod["status"], condition(pod, "DisruptionTarget")
    if not (has_ended(pod) and (reason := status.get("reason") or (marked and marked.get("reason")))):
        return None
    # A Pod that outgrows its own disk is evicted too, but is not marked as disrupted.
    own_doing = reason in ("Evicted", "DeadlineExceeded") and not marked
    return (TransientError if own_doing else DisruptedError)(
        f"Its node ended the Pod ({reason}): {status.get('message', 'no more said')}"
    )


def _cannot_start(spec: Object, waiting: Object) -> GuanacoError | None:
    reason, message = waiting.get("reason"), waiting.get("message", "")[:600]
    if reason in _NO_SUCH_IMAGE:
        return RefusedError(_not_pulled(spec, message))
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        return (RefusedError if "not found" in message else TransientError)(
            f"The container {spec['name']} cannot be made: {message}. Check GUANACO_WORKER_SECRET and the hardware "
            "profile's patch."
        )
    return None


def _ended(spec: Object, end: Object) -> GuanacoError:
    if end.get("reason") == "OOMKilled":
        limit = spec.get("resources", {}).get("limits", {}).get("memory", "its node")
        return RefusedError(
            f"The container {spec['name']} ran out of memory, at the limit of {limit}. Raise the limit in the "
            "hardware profile's patch, or lower GUANACO_ENGINE_SLOTS or max_input_tokens."
        )
    lines = [line.strip() for line in end.get("message", "").splitlines() if line.strip()]
    if lines and (error := error_in(event_in(lines[-1]) or {})):
        return error
    how = "was killed" if end["exitCode"] == _KILLED else f"crashed with status {end['exitCode']}"
    output = f" Its last output: {' | '.join(lines[-3:])[-600:]}" if lines else ""
    return TransientError(f"The container {spec['name']} {how}.{output}")


def hardware_of(pod: Object, node: Object | None, name: str, profile: HardwareProfile) -> Hardware:
    """A GPU whose node cannot be read, or does not name it, is counted under its resource's name."""
    from kubernetes.utils import parse_quantity

    labels = node["metadata"].get("labels", {}) if node else {}
    containers = pod["spec"]["containers"]
    resources = next((one for one in containers if one.get("name") == ENGINE), containers[0]).get("resources", {})
    amounts = {**resources.get("requests", {}), **resources.get("limits", {})}
    gpus = {
        labels.get(profile.gpu_label, resource): int(parse_quantity(count))
        for resource, count in amounts.items()
        if (resource == profile.gpu_resource or resource.endswith("/gpu")) and parse_quantity(count)
    }
    cpus = float(parse_quantity(amounts.get("cpu", 0)))
    machine = labels.get("node.kubernetes.io/instance-type") or labels.get("kubernetes.io/arch") or "an unnamed node"
    return Hardware(name=name, cpu=machine, cpu_count=int(cpus) if cpus.is_integer() else cpus, gpu_counts=gpus)
