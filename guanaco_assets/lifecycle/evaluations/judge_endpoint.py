"""Serves a judge's model for a step, in a temporary place of its own."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_token
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.engines import endpoint_order
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.quantize import ensure_stored
from guanaco_assets.lifecycle.stages.workers import hardware_of, run_worker
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Purpose


def prepare_endpoint(step: Step, model: JudgeModel, purpose: Purpose) -> AbstractContextManager[str]:
    """Stores the model's weights, and returns a context in which it runs, with its address.

    Both take a temporary place, so the step must hold no other.
    """
    manifest, _ = ensure_stored(step, model.weights, judge_token(step.settings))
    shutil.rmtree(step.installation.downloads / step.submission.id / model.weights.role, ignore_errors=True)
    return _serving(step, model, purpose, manifest.size_bytes)


@contextmanager
def _serving(step: Step, model: JudgeModel, purpose: Purpose, size_bytes: int) -> Iterator[str]:
    release_endpoint(step.holder)  # It may hold the very hardware for which the judge would wait.
    with temporary_place(step, purpose, own_hardware=True, hardware=step.settings.hardware_of_judges) as task:
        step.begin("starting the judge")
        with step.write() as registry:
            # Not before its turn, or it would wait for every other task that has these weights.
            registry.leases.update(task, weights_key=model.weights.key)
        stored = {"key": model.weights.key, "size_bytes": size_bytes, "file_format": model.weights.file_format}
        order = endpoint_order(step.installation, model.config, [stored], task.id, hardware_of(task))
        url = EndpointInfo.model_validate(run_worker(step, task, order)).url
        with step.write() as registry:
            registry.leases.update(task, url=url)
        yield url
