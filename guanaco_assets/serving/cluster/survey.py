"""Shares one list of an installation's Pods among all who ask at about the same time."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from guanaco_assets.errors import GuanacoError
from guanaco_assets.serving.cluster.api import Object
from guanaco_assets.serving.cluster.diagnosis import current_pod
from guanaco_assets.serving.cluster.manifests import worker_of

# One look at the cluster answers for every record and chat of the next few seconds.
_RECENT_SECONDS = 3
_BLIND_SECONDS = 15


class PodSurvey:
    """Gives each worker's current Pod, or None while the API is away: endpoints serve on then."""

    def __init__(self, list_pods: Callable[[], list[Object]]) -> None:
        self._list_pods = list_pods
        self._lock = threading.Lock()
        self._pods: Mapping[str, Object] = {}
        self._begun_at = self._blind_until = float("-inf")

    def recent(self) -> Mapping[str, Object] | None:
        return self.since(time.monotonic() - _RECENT_SECONDS)

    def since(self, moment: float) -> Mapping[str, Object] | None:
        """From a look that began no earlier than then."""
        with self._lock:
            if (now := time.monotonic()) < self._blind_until:
                return None
            if self._begun_at < moment:
                try:
                    self._pods, self._begun_at = _by_worker(self._list_pods()), now
                except GuanacoError:
                    self._blind_until = time.monotonic() + _BLIND_SECONDS
                    return None
            return self._pods

    def forget(self, name: str) -> None:
        with self._lock:
            self._pods = {worker: pod for worker, pod in self._pods.items() if worker != name}


def _by_worker(pods: list[Object]) -> dict[str, Object]:
    grouped = defaultdict(list)
    for pod in pods:
        grouped[worker_of(pod)].append(pod)
    return {worker: current for worker, its in grouped.items() if (current := current_pod(its))}
