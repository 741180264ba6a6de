"""Chooses the models that a backfill of latency tables covers."""

from collections.abc import Sequence

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.submission.status import Status


def choose_for_reprofile(
    installation: Installation, named: Sequence[str], before: float | None, hardware: str | None
) -> tuple[list[str], float]:
    """Returns the ids to profile, which are all that qualify if none is named, and the registry's time now."""
    on = installation.known_hardware(hardware)
    with installation.registry.read() as registry:
        named = [id_meant(registry, given) for given in named]
        for submission in map(registry.submissions.get, named):
            if not submission.has_weights:
                raise RefusedError(f"{submission.id} is a hosted competitor. Measure it with `guanaco profile URL`.")
            if submission.status is Status.FAILED or not registry.weights.model_key(submission.id):
                raise RefusedError(
                    f"{submission.id} is {submission.status}, and cannot be profiled: that takes stored weights "
                    f"and a model that has not failed. See `guanaco show {submission.id}`."
                )
        candidates = list(dict.fromkeys(named)) or registry.weights.servable()
        done = registry.measurements.profiled(before, on) if before is not None or hardware else set()
    return [one for one in candidates if one not in done], registry.now


def not_profiled_since(
    installation: Installation, submission_ids: Sequence[str], since: float, hardware: str | None
) -> list[str]:
    with installation.registry.read() as registry:
        profiled = registry.measurements.profiled(since, installation.known_hardware(hardware))
    return [one for one in submission_ids if one not in profiled]
