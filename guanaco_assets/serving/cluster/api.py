"""Calls the Kubernetes API with plain dictionaries, rides out its passing faults, and explains the rest."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import urllib3
import yaml

from guanaco_assets.errors import RefusedError
from guanaco_assets.serving.backend import ClusterUnavailableError
from guanaco_assets.settings import Settings

Object = dict[str, Any]

_COLLECTIONS = {
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "Event": "/api/v1/namespaces/{}/events",
    "InferenceService": "/apis/serving.kserve.io/v1beta1/namespaces/{}/inferenceservices",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/namespaces/{}/pods",
    "Secret": "/api/v1/namespaces/{}/secrets",
    "Service": "/api/v1/namespaces/{}/services",
}
# Short in all, as a sensor's tick must be. Those who can wait longer call again.
_BACKOFF_SECONDS = (0.25, 1, 3)
_LONGEST_PAUSE_SECONDS = 10
_TIMEOUTS = (3, 15)
# A 409 that is not about a name is a race to update the namespace's quota.
_PASSING = (408, 409, 429)
_QUOTA_NOT_COUNTED = "status unknown for quota"


class ApiRefusedError(RefusedError):
    """Asking again would get the same answer."""


class QuotaFullError(ClusterUnavailableError):
    """The namespace has no room for another object of that kind, until one goes."""


class ClusterApi:
    """Nothing is watched, so there is no watch to break: callers ask again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Any = None

    def find(self, kind: str, *, patient: bool = True, **selectors: str) -> list[Object]:
        items = json.loads(self._call("GET", kind, query=selectors, patient=patient))["items"]
        return [{**item, "kind": kind} for item in items]

    def get(self, kind: str, name: str) -> Object | None:
        content = self._call("GET", kind, f"/{name}", tolerate=(404,))
        return json.loads(content) if content else None

    def create(self, manifest: Object, *, dry_run: bool = False) -> Object | None:
        """None if that name is taken."""
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        content = self._call("POST", manifest["kind"], query=query, body=manifest, tolerate=("AlreadyExists",))
        return json.loads(content) if content else None

    def delete(self, found: Object) -> None:
        """Deletes that very object, and not a later one of its name. What it owns goes first."""
        self._delete(found, {"propagationPolicy": "Foreground"})

    def write_off(self, pod: Object) -> None:
        """Deletes a Pod without its node's word that it has ended."""
        self._delete(pod, {"gracePeriodSeconds": 0})

    def _delete(self, found: Object, how: Object) -> None:
        metadata = found["metadata"]
        options = {**how, "preconditions": {"uid": metadata["uid"]}}
        self._call("DELETE", found["kind"], f"/{metadata['name']}", body=options, tolerate=(404, 409))

    def log(self, pod: str, container: str, since: str | None) -> list[str]:
        """Whole lines, each after its timestamp. None yet from a container that has not started."""
        query = {"container": container, "timestamps": "true", **({"sinceTime": since} if since else {})}
        content = self._call("GET", "Pod", f"/{pod}/log", query=query, tolerate=(400, 404))
        return content.decode(errors="replace").split("\n")[:-1]

    def _call(
        self,
        method: str,
        kind: str,
        suffix: str = "",
        *,
        query: Mapping[str, str] | None = None,
        body: Object | None = None,
        tolerate: tuple[int | str, ...] = (),  # Statuses, or the reasons that the API gives for them.
        patient: bool = True,
    ) -> bytes:
        from kubernetes.client import ApiException  # Slow to import.

        pauses = iter(_BACKOFF_SECONDS if patient else (0,))
        while True:
            client = self._client = self._client or self._connect()
            status, reason, asked_pause = 0, "", 0.0
            try:
                response = client.call_api(
                    _COLLECTIONS[kind].format(self._settings.namespace) + suffix,
                    method,
                    query_params=list((query or {}).items()),
                    header_params={"Accept": "*/*", "Content-Type": "application/json"},
                    body=body,
                    auth_settings=["BearerToken"],
                    _return_http_data_only=True,
                    _preload_content=False,
                    _request_timeout=_TIMEOUTS if patient else (1, 2),
                )
                return bytes(response.data)
            except urllib3.exceptions.HTTPError as error:
                fault = type(error).__name__
            except AttributeError as error:
                # The client trips over its own report of a TLS fault, which has no body.
                if not isinstance(error.__context__, ApiException):
                    raise
                fault = _message(error.__context__)
            except ApiException as error:
                status, reason, fault = error.status, _said(error, "reason"), _message(error)
                with suppress(ValueError):
                    asked_pause = float((error.headers or {}).get("Retry-After", 0))
            if status in tolerate or reason in tolerate:
                return b""
            if status == 403 and is_over_quota(fault):
                raise QuotaFullError(f"There is no room for a {kind}: {fault}. Raise the quota, or wait.")
            if status == 401:
                self._client = None  # The token has expired, and its file or its program may have a new one.
            elif 400 <= status < 500 and status not in _PASSING and _QUOTA_NOT_COUNTED not in fault:
                raise ApiRefusedError(self._refusal(status, kind, fault))
            if (pause := next(pauses, None)) is None or not (patient or status == 401):
                raise ClusterUnavailableError(
                    f"The cluster's API at {client.configuration.host} cannot be used: {fault}. {_mend(status, fault)}"
                )
            time.sleep(min(max(pause, asked_pause), _LONGEST_PAUSE_SECONDS))

    def _connect(self) -> Any:
        from kubernetes import client, config

        file, context = self._settings.kubeconfig, self._settings.kube_context
        configuration = client.Configuration()
        configuration.retries = False  # urllib3's own would multiply those above.
        configuration.connection_pool_maxsize = 32
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (file or context):
                config.load_incluster_config(configuration)
            else:
                path = str(file) if file else os.environ.get("KUBECONFIG")
                config.load_kube_config(path, context, configuration, persist_config=False)
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, AttributeError) as error:
            # A parser's message would quote the file, tokens and all.
            cause = error if isinstance(error, config.ConfigException | OSError) else "it is no valid kubeconfig"
            raise RefusedError(
                f"No credentials for the cluster could be read from {file or 'the default place'}: "
                f"{str(cause).rstrip('.')}. Check GUANACO_KUBECONFIG and GUANACO_KUBE_CONTEXT."
            ) from None
        return client.ApiClient(configuration)

    def _refusal(self, status: int, kind: str, fault: str) -> str:
        if status == 404 and kind == "InferenceService" and "namespaces" not in fault:
            return "The cluster knows no InferenceService. Install KServe, or set GUANACO_SERVING=kubernetes."
        if status == 404:
            mend = "Create the namespace, or change GUANACO_NAMESPACE."
        elif status == 403 and " cannot " in fault:
            mend = "Grant the rights in deploy/rbac.yaml, and check GUANACO_NAMESPACE."
        elif status == 403:
            mend = "Check the namespace's quotas and policies."
        else:
            mend = "Check the hardware profile and its patch; `guanaco render ID` shows what is sent."
        return f"The cluster refused a request for a {kind}: {fault}. {mend}"


def is_over_quota(message: str) -> bool:
    return "exceeded quota" in message


def is_lasting_refusal(message: str) -> bool:
    """For a refusal that a controller met, of which only the words are kept."""
    refused = any(words in message for words in ("is forbidden", "is invalid", "denied the request", "denied request"))
    return refused and not is_over_quota(message) and _QUOTA_NOT_COUNTED not in message


def _mend(status: int, fault: str) -> str:
    if status == 401:
        return "Renew the credentials and GUANACO_KUBECONFIG."
    if "webhook" in fault:
        return "If this lasts, check that webhook's Pods."
    if "quota" in fault:
        return "If this lasts, check the namespace's quotas."
    return "Check the network, GUANACO_KUBE_CONTEXT and GUANACO_KUBECONFIG."


def _said(error: Any, field: str) -> str:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(error.body)[field])
    return ""


def _message(error: Any) -> str:
    return (_said(error, "message") or " ".join(f"{error.status or ''} {error.reason}".split()))[:600].rstrip(".")
