"""What a command makes before models are compared: replies that are current, their results, and the verdicts."""

from collections.abc import Collection, Sequence
from functools import partial

import dagster as dg

from guanaco_assets.defs.launching.loading import own_evaluations
from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import OPPONENTS_TAG, SAMPLING_TAG
from guanaco_assets.lifecycle.evaluations import judged_battles, own
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.correctness import CORRECTNESS
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES, is_enough
from guanaco_assets.lifecycle.leases.steps import Sampling
from guanaco_assets.lifecycle.reconcile.due import settled_kinds
from guanaco_assets.lifecycle.setups import current_setup, setups_now
from guanaco_assets.registry.evaluations import JUDGED, NUMBERS, REPLIES
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.submission.setup import ANSWERED, CONVERSATIONS

_READERS = (COHERENCE, CORRECTNESS, FAMILY_FRIENDLY)


def ensure_replies(
    runs: RunsHere,
    submission_id: str,
    sampling: Sampling = Sampling.IN_TIME,
    since: float = 0,
    among: Collection[str] | None = None,
) -> str | None:
    """Samples a model, and makes the built-in results that it lacks under this setup. Says why its sample is wanting.

    A sample that was asked for before `since` is not current. `among` names the only results that are wanted.
    """
    settings = runs.installation.settings
    wanted = [one for one in _READERS if (among is None or one.name in among) and not one.why_not(settings)]

    def is_sampled() -> bool:
        made = _sample(runs, submission_id)
        return made is not None and made.asked_at >= since and is_enough(made, settings, sampling)

    def lacking() -> list[dg.AssetKey]:
        with runs.installation.registry.read() as registry:
            model, made = registry.submissions.get(submission_id), registry.measurements.of(submission_id)
            settled = settled_kinds(made, model, settings.hardware, setups_now(registry, settings))
        readers = [one for one in wanted if (one.for_hosted or model.has_weights) and one.kind not in settled]
        return [dg.AssetKey(one.name) for one in ([] if is_sampled() else [SAMPLE_REPLIES]) + readers]

    rivals = (REPLIES, *(one.kind for one in _READERS))
    fault = runs.in_turn("score", submission_id, {SAMPLING_TAG: sampling.value}, rivals, lacking, lambda: not lacking())
    return None if is_sampled() else fault or "its replies changed meanwhile. Try again."


def _sample(runs: RunsHere, submission_id: str) -> Measurement | None:
    with runs.installation.registry.read() as registry:
        setup = current_setup(registry, runs.installation.settings, REPLIES)
        return registry.measurements.latest(submission_id, REPLIES, setup)


def ensure_own_evaluations(runs: RunsHere, submission_ids: Sequence[str], named: str | None = None) -> None:
    """Makes each, unless it was made by this code from all the replies that there are.

    One that needs an endpoint may take hours, so it is left to a backfill unless it is the one `named`.
    """
    installation, graph = runs.installation, runs.definitions.resolve_asset_graph()
    assets = {NUMBERS + name: graph.get(dg.AssetKey(name)) for name in own_evaluations(runs.definitions)}
    own.note_code(installation, {kind: asset.code_version for kind, asset in assets.items()})

    def is_current(model: str, kind: str) -> bool:
        with installation.registry.read() as registry:
            setup = current_setup(registry, installation.settings, kind)
            answered = len(registry.replies.shown(model, setup[CONVERSATIONS]))
            return registry.measurements.latest(model, kind, {**setup, ANSWERED: str(answered)}) is not None

    for model in submission_ids:
        for kind, asset in assets.items():
            if kind == NUMBERS + named if named else not asset.pools:
                runs.in_turn(own.JOB, model, {}, [kind], partial(list, [asset.key]), partial(is_current, model, kind))


def judge_battles(runs: RunsHere, submission_id: str, opponents: Sequence[str]) -> str | None:
    return runs.in_turn(judged_battles.JOB, submission_id, {OPPONENTS_TAG: ",".join(opponents)}, [JUDGED])
