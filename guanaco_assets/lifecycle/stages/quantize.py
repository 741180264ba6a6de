"""Confirms a submission's source, and gets its weights into the store."""

import shutil
import time
from dataclasses import dataclass, replace

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.installation import Installation, store_of
from guanaco_assets.lifecycle.leases.ownership import claim
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.stages.endpoints import predict_order, require_not_failed, require_ours
from guanaco_assets.lifecycle.stages.engines import choose_engine
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.wanted_weights import JUDGE, WantedWeights, vllm_for, wanted_weights
from guanaco_assets.lifecycle.stages.workers import Order, run_worker
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.submission.formatter import AUTO
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.profiles import quantized_bytes
from guanaco_assets.weights.scratch import scratch_bytes
from guanaco_assets.weights.values import KEPT, Manifest, ModelFacts, QuantizePlan, QuantizeResult, WeightsCheck

_FIDELITY_FIGURES = {"fidelity_tokens", "top1_agreement", "kl_divergence"}


@dataclass(frozen=True)
class StoredWeights:
    manifest: Manifest
    uri: str
    reused: bool
    seconds: float


class InvalidWeightsError(RefusedError):
    def __init__(self, check: WeightsCheck) -> None:
        super().__init__(check.reason)
        self.check = check


def confirm_source(attempt: Attempt, submission_id: str) -> Submission:
    """Repeats the intake checks while the source is still needed: a submission may have waited for hours."""
    from guanaco_assets.weights.intake import inspect_model  # Brings the hub's client, which is slow to import.

    submission = attempt.submission(submission_id)
    require_ours(submission)
    require_not_failed(submission)
    if submission.status is not Status.PENDING:
        return submission
    step = attempt.claim(submission, Purpose.DEPLOY)
    step.begin("checking the source")
    with step.read() as registry:
        attached, token = registry.weights.of(submission_id), registry.submissions.token(submission_id)
    served = [attached[role] for role in (MODEL, REWARD) if role in attached]
    if served and all(attempt.installation.store.manifest(one["key"]) for one in served):
        return submission
    spec, limit = submission.spec, step.settings.max_parameters
    facts, *of_reward = (
        inspect_model(
            one.ref,
            token=token,
            profile=one.profile,
            max_parameters=limit,
            reward=one.facts.is_reward,
            base=one.facts.base.ref if one.facts.base else None,
            store=store_of(step.settings),
            earlier=one.facts,
            vllm=vllm_for(step.settings, one.file_format),
        )
        for one in wanted_weights(step.settings, submission)
    )
    spec.generation_params.fitted_to(facts.context_length)
    if reward := ModelFacts.model_validate(submission.facts).reward:
        reward = reward.model_copy(
            update={"facts": of_reward[0].to_record(with_template=spec.reward_formatter == AUTO)}
        )
    facts = facts.to_record(reward, with_template=spec.formatter == AUTO)
    with step.write() as registry:
        registry.submissions.update(submission, facts=facts.model_dump(mode="json"))
    step.log(f"{spec.model_repo} at {facts.commit[:12]}: {facts.architecture}, {facts.num_parameters:,} parameters.")
    return attempt.submission(submission_id)


def store_weights(attempt: Attempt, submission_id: str) -> StoredWeights:
    started = time.monotonic()
    submission = attempt.submission(submission_id)
    require_ours(submission)
    require_not_failed(submission)
    deploying = submission.status is Status.PENDING
    step = attempt.claim(submission, Purpose.DEPLOY if deploying else Purpose.QUANTIZE)
    step.begin("quantizing")
    store = attempt.installation.store
    with step.read() as registry:
        attached, token = registry.weights.of(submission_id), registry.submissions.token(submission_id)
    found = {}
    # Its earlier weights stay good when the key that it would get now is another.
    earlier = {role: store.manifest(one["key"]) for role, one in attached.items()}
    for wanted in wanted_weights(step.settings, submission, earlier.get(MODEL)):
        if (manifest := earlier.get(wanted.role)) and manifest.file_format == wanted.file_format:
            found[wanted.role] = _accepted(wanted, manifest), True
        else:
            # First, so that the source is downloaded only once: conversion reads the copy.
            for copy in wanted.copies:
                if step.settings.keep_source or store.manifest(copy.key):
                    found[copy.role] = ensure_stored(step, copy, token)
            found[wanted.role] = ensure_stored(step, wanted, token)
    with step.write() as registry:
        for role, (manifest, _) in found.items():
            summary = manifest.model_dump(include={"profile", "file_format", "format_version"})
            fidelity = manifest.check.model_dump(include=_FIDELITY_FIGURES, exclude_none=True)
            summary |= {"uri": store.uri(manifest.key), "size_bytes": manifest.size_bytes, **fidelity}
            registry.weights.attach(submission_id, role, manifest.key, summary)
        registry.submissions.erase_token(submission_id)
    shutil.rmtree(attempt.installation.downloads / submission_id, ignore_errors=True)
    for manifest, reused in found.values():
        if reused and manifest.profile != KEPT:
            step.log(f"Reusing the {manifest.profile} weights at {store.uri(manifest.key)}")
    if not deploying:
        step.finish()
    manifest, reused = found[MODEL]
    return StoredWeights(manifest, store.uri(manifest.key), reused, time.monotonic() - started)


