"""Gives a score its judge, serving a guard model beside the scored one where that is needed."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from guanaco_assets.lifecycle.evaluations.guard_model import (
    guard_config,
    guard_token,
    inspect_guard,
    ready_judge,
    served_judge,
)
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.engines import endpoint_order
from guanaco_assets.lifecycle.stages.places import leave_place
from guanaco_assets.lifecycle.stages.quantize import ensure_stored
from guanaco_assets.lifecycle.stages.wanted_weights import WantedWeights
from guanaco_assets.lifecycle.stages.workers import hardware_of, run_worker
from guanaco_assets.measurement.judges import Judge
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Kind, Purpose


def prepare_judge(step: Step) -> AbstractContextManager[Judge]:
    """Stores the judge's weights if it needs any, and returns a context in which the judge runs.

    Call it before taking the score's place, as quantizing takes one too, and enter it while holding that place.
    """
    step.begin("loading the judge")
    if judge := ready_judge(step.settings):
        return nullcontext(judge)
    guard = inspect_guard(step.settings)
    manifest, _ = ensure_stored(step, guard, guard_token(step.settings))
    shutil.rmtree(step.installation.downloads / step.submission.id / guard.role, ignore_errors=True)
    return _serving(step, guard, manifest.size_bytes)


@contextmanager
def _serving(step: Step, guard: WantedWeights, size_bytes: int) -> Iterator[Judge]:
    installation = step.installation
    step.begin("starting the judge")
    # A worker is known by its lease. This one shares the score's place, so it waits for no turn.
    with step.write() as registry:
        lease = registry.leases.add(
            Kind.TASK,
            Purpose.SCORE,
            step.submission,
            holder_id=step.holder.lease.id,
            attempt=step.lease.attempt,
            weights_key=guard.key,
            hardware=installation.wanted_hardware(),
        )
        registry.leases.update(lease, granted_at=registry.now)
    try:
        stored = {"key": guard.key, "size_bytes": size_bytes, "file_format": guard.file_format}
        order = endpoint_order(installation, guard_config(guard.facts), [stored], lease.id, hardware_of(lease))
        yield served_judge(step.settings, guard, EndpointInfo.model_validate(run_worker(step, lease, order)).url)
    finally:
        leave_place(installation, lease)
