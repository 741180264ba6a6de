"""The serving backend of a cluster. It sees and deletes only what bears its installation's label."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.serving.backend import ClusterUnavailableError, EngineContainer, Hardware, Needs, Pipe, Worker
from guanaco_assets.serving.cluster import diagnosis
from guanaco_assets.serving.cluster.api import ApiRefusedError, ClusterApi, Object, QuotaFullError
from guanaco_assets.serving.cluster.following import Following
from guanaco_assets.serving.cluster.manifests import (
    COMPONENT_LABEL,
    HARDWARE_ANNOTATION,
    INSTALLATION_LABEL,
    NAME_AND_NAMESPACE,
    SHORTEST_NAME,
    WORKER_LABEL,
    manifests,
    pod_of,
    worker_label,
    worker_of,
)
from guanaco_assets.serving.cluster.survey import PodSurvey
from guanaco_assets.settings import Settings
from guanaco_assets.settings.serving import HardwareProfile

_POLL_SECONDS = 1
_OUTAGE_SECONDS = 300
# How long past its grace period a deleted Pod is waited for, if its node is not known to be well.
_OVERDUE_SECONDS = 30
_RUN_LABEL = "dagster/run-id"


def open_cluster(settings: Settings, installation: Callable[[], str]) -> "ClusterServing":
    longest = NAME_AND_NAMESPACE - SHORTEST_NAME
    lacking = {
        "GUANACO_IMAGE, built from the Dockerfile": not settings.image,
        "GUANACO_WEIGHTS_URI=s3://bucket/prefix/, since Pods cannot read a folder here": (
            not settings.weights_location.startswith("s3://")
        ),
        f"a GUANACO_NAMESPACE of at most {longest} characters, to fit KServe's host names": (
            settings.serving == "kserve" and len(settings.namespace) > longest
        ),
    }
    if needed := [what for what, lacks in lacking.items() if lacks]:
        raise RefusedError(f"GUANACO_SERVING={settings.serving} needs {'; and '.join(needed)}.")
    return ClusterServing(settings, installation)


class ClusterServing:
    def __init__(self, settings: Settings, installation: Callable[[], str]) -> None:
        """`installation` gives the value of the label, when it is first needed."""
        self.site = f"{settings.serving}, in the namespace {settings.namespace}"
        self._settings = settings
        self._installation = installation
        self._api = ClusterApi(settings)
        self._endpoint_kind = "InferenceService" if settings.serving == "kserve" else "Deployment"
        # KServe's own Deployment and Service bear the label too, and must be waited for.
        self._owner_kinds = list(dict.fromkeys(["Job", self._endpoint_kind, "Deployment"]))
        self._survey = PodSurvey(lambda: self._api.find("Pod", labelSelector=self._selector(), patient=False))

    def manifests(self, name: str, worker: Worker, plan: str, needs: Needs, pipe: Pipe | None = None) -> list[Object]:
        variables = pipe.variables if pipe else {}
        return manifests(self._settings, self._installation(), name, worker, plan, needs, variables)

    def start(self, name: str, worker: Worker, plan: str, needs: Needs | None = None, pipe: Pipe | None = None) -> None:
        first, *others = self.manifests(name, worker, plan, needs or Needs(), pipe)
        owner = self._api.create(first) or self._owner(name)
        if owner is None:
            raise RefusedError(f"The {first['kind']} {first['metadata']['name']} exists, and is not Guanaco's.")
        reference = {
            "apiVersion": first["apiVersion"],
            "kind": first["kind"],
            "name": owner["metadata"]["name"],
            "uid": owner["metadata"]["uid"],
        }
        for other in others:
            self._api.create({**other, "metadata": {**other["metadata"], "ownerReferences": [reference]}})

    def rehearse(self, worker: Worker, hardware: str, engine_image: str | None = None) -> None:
        """Has the cluster check a worker's objects, and the right to make them, and store nothing.

        Pod Security, LimitRanges and most policies judge only the Pod, so that is sent too.
        """
        engine = EngineContainer(engine_image, [["true"]], {}, "") if engine_image else None
        needs = Needs(hardware, fetch_plan="{}" if worker == "predict" else None, engine=engine)
        objects = self.manifests("rehearsal", worker, "{}", needs)
        for manifest in (*objects, pod_of(objects[0])):
            with suppress(QuotaFullError):  # That is checked last, and passes when other Pods go.
                self._api.create(manifest, dry_run=True)

    def result(
        self,
        name: str,
        report: Callable[[str], None],
        check: Callable[[], None],
        placed: Callable[[Hardware], None] = lambda _: None,
        pipe: Pipe | None = None,
    ) -> dict[str, Any]:
        following, last_answer = None, time.monotonic()
        while True:
            try:
                following = following or self._follow(name, report, placed, pipe)
                if (result := following.look()) is not None:
                    return result
                last_answer = time.monotonic()
            except ClusterUnavailableError:
                if time.monotonic() - last_answer > _OUTAGE_SECONDS:
                    raise
                if following:
                    following.show("waiting for the cluster's API to answer")
            check()
            time.sleep(_POLL_SECONDS)

    def running(self, name: str) -> bool:
        asked_at = time.monotonic()
        # A recent look may be older than the worker, so only a new one can say that it is not running.
        for look in (self._survey.recent, lambda: self._survey.since(asked_at)):
            if (pods := look()) is None or _is_running(pods.get(name)):
                return True
        return False

    def troubles(self, names: Collection[str]) -> dict[str, GuanacoError]:
        if not names or (pods := self._survey.since(time.monotonic())) is None:
            return {}
        found = {name: trouble for name in names if (trouble := diagnosis.endpoint_trouble(pods.get(name)))}
        if podless := found.keys() - pods.keys():
            with suppress(GuanacoError):
                owners = self._api.find(self._endpoint_kind, labelSelector=self._selector(), patient=False)
                for name in podless - {worker_of(one) for one in owners if not diagnosis.is_going(one)}:
                    found[name] = TransientError(f"Its {self._endpoint_kind} was deleted.")
        return found

    def disruption_of_run(self, run_id: str) -> str | None:
        selector = f"{_RUN_LABEL}={run_id}"
        with suppress(GuanacoError):
            if self._api.find("Job", labelSelector=selector, patient=False):  # Or else it never had a Pod here.
                pod = diagnosis.current_pod(self._api.find("Pod", labelSelector=selector, patient=False))
                return str(diagnosis.disruption(pod) or "") or None
        return None

    def remove(self, name: str) -> bool:
        self._survey.forget(name)
        found = self._objects(name)
        for one in found:
            if not (diagnosis.is_going(one) or one["metadata"].get("ownerReferences")):
                self._api.delete(one)
            elif one["kind"] == "Pod" and self._is_stranded(one):
                self._api.write_off(one)
        return not found

    def why_not_gone(self, name: str) -> str:
        held = [
            f"the {one['kind']} {one['metadata']['name']} waits for the finalizer {finalizer}"
            for one in self._objects(name)
            for finalizer in one["metadata"].get("finalizers", [])
            if diagnosis.is_going(one) and finalizer != "foregroundDeletion"
        ]
        return "; ".join(held) or "its Pod has not ended; check its node"

    def names(self) -> list[str]:
        pods, found = self._survey.recent(), self._find([*self._owner_kinds, "Service"])
        return sorted({*map(worker_of, found), *(pods or ())} - {""})

    def free_memory(self) -> None:
        return None

    def _follow(
        self, name: str, report: Callable[[str], None], placed: Callable[[Hardware], None], pipe: Pipe | None
    ) -> Following:
        if not (owner := self._owner(name)):
            raise TransientError("The worker was deleted from the cluster before its work was done.")
        hardware = owner["metadata"]["annotations"][HARDWARE_ANNOTATION]
        profile = self._settings.profiles.get(hardware, HardwareProfile())

        def on_node(pod: Object) -> None:
            placed(diagnosis.hardware_of(pod, self._node_of(pod), hardware, profile))

        return Following(self._api, owner, self._selector(name), report, on_node, pipe)

    def _node_of(self, pod: Object) -> Object | None:
        with suppress(ApiRefusedError):  # The right to read nodes is optional.
            return self._api.get("Node", pod["spec"]["nodeName"])
        return None

    def _is_stranded(self, pod: Object) -> bool:
        """A deleted Pod stays until its node confirms its end, which a lost node never does."""
        due, node = pod["metadata"].get("deletionTimestamp"), pod["spec"].get("nodeName")
        if not (due and node) or time.time() < datetime.fromisoformat(due).timestamp() + _OVERDUE_SECONDS:
            return False
        return not diagnosis.condition(self._node_of(pod) or {}, "Ready")

    def _owner(self, name: str) -> Object | None:
        return next(self._find(self._owner_kinds, name), None)

    def _objects(self, name: str) -> list[Object]:
        """Secrets are left to their owners, so no right to read any is needed."""
        return list(self._find([*self._owner_kinds, "Service", "Pod"], name))

    def _find(self, kinds: list[str], name: str | None = None) -> Iterator[Object]:
        return (one for kind in kinds for one in self._api.find(kind, labelSelector=self._selector(name)))

    def _selector(self, name: str | None = None) -> str:
        worker = f",{WORKER_LABEL}={worker_label(name)}" if name else ""
        return f"{INSTALLATION_LABEL}={self._installation()}{worker}"


def _is_running(pod: Object | None) -> bool:
    if pod is None:
        return False
    if pod["metadata"].get("labels", {}).get(COMPONENT_LABEL) == "predictor":
        return not diagnosis.endpoint_trouble(pod)
    return not (diagnosis.has_ended(pod) or diagnosis.pod_fault(pod))
