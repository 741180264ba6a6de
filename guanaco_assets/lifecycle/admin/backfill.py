"""Chooses the models that a backfill of one evaluation covers, and says which of them it has yet to measure."""

from collections.abc import Sequence
from typing import NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.replies import is_enough
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.setups import conversations_now, not_coherent
from guanaco_assets.registry.evaluations import COHERENCE, REPLIES, Expected, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.setup import fits
from guanaco_assets.submission.status import Status


class Backfill(NamedTuple):
    evaluation: Expected
    hardware: str | None  # As it was asked for.
    submission_ids: list[str]
    left_out: dict[str, int]  # How many models, by why.
    started_at: float


def plan_backfill(
    installation: Installation,
    evaluation: Expected,
    named: Sequence[str],
    *,
    again: bool = False,
    before: float | None = None,
    hardware: str | None = None,
) -> Backfill:
    """Covers the `named`, or else all that need the result. With `again`, all that can have it need it.

    `before` and `hardware` keep only those that have no result since then, on that hardware.
    """
    settings, kind = installation.settings, evaluation.kind
    if hardware and kind != Purpose.PROFILE:
        raise RefusedError(
            f"Only latency_table is measured on chosen hardware. Leave --hardware out for {asset_of(kind)}."
        )
    on = installation.known_hardware(hardware)
    with installation.registry.read() as registry:
        models = [registry.submissions.get(one) for one in dict.fromkeys(id_meant(registry, given) for given in named)]
        for model in models:
            if fault := _why_not(registry, settings, evaluation, model):
                raise RefusedError(fault)
        if not named:
            models = [one for one in _everyone(registry) if not _why_not(registry, settings, evaluation, one)]
        ids, reasons = [one.id for one in models], {}
        if before is not None or hardware:
            reasons["measured already"] = {one for one in ids if _is_measured(registry, one, kind, on, before or 0)}
        elif not (named or again):
            current = {one for one in ids if _is_current(registry, settings, evaluation, one, on)}
            reasons["with a current result"] = current
            if settings.require_coherent and kind != COHERENCE:
                reasons["not coherent"] = {
                    one for one in ids if one not in current and not_coherent(registry, settings, [one])
                }
    chosen = [one for one in ids if not any(one in models for models in reasons.values())]
    return Backfill(evaluation, hardware, chosen, {why: len(ids) for why, ids in reasons.items() if ids}, registry.now)


def not_measured(installation: Installation, backfill: Backfill) -> list[str]:
    kind, on = backfill.evaluation.kind, installation.known_hardware(backfill.hardware)
    with installation.registry.read() as registry:
        return [
            one for one in backfill.submission_ids if not _is_measured(registry, one, kind, on, backfill.started_at)
        ]


def _everyone(registry: Transaction) -> list[Submission]:
    """Oldest first."""
    models = (one for status in Status for one in registry.submissions.longest_in(status))
    return sorted(models, key=lambda one: one.created_at)


def _why_not(registry: Transaction, settings: Settings, evaluation: Expected, model: Submission) -> str | None:
    is_latency, asset = evaluation.kind == Purpose.PROFILE, asset_of(evaluation.kind)
    if not (model.has_weights or evaluation.for_hosted):
        fix = "Measure it with `guanaco profile URL`." if is_latency else f"Only models served here get {asset}."
        return f"{model.id} is a hosted competitor. {fix}"
    cannot = f"{model.id} is {model.status}, and cannot be {'profiled' if is_latency else 'measured'}"
    if model.status is Status.PENDING and not is_latency:
        return f"{cannot} until it is deployed. Follow it with `guanaco logs -f {model.id}`."
    if model.status is not Status.FAILED:
        can_reply = registry.weights.model_key(model.id) if model.has_weights else model.status is Status.DEPLOYED
        if can_reply or (evaluation.reads_replies and _has_sample(registry, settings, model.id)):
            return None
    if not model.has_weights:
        return (
            f"{cannot}: it is not called, and lacks replies to these conversations. Run `guanaco redeploy {model.id}`."
        )
    return f"{cannot}: that takes stored weights and a model that has not failed. See `guanaco show {model.id}`."


def _has_sample(registry: Transaction, settings: Settings, model: str) -> bool:
    sample = registry.measurements.sample(model, conversations_now(registry, settings) or "")
    return bool(sample and is_enough(sample, settings))


def _is_current(registry: Transaction, settings: Settings, evaluation: Expected, model: str, hardware: str) -> bool:
    if (evaluation.reads_replies or evaluation.kind == REPLIES) and not _has_sample(registry, settings, model):
        return False
    return any(fits(one.setup, evaluation.setup) for one in _results(registry, model, evaluation.kind, hardware))


def _is_measured(registry: Transaction, model: str, kind: str, hardware: str, since: float) -> bool:
    return any(one.at >= since for one in _results(registry, model, kind, hardware))


def _results(registry: Transaction, model: str, kind: str, hardware: str) -> list[Measurement]:
    """Only a latency table depends on the hardware."""
    return [
        one
        for one in registry.measurements.of(model)
        if one.kind == kind and one.result is not None and (kind != Purpose.PROFILE or one.hardware_name == hardware)
    ]
