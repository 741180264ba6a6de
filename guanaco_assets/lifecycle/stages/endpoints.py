"""Starts endpoints: the live one of a deployment, and temporary ones for measurements."""

import math
import time
from typing import Any

from guanaco_assets.errors import NoRoomError, RefusedError, SkippedError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority, endpoint_of, name_holders, of_kind, submissions_of
from guanaco_assets.lifecycle.leases.removal import remove
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.stages.engines import endpoint_order, scale_wanted_in, shape_of
from guanaco_assets.lifecycle.stages.intake import formatter_of, parsers_of
from guanaco_assets.lifecycle.stages.places import give_back
from guanaco_assets.lifecycle.stages.workers import Order, StartWatch, hardware_of, run_worker
from guanaco_assets.predictor.plan import EndpointInfo, PredictorConfig, RewardConfig
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.serving.backend import DisruptedError
from guanaco_assets.settings.engines import DEFAULT_SLOTS
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.profiles import PROFILES, loaded_bytes, quantized_bytes
from guanaco_assets.weights.values import ModelFacts


def deploy_endpoint(attempt: Attempt, submission_id: str) -> EndpointInfo:
    """Starts the endpoint of a pending submission, or returns that of a deployed one."""
    submission = attempt.submission(submission_id)
    require_in_service(submission)
    if submission.status is Status.PENDING:
        return candidate_endpoint(attempt.claim(submission, Purpose.DEPLOY))
    if endpoint := live_endpoint(attempt, submission_id):
        return endpoint
    raise SkippedError(f"The endpoint of {submission_id} has died. The reaper will restart it.")


def require_not_failed(submission: Submission) -> None:
    if submission.status is Status.FAILED:
        reason = (submission.failure_reason or "").rstrip(".")
        raise RefusedError(f"{submission.id} has failed: {reason}. `guanaco redeploy {submission.id}` tries it again.")


def require_ours(submission: Submission) -> None:
    if not submission.has_weights:
        raise SkippedError(f"{submission.id} is a hosted competitor: it has no weights or endpoint of ours.")


def require_in_service(submission: Submission) -> None:
    require_ours(submission)
    require_not_failed(submission)
    if submission.status not in (Status.PENDING, Status.DEPLOYED):
        raise SkippedError(
            f"{submission.id} is {submission.status}, and only `guanaco redeploy {submission.id}` brings it back."
        )


def live_endpoint(attempt: Attempt, submission_id: str) -> EndpointInfo | None:
    with attempt.installation.registry.read() as registry:
        lease = endpoint_of(registry.leases.unreleased(), submission_id)
    return running_endpoint(attempt.installation, lease)


def wait_for_replacement(step: Step) -> None:
    """If the cluster is bringing back the live endpoint's Pod, waits for it, which is cheaper than starting another."""
    serving = step.installation.serving
    with step.read() as registry:
        lease = endpoint_of(registry.leases.unreleased(), step.submission.id)
    if lease and lease.url and isinstance(serving.troubles([lease.id]).get(lease.id), DisruptedError):
        step.begin("its live endpoint is being replaced")
        watch = StartWatch(step)
        serving.result(lease.id, watch.report, watch.check)


def running_endpoint(installation: Installation, lease: Lease | None) -> EndpointInfo | None:
    if not (lease and lease.url and installation.serving.running(lease.id)):
        return None
    return EndpointInfo.model_validate({**lease.conditions, "url": lease.url})


def candidate_endpoint(step: Step) -> EndpointInfo:
    """The endpoint of a pending submission. It ends with the run, unless it passes the stress check."""
    with step.read() as registry:
        earlier = endpoint_of(registry.leases.unreleased(), step.submission.id)
    mine = earlier and earlier.holder_id == step.holder.lease.id
    if mine and (endpoint := live_endpoint(step.attempt, step.submission.id)):
        return endpoint
    if earlier:
        give_back(step.installation, earlier)
    stored_model(step)
    with step.write() as registry:
        leases = registry.leases.unreleased()
        # `guanaco run` was promised its place when it was let in.
        promised = [
            one for one in of_kind(leases, Kind.STEP, Purpose.FOREGROUND) if one.submission_id != step.submission.id
        ]
        endpoints = of_kind(leases, Kind.ENDPOINT)
        held = endpoints + [one for one in promised if one.submission_id not in submissions_of(endpoints)]
        restored = registry.aliases.being_restored()
        kept = set() if step.submission.id in restored else restored - submissions_of(held)
        if len(held) + len(kept) >= step.settings.max_live:
            holders = filter(None, [name_holders(held), *(f"{one} (an alias's member)" for one in sorted(kept))])
            raise SkippedError(f"No live place is free; they are held by {', '.join(holders)}.")
        lease = registry.leases.add(
            Kind.ENDPOINT,
            Purpose.LIVE,
            step.submission,
            holder_id=step.holder.lease.id,
            attempt=step.lease.attempt,
            hardware=step.installation.wanted_hardware(),
        )
    step.holder.endpoints.add(lease.id)
    try:
        return start_endpoint(step, lease)
    except NoRoomError:
        if step.submission.id not in restored or not _interrupt_measurements(step):
            raise
    return start_endpoint(step, lease)


def _interrupt_measurements(step: Step) -> bool:
    """Frees the memory of other models' temporary workers, if there are any. Their runs try again."""
    with step.write() as registry:
        tasks = of_kind(registry.leases.unreleased(), Kind.TASK)
        tasks = [one for one in tasks if one.hardware and one.granted_at and one.priority != Priority.RESTORE]
        registry.leases.end(tasks, "an alias's member needed the memory")
        for name in submissions_of(tasks):
            registry.logs.add(name, "Its temporary worker was stopped, since an alias's member needs the memory.")
    remove(step.installation, tasks)
    return bool(tasks)


