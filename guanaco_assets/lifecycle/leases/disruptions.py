"""Keeps a model from being blamed when the cluster takes its endpoint's Pod away in the middle of some work."""

from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.registry.leases import Lease, Purpose
from guanaco_assets.serving.backend import DisruptedError

_WITHOUT_THE_LIVE_ENDPOINT = (Purpose.QUANTIZE, Purpose.PROFILE, Purpose.JUDGE)


def raise_if_disrupted(step: Step, task: Lease) -> None:
    """For work that went wrong in a temporary place. Ask before the place's worker is removed."""
    if not step.settings.backend.evicts:
        return
    with step.read() as registry:
        used = [registry.leases.get(task.id)]
        if task.purpose not in _WITHOUT_THE_LIVE_ENDPOINT:
            used += filter(None, [endpoint_of(registry.leases.unreleased(), step.submission.id)])
    for trouble in step.installation.serving.troubles([one.id for one in used if one.url]).values():
        if isinstance(trouble, DisruptedError):
            raise DisruptedError(f"The endpoint was taken away while it was in use. {trouble}")
