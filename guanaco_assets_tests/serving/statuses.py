"""Pods in states that a one-node cluster cannot be brought into, and an API that lists them."""

from collections import Counter


def pod(worker="one", phase="Running", conditions=("Ready", "ContainersReady"), container=None, labels=None, **status):
    """A predictor's. A condition is true, unless its name begins with "not "."""
    marks = [{"type": one.removeprefix("not "), "status": str(not one.startswith("not "))} for one in conditions]
    running = {"name": "worker", "ready": True, "started": True, "restartCount": 0, "state": {"running": {}}}
    return {
        "kind": "Pod",
        "metadata": {
            "name": worker,
            "uid": worker,
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "annotations": {"guanaco/lease": worker},
            "labels": labels or {"app.kubernetes.io/component": "predictor"},
        },
        "spec": {"nodeName": "node-1", "containers": [{"name": "worker", "image": "big"}]},
        "status": {
            "phase": phase,
            "conditions": marks,
            "containerStatuses": [{**running, **(container or {})}],
            **status,
        },
    }


def starting(worker="one", reason="ContainerCreating"):
    waiting = {"ready": False, "started": False, "state": {"waiting": {"reason": reason}}}
    return pod(worker, "Pending", ["not Ready", "not ContainersReady"], waiting)


def ended(reason="Error"):
    return {"ready": False, "started": False, "state": {"terminated": {"exitCode": 137, "reason": reason}}}


def on_a_lost_node(worker="one", **options):
    return pod(worker, conditions=["not Ready", "ContainersReady"], **options)


class Listing:
    """Heeds only the selector of a Dagster run."""

    def __init__(self):
        self.objects, self.lists = [], Counter()

    def find(self, kind, labelSelector="", **_):  # noqa: N803
        self.lists[kind] += 1
        run = labelSelector.partition("dagster/run-id=")[2] or None
        found = [one for one in self.objects if one["kind"] == kind]
        return [one for one in found if one["metadata"].get("labels", {}).get("dagster/run-id") == run]