def start_endpoint(step: Step, lease: Lease) -> EndpointInfo:
    started = time.monotonic()
    role = "live" if lease.kind is Kind.ENDPOINT else "temporary"
    step.begin(f"starting a {role} endpoint")
    submission = step.attempt.submission(step.submission.id)
    with step.read() as registry:
        reward = registry.weights.of(submission.id).get(REWARD)
    order = predict_order(step.installation, submission, stored_model(step), lease.id, hardware_of(lease), reward)
    _require_memory(step, order)
    if order.gpu_note:
        step.log(order.gpu_note)
    try:
        endpoint = EndpointInfo.model_validate(run_worker(step, lease, order))
    except TransientError as error:
        _note_cache(step, scale_wanted_in(order, str(error)))
        raise
    _note_cache(step, endpoint.cache_scale)
    with step.write() as registry:
        registry.leases.place(lease, endpoint.model_dump(mode="json", exclude={"url", "cache_scale"}))
        registry.leases.update(lease, url=endpoint.url)
    step.log(f"A {role} endpoint is ready at {endpoint.url}, after {time.monotonic() - started:.1f} s.")
    return endpoint


def _note_cache(step: Step, scale: float | None) -> None:
    """Where the size of the cache could only be estimated, the model's later endpoints go by what vLLM said."""
    submission = step.attempt.submission(step.submission.id)
    if scale and not math.isclose(scale, submission.facts.get("cache_scale") or 0, rel_tol=0.01):
        with step.write() as registry:
            registry.submissions.update(submission, facts={**submission.facts, "cache_scale": scale})
        step.log(
            f"By vLLM's report a sequence takes {scale:.2f} times the estimated cache. Later starts plan with that."
        )


def stored_model(step: Step) -> dict[str, Any]:
    with step.read() as registry:
        weights = registry.weights.of(step.submission.id).get(MODEL)
    if weights:
        return weights
    if step.submission.status is Status.PENDING:
        raise SkippedError(f"{step.submission.id} has no weights yet. Materialize quantized_weights first.")
    raise RefusedError(f"The weights of {step.submission.id} were pruned. Materialize quantized_weights first.")


def conditions_of(step: Step, endpoint: EndpointInfo) -> dict[str, Any]:
    """The hardware on which the endpoint really runs, and its engine."""
    with step.read() as registry:
        leases = [one for one in registry.leases.unreleased() if one.url == endpoint.url and one.in_force]
    if not leases:
        raise TransientError("The endpoint was removed while it was being measured.")
    return leases[-1].conditions


def predict_order(
    installation: Installation,
    submission: Submission,
    weights: dict[str, Any],
    worker: str,
    hardware: str,
    reward_weights: dict[str, Any] | None = None,
) -> Order:
    """Describes the worker that serves a submission. It starts nothing, so `guanaco render` can use it too."""
    names, facts = (submission.id, submission.service_name), ModelFacts.model_validate(submission.facts)
    return planned_order(installation, names, submission.spec, facts, weights, worker, hardware, reward_weights)


def planned_order(
    installation: Installation,
    names: tuple[str, str],
    spec: SubmissionSpec,
    facts: ModelFacts,
    weights: dict[str, Any],
    worker: str,
    hardware: str,
    reward_weights: dict[str, Any] | None,
) -> Order:
    """`names` are the submission's id and its service's name."""
    params, profile = spec.generation_params, spec.quantization
    stored, reward = [{**weights, "loaded_bytes": loaded_bytes(facts, profile, weights["size_bytes"])}], None
    if facts.reward and reward_weights:
        scorer = facts.reward.facts
        formatter = formatter_of(spec.reward_formatter, scorer)
        reward = RewardConfig.fitted(formatter, params, scorer.bos_token_id, scorer.context_length)
        reward.shape = shape_of(scorer)
        stored.append(reward_weights)
    config = PredictorConfig(
        submission_id=names[0],
        service_name=names[1],
        params=params,
        formatter=formatter_of(spec.formatter, facts, spec.chat_template_kwargs),
        parsers=parsers_of(spec, facts),
        unquantized=profile == "f16",
        bos_token_id=facts.bos_token_id,
        vocab_size=facts.vocab_size,
        slots=max(installation.settings.engine_slots or DEFAULT_SLOTS, params.best_of),
        shape=shape_of(facts, profile),
        reward=reward,
    )
    sizes = {one: loaded_bytes(facts, one, quantized_bytes(facts, one, weights["file_format"])) for one in PROFILES}
    smaller = {one: size for one, size in sizes.items() if size < sizes[profile]}
    may_grow = installation.settings.engine_slots is None
    return endpoint_order(installation, config, stored, worker, hardware, may_grow=may_grow, smaller=smaller)


def _require_memory(step: Step, order: Order) -> None:
    free = step.installation.serving.free_memory()
    if free is None or order.memory_bytes <= free:
        return
    if order.local_gpus:
        raise NoRoomError(
            f"Loading the model takes {order.memory_bytes / 1e9:.1f} GB of this machine's own memory, and "
            f"{free / 1e9:.1f} GB is free. Tear down another model."
        )
    raise NoRoomError(
        f"The model needs {order.weights_bytes / 1e9:.1f} GB of memory for its weights and "
        f"{(order.memory_bytes - order.weights_bytes) / 1e9:.1f} GB for its slots, and {free / 1e9:.1f} GB is free. "
        "Tear down another model, or lower GUANACO_ENGINE_SLOTS or max_input_tokens."
    )
