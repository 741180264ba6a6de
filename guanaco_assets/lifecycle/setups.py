"""The setup that each kind of result has now, by the settings and by what was loaded last."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.registry.evaluations import COHERENCE, CORRECTNESS, JUDGED, NUMBERS, REPLIES
from guanaco_assets.registry.judged import JudgeInUse
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.ranking import Basis
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import LEXICAL
from guanaco_assets.submission.setup import CODE, CONVERSATIONS, EXPECTED, JUDGE, NONE, REFERENCES, TARGET, Setup

_DEPENDS_ON: dict[str, tuple[str, ...]] = {
    REPLIES: (CONVERSATIONS,),
    COHERENCE: (CONVERSATIONS, REFERENCES),
    CORRECTNESS: (CONVERSATIONS, EXPECTED),
    Purpose.PROFILE: (CONVERSATIONS, TARGET),
    Purpose.SCORE: (CONVERSATIONS, JUDGE),
    JUDGED: (CONVERSATIONS, JUDGE),
}


def _parts_of(kind: str) -> tuple[str, ...]:
    return (CONVERSATIONS, EXPECTED, CODE) if kind.startswith(NUMBERS) else _DEPENDS_ON.get(kind, ())


def chosen_setup(settings: Settings, kind: str) -> dict[str, str]:
    """The parts that the settings alone decide. It needs no registry, and no word from the hub."""
    parts, known = _parts_of(kind), {TARGET: settings.latency_target}
    if JUDGE in parts and (judge := judge_setup(settings) if kind == JUDGED else safety_judge(settings)):
        known[JUDGE] = judge
    with suppress(RefusedError, OSError):  # A server that only shows results need not have the file.
        version, references, expected = current_set(settings.conversations_file)
        known |= {CONVERSATIONS: version, REFERENCES: str(min(references, settings.score_min_samples))}
        known[EXPECTED] = expected or NONE
    return {part: known[part] for part in parts if part in known}


def current_setup(registry: Transaction, settings: Settings, kind: str) -> Setup:
    """What the settings leave open, such as a served judge's commit or an evaluation's code, is as last loaded."""
    setup = chosen_setup(settings, kind)
    for part in _parts_of(kind):
        if part == JUDGE and kind == JUDGED:
            if in_use := current_judge(registry, settings):
                setup[JUDGE] = in_use.name
        elif (part == JUDGE or part not in setup) and (
            version := registry.evaluations.version_of(kind if part == CODE else setup.get(part, part))
        ):
            setup[part] = version
    return setup


def setups_now(registry: Transaction, settings: Settings) -> Callable[[str], Setup]:
    """By kind, for many models within one transaction."""
    return cache(partial(current_setup, registry, settings))


def conversations_now(registry: Transaction, settings: Settings) -> str | None:
    """The version of the conversation set. None if the file is not here, and no model has answered any."""
    return current_setup(registry, settings, REPLIES).get(CONVERSATIONS)


def settings_for(
    registry: Transaction, settings: Settings, submissions: Sequence[Submission], kind: str | None = None
) -> Settings:
    """With the file that `--conversations` last gave these models, in place of the built-in set.

    A model that has also answered the built-in set keeps it, unless it is seen beside others that were given that file.
    Correctness is always that of the file, since the built-in set has no expected answers.
    """
    files = {one.conversations_file for one in submissions} - {None}
    if settings.conversations_file or len(files) != 1:
        return settings
    file, built_in = Path(str(files.pop())), current_set(None).version
    undecided = (
        one for one in submissions if not (kind == CORRECTNESS or (one.conversations_file and submissions[1:]))
    )
    if not os.access(file, os.R_OK) or any(registry.measurements.sample(one.id, built_in) for one in undecided):
        return settings
    return settings.model_copy(update={"conversations_file": file})


def safety_judge(settings: Settings) -> str:
    """As a score names it, but for the commit of a model that Guanaco serves."""
    if settings.judge != "chat":
        return LEXICAL if settings.judge == LEXICAL else f"guard ({settings.guard_model})"
    from guanaco_assets.measurement.judges.safety import policy_version  # Brings an HTTP client.

    return f"chat ({settings.guard_model}, policy {policy_version(settings.judge_policy)})"


def judge_setup(settings: Settings) -> str | None:
    """Stands for the settings that choose the battle judge."""
    if not settings.battle_judge:
        return None
    from guanaco_assets.measurement.judges.battles import prompt_version  # Brings an HTTP client.

    chosen_by = (settings.battle_judge, bool(settings.battle_judge_url), prompt_version(settings.battle_judge_criteria))
    return hashlib.sha256(repr(chosen_by).encode()).hexdigest()[:12]


def current_judge(registry: Transaction, settings: Settings) -> JudgeInUse | None:
    """Whose verdicts count: the configured judge's, or with none the last used, on the current conversations."""
    return registry.judged.latest(judge_setup(settings), conversations_now(registry, settings))


def ranking_basis(registry: Transaction, settings: Settings) -> Basis:
    scored = current_setup(registry, settings, Purpose.SCORE)
    return Basis(settings.hardware, settings.latency_target, scored.get(CONVERSATIONS, ""), scored[JUDGE])


def not_coherent(registry: Transaction, settings: Settings, submission_ids: Collection[str]) -> set[str]:
    return registry.measurements.failing(COHERENCE, submission_ids, current_setup(registry, settings, COHERENCE))
