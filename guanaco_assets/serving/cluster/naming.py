"""What an installation's objects are called and labelled."""

import hashlib
import re

from guanaco_assets.serving.cluster.api import Object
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
