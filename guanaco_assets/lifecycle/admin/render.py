"""Builds the Kubernetes manifests of a submission's deployment, without applying them."""

from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.endpoints import predict_order, require_ours
from guanaco_assets.lifecycle.stages.quantize import quantize_order
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_weights
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.serving.cluster.serving import ClusterServing


def render(installation: Installation, submission_id: str, hardware: str | None) -> list[dict[str, Any]]:
    """The quantize Jobs and the live endpoint, without the token. Real names end in their lease's random part."""
    settings, serving = installation.settings, installation.serving
    if not isinstance(serving, ClusterServing):
        raise RefusedError("Local processes have no manifests. Set GUANACO_SERVING to kubernetes or kserve.")
    hardware = installation.known_hardware(hardware)
    with installation.registry.read() as registry:
        submission = registry.submissions.get(submission_id)
        require_ours(submission)
        stored = registry.weights.of(submission_id)
    weights, orders = {}, []
    for wanted in wanted_weights(settings, submission):
        weights[wanted.role] = stored.get(wanted.role, wanted.estimate)
        for one in (*(wanted.copies if settings.keep_source else ()), wanted):
            job = f"{submission.service_name}-{Purpose.QUANTIZE}-{one.role.replace('_', '-')}"
            orders.append(
                (job, settings.quantize_hardware, quantize_order(installation, submission_id, one, job, None))
            )
    live = f"{submission.service_name}-{Purpose.LIVE}"
    endpoint = predict_order(installation, submission, weights[MODEL], live, hardware, weights.get(REWARD))
    orders.append((live, hardware, endpoint))
    return [
        manifest
        for name, on, order in orders
        for manifest in serving.manifests(
            name, order.worker, order.plan.model_dump_json(), order.needs(installation, name, on)
        )
    ]