def ensure_stored(step: Step, wanted: WantedWeights, token: str | None) -> tuple[Manifest, bool]:
    """Quantizes unless the store has the weights. Returns their manifest, and whether they were there already."""
    installation = step.installation
    claim(installation, wanted.key)
    if manifest := installation.store.manifest(wanted.key):
        return _accepted(wanted, manifest), True
    with temporary_place(step, Purpose.QUANTIZE, own_hardware=True, weights_key=wanted.key) as job:
        claim(installation, wanted.key)  # Until it had this lease, a prune may have taken the mark off.
        if manifest := installation.store.manifest(wanted.key):
            return _accepted(wanted, manifest), True  # Made while this one waited its turn.
        _require_means_to_serve(step, replace(wanted, keep=None))
        step.begin(_stage(wanted))
        with step.write() as registry:
            registry.leases.update(job, needs_sweep=True)
        order = quantize_order(installation, step.submission.id, wanted, job.id, token)
        result = QuantizeResult.model_validate(run_worker(step, job, order))
    if result.manifest is None:
        blame = "" if wanted.role == MODEL else f"The {wanted.role} model {wanted.ref.repo}: "
        raise InvalidWeightsError(result.check.model_copy(update={"reason": f"{blame}{result.check.reason}"}))
    return result.manifest, False


def _stage(wanted: WantedWeights) -> str:
    if wanted.keep:
        return "keeping a copy of the source"
    if wanted.facts.ready_format and wanted.role == MODEL:
        return "storing the weights"
    return "quantizing" if wanted.role == MODEL else f"quantizing the {wanted.role} model"


def _require_means_to_serve(step: Step, wanted: WantedWeights) -> None:
    """The endpoint would find this out too, but only after the download."""
    installation = step.installation
    hardware = step.settings.hardware_of_judges if wanted.role == JUDGE else step.settings.hardware
    if choose_engine(step.settings, wanted.file_format, hardware).gpus:
        submission = step.attempt.submission(step.submission.id)
        if submission.status is Status.PENDING:  # Otherwise these are a judge's, or may be for other hardware.
            needed = (replace(one, file_format=wanted.file_format) for one in wanted_weights(step.settings, submission))
            weights = {one.role: one.estimate for one in needed}
            predict_order(installation, submission, weights[MODEL], step.lease.id, hardware, weights.get(REWARD))
        return
    size, free = wanted.loaded_bytes, installation.serving.free_memory()
    if free is not None and size > free:
        raise TransientError(
            f"{wanted.ref.repo} needs about {size / 1e9:.1f} GB of memory at "
            f"{wanted.facts.fixed_quantization or wanted.profile}, and {free / 1e9:.1f} GB is free. "
            "Tear down another model, or submit a smaller model or quantization."
        )


def _accepted(wanted: WantedWeights, manifest: Manifest) -> Manifest:
    """The limits may have been tightened since the weights were stored."""
    check = wanted.fidelity.judge(manifest.check) if wanted.fidelity else manifest.check
    if not check.passed:
        raise InvalidWeightsError(check)
    return manifest.model_copy(update={"check": check})


def quantize_order(
    installation: Installation, submission_id: str, wanted: WantedWeights, worker: str, token: str | None
) -> Order:
    """Describes the worker that quantizes a model. It starts nothing, so `guanaco render` can use it too."""
    downloads, facts = installation.download_folder(submission_id), wanted.facts
    read = [wanted.keep] if wanted.keep else facts.sources(wanted.ref)
    plan = QuantizePlan(
        ref=wanted.ref,
        facts=facts,
        profile=wanted.profile,
        file_format=wanted.file_format,
        key=wanted.key,
        writer=worker,
        store=installation.store_location(worker),
        download_dir=downloads if wanted.role == MODEL else downloads / wanted.role,
        scratch_dir=installation.worker_scratch(worker),
        fidelity=wanted.fidelity,
        keep=wanted.keep,
        token=token if any(one.ref.is_on_the_hub for one in read) else None,
    )
    running = quantized_bytes(facts, "f16", "gguf") if wanted.fidelity else 0
    # The converter streams, so its memory grows only with the vocabulary and the largest tensors.
    memory = 0 if wanted.keep or (facts.ready_format and not facts.base) else wanted.size_bytes // 10 + running
    return Order("quantize", plan, memory_bytes=memory, disk_bytes=scratch_bytes(plan))
