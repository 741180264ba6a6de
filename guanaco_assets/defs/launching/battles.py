"""Makes, from a command, the replies and verdicts that a comparison lacks."""

from collections.abc import Sequence

import dagster as dg

from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import OPPONENTS_TAG
from guanaco_assets.lifecycle.evaluations import judged_battles
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.opponents import references
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.views.replies import has_sample
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.registry.evaluations import JUDGED, REPLIES
from guanaco_assets.submission.status import Status


def ensure_replies(runs: RunsHere, submission_id: str) -> str | None:
    """Samples a model, unless it has replies, and scores it if that was never tried. Says why it has none."""
    version = load_conversation_set(runs.installation.settings.conversations_file).version

    def is_sampled() -> bool:
        with runs.installation.registry.read() as registry:
            return has_sample(registry, submission_id, version)

    def lacking() -> list[dg.AssetKey]:
        with runs.installation.registry.read() as registry:
            has_weights = registry.submissions.get(submission_id).has_weights
            tried = {one.kind for one in registry.measurements.of(submission_id) if one.final}
        readers = [one for one in (COHERENCE, FAMILY_FRIENDLY) if one.for_hosted or has_weights]
        return [dg.AssetKey(one.name) for one in (SAMPLE_REPLIES, *readers) if one.kind not in tried - {REPLIES}]

    rivals = (REPLIES, COHERENCE.kind, FAMILY_FRIENDLY.kind)
    fault = runs.in_turn("score", submission_id, {}, rivals, lacking, is_sampled)
    return None if is_sampled() else fault


def judge_battles(runs: RunsHere, submission_id: str, opponents: Sequence[str]) -> str | None:
    return runs.in_turn(judged_battles.JOB, submission_id, {OPPONENTS_TAG: ",".join(opponents)}, [JUDGED])


def prepare_battles(runs: RunsHere, step: Step, opponents: Sequence[str], tags: dict[str, str]) -> None:
    """With no daemon, nothing else makes a hosted competitor's replies."""
    with step.read() as registry:
        usual = [one.id for one in references(registry, step.settings) if one.status is not Status.PENDING]
    for name in dict.fromkeys([*opponents, *usual]):
        step.show(f"getting the replies of {name}")
        if name != step.submission.id and (fault := ensure_replies(runs, name)):
            step.log(f"{name} gave no replies to compare with: {fault}", "WARNING")
    step.show("")
    if unusual := [name for name in opponents if name not in usual]:
        runs.execute(judged_battles.JOB, step.submission.id, {**tags, OPPONENTS_TAG: ",".join(unusual)})
