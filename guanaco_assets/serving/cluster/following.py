"""Follows one worker on the cluster until it has a result, or has failed."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.serving.backend import Event, Pipe, error_in
from guanaco_assets.serving.cluster import diagnosis
from guanaco_assets.serving.cluster.api import ClusterApi, Object, is_lasting_refusal, is_over_quota
from guanaco_assets.serving.cluster.pod import FETCH, MAIN_CONTAINERS

_PIPES_MARK = "__dagster_pipes_version"
# For what a healthy cluster does in moments: making a Pod, and routing to one that is ready.
_CONTROLLER_SECONDS = 120


class Following:
    def __init__(
        self,
        api: ClusterApi,
        owner: Object,
        selector: str,
        report: Callable[[str], None],
        placed: Callable[[Object], None],
        pipe: Pipe | None,
    ) -> None:
        self._api, self._selector, self._report, self._placed, self._pipe = api, selector, report, placed, pipe
        self._kind, self._name = owner["kind"], owner["metadata"]["name"]
        self._pod_id = ""
        self._lines: set[str] = set()
        self._result: dict[str, Any] | None = None
        self._note, self._noted_at = "", time.monotonic()

    def look(self) -> dict[str, Any] | None:
        """None while there is more to wait for."""
        # In this order, since an owner's failure is told better by its Pod, and a Pod's by its log.
        owner = self._api.get(self._kind, self._name)
        pod = diagnosis.current_pod(self._api.find("Pod", labelSelector=self._selector))
        if pod and pod["spec"].get("nodeName"):
            self._read(pod)
        if self._result is not None and self._kind == "Job":
            return self._result
        if fault := (pod and diagnosis.pod_fault(pod)) or diagnosis.owner_fault(owner):
            raise fault
        assert owner
        if pod is None:
            self._wait_for_pod(owner)
        elif diagnosis.has_ended(pod):
            raise TransientError("The worker ended before its work did, and its log holds no result.")
        elif self._result is not None and diagnosis.condition(pod, "Ready"):
            return self._once_reachable(owner, self._result)
        else:
            events = self._events_about(pod) if diagnosis.lacks_a_container(pod) else []
            if fault := diagnosis.pull_fault(pod, events):
                raise fault
            self.show(diagnosis.waiting_for(pod, events))
        return None

    def show(self, note: str) -> bool:
        """Says whether the note has stood for longer than a controller needs."""
        if note != self._note:
            self._note, self._noted_at = note, time.monotonic()
            self._report(f"… {note}")
        return time.monotonic() - self._noted_at > _CONTROLLER_SECONDS

    def _read(self, pod: Object) -> None:
        if pod["metadata"]["uid"] != self._pod_id:
            self._placed(pod)
            self._pod_id, self._lines, self._result = pod["metadata"]["uid"], set(), None
        fetching = diagnosis.is_fetching(pod)
        if (pod["status"].get("phase") == "Pending" and not fetching) or diagnosis.is_cut_off(pod):
            return
        if fetching:
            self.show(diagnosis.waiting_for(pod))  # Ahead of the log's lines, which say more.
        since = f"{max(self._lines)[:19]}Z" if self._lines else None
        log = self._api.log(pod["metadata"]["name"], FETCH if fetching else MAIN_CONTAINERS[self._kind], since)
        new = [line for line in log if line[:4].isdigit() and line not in self._lines]
        self._lines.update(new)
        for event in self._events(new):
            if error := error_in(event):
                raise error
            match event:
                case {"progress": str(line)}:
                    self._report(line)
                case {"result": dict(result)}:
                    self._result = result

    def _events(self, lines: list[str]) -> list[Event]:
        events = {line: event for line in lines if (event := diagnosis.event_in(line.partition(" ")[2]))}
        piped = [line for line, event in events.items() if _PIPES_MARK in event]
        return self._pipe.receive(piped) if self._pipe and piped else list(events.values())

    def _wait_for_pod(self, owner: Object) -> None:
        why = diagnosis.why_no_pod(owner, self._events_about(owner))
        if why and is_over_quota(why):
            self.show(f"waiting for quota: {why.partition('exceeded quota: ')[2]}")
        elif why and is_lasting_refusal(why):
            raise RefusedError(
                f"The cluster makes no Pod for the {self._kind}: {why}. Check GUANACO_WORKER_SERVICE_ACCOUNT and the "
                "hardware profile's patch."
            )
        elif self.show("waiting for its Pod to be made"):
            # Its controller tries again after a webhook's timeout, but ever more rarely.
            raise OutageError(
                f"No Pod was made for the {self._kind} {self._name} in {_CONTROLLER_SECONDS} s. "
                f"{why or 'Check that its controller is running.'}",
                Service.CLUSTER,
            )

    def _events_about(self, found: Object) -> list[Object]:
        return self._api.find("Event", fieldSelector=f"involvedObject.uid={found['metadata']['uid']}")

    def _once_reachable(self, owner: Object, result: dict[str, Any]) -> dict[str, Any] | None:
        if url := self._address(owner):
            parts = urlsplit(url)
            with suppress(OSError), socket.create_connection((parts.hostname, parts.port or 80), timeout=3):
                return {**result, "url": url}
        if not self.show(f"waiting for {url} to answer" if url else f"waiting for the {self._kind}'s address"):
            return None
        if not url:
            raise TransientError(f"The Pod is ready, and the {self._kind} {self._name} is not. Check its conditions.")
        raise RefusedError(
            f"The Pod is ready, but {url} cannot be reached from here. Run Guanaco inside the cluster, in a Pod that "
            "the predictors' NetworkPolicy admits."
        )

    def _address(self, owner: Object) -> str | None:
        if self._kind == "InferenceService":
            # `status.url` is the ingress. Ready can outlast a crash, so the Pod was asked as well.
            return owner["status"].get("address", {}).get("url") if diagnosis.condition(owner, "Ready") else None
        service = self._api.get("Service", self._name)
        address = service and service["spec"].get("clusterIP")
        return (f"http://[{address}]" if ":" in address else f"http://{address}") if address else None
