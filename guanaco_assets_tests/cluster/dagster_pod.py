"""Dagster's code location and daemon in a Pod, set up from deploy/dagster-values.yaml as its Helm chart would."""

import json
import os
import re
from contextlib import contextmanager

import yaml

from guanaco_assets_tests.cluster.namespace import ROOT

VALUES = yaml.safe_load((ROOT / "deploy" / "dagster-values.yaml").read_text())
[LOCATION] = VALUES["dagster-user-deployments"]["deployments"]
DAEMON = VALUES["dagsterDaemon"]
_HOME = "/opt/dagster/dagster_home"


@contextmanager
def dagster_on_cluster(namespace):
    server = {"host": "127.0.0.1", "port": LOCATION["port"], "location_name": LOCATION["name"]}
    files = {"dagster.yaml": _instance(namespace), "workspace.yaml": {"load_from": [{"grpc_server": server}]}}
    data = {name: yaml.safe_dump(content) for name, content in files.items()}
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "dagster"}, "data": data})
    grpc = ["dagster", "api", "grpc", "-h", "127.0.0.1", "-p", str(LOCATION["port"]), *LOCATION["dagsterApiGrpcArgs"]]
    # The daemon looks for a code location only once a minute, so it waits for the first time.
    check = f"dagster api grpc-health-check -p {LOCATION['port']}"
    daemon = ["sh", "-c", f"until {check}; do sleep 1; done; exec dagster-daemon run -w {_HOME}/workspace.yaml"]
    spec = {
        "serviceAccountName": VALUES["global"]["serviceAccountName"],
        "securityContext": DAEMON["podSecurityContext"],
        "terminationGracePeriodSeconds": 1,
        "initContainers": [_init_container(namespace, name) for name in ("check-db-ready", "init-user-deployment")],
        "containers": [_container(namespace, "code", grpc, LOCATION), _container(namespace, "daemon", daemon, DAEMON)],
        "volumes": [{"name": "instance", "configMap": {"name": "dagster"}}],
    }
    metadata = {"name": "dagster", "labels": LOCATION["labels"]}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    try:
        namespace.kubectl("wait", "pod/dagster", "--for=condition=Ready", "--timeout=300s")
        yield
    except BaseException:
        print(namespace.kubectl("logs", "dagster", "--all-containers", "--tail=60", "--ignore-errors"))
        raise
    finally:
        namespace.kubectl("delete", "pod", "dagster")
        namespace.kubectl("delete", "jobs", "--selector=dagster/run-id", "--wait=false")


def _init_container(namespace, name):
    """The chart's are of postgres and busybox. Like theirs, the engine's image would run as root."""
    return {
        "name": name,
        "image": os.environ.get("TEST_ENGINE_IMAGE") or namespace.image,
        "command": ["sh", "-c", "true"],
        "securityContext": DAEMON["securityContext"],
        "resources": DAEMON["initContainerResources"],
    }


def _container(namespace, name, command, values):
    context = {
        "resources": LOCATION["resources"],
        "env_config_maps": [one["name"] for one in LOCATION["envConfigMaps"]],
        "env_secrets": [one["name"] for one in LOCATION["envSecrets"]],
    }
    variables = {
        "DAGSTER_HOME": _HOME,
        "DAGSTER_CURRENT_IMAGE": namespace.image,
        "DAGSTER_CLI_API_GRPC_CONTAINER_CONTEXT": json.dumps({"k8s": context}),
    }
    files = [
        {"name": "instance", "mountPath": f"{_HOME}/{file}", "subPath": file}
        for file in ("dagster.yaml", "workspace.yaml")
    ]
    return {
        "name": name,
        "image": namespace.image,
        "command": command,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "envFrom": [
            *({"configMapRef": one} for one in LOCATION["envConfigMaps"]),
            *({"secretRef": one} for one in LOCATION["envSecrets"]),
        ],
        "securityContext": values["securityContext"],
        "resources": values["resources"],
        "volumeMounts": files,
    }


def _instance(namespace):
    launcher = {
        "service_account_name": VALUES["global"]["serviceAccountName"],
        "job_namespace": namespace.name,
        "dagster_home": _HOME,
        "instance_config_map": "dagster",
        "image_pull_policy": LOCATION["image"]["pullPolicy"],
        "run_k8s_config": {
            _snake(key): value
            for key, value in VALUES["runLauncher"]["config"]["k8sRunLauncher"]["runK8sConfig"].items()
        },
    }
    launcher["run_k8s_config"]["job_spec_config"] = {"ttlSecondsAfterFinished": 3600}  # The test counts the Jobs.
    return {
        "storage": {"postgres": {"postgres_url": {"env": "GUANACO_DATABASE_URL"}}},
        "run_launcher": {"module": "dagster_k8s", "class": VALUES["runLauncher"]["type"], "config": launcher},
        "run_queue": _snakes(VALUES["dagsterDaemon"]["runCoordinator"]["config"]["queuedRunCoordinator"]),
        "run_monitoring": _snakes(VALUES["dagsterDaemon"]["runMonitoring"]),
        "concurrency": {part: _snakes(VALUES["concurrency"][part]) for part in ("pools", "runs")},
        "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
        "telemetry": VALUES["telemetry"],
    }


def _snake(name):
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _snakes(values):
    return {_snake(key): value for key, value in values.items()}
