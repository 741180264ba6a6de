"""Chooses what `guanaco run` makes, in which order, and what it holds the model to."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import dagster as dg

from guanaco_assets.defs.launching.loading import own_evaluations
from guanaco_assets.defs.names import BUILT_IN
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.correctness import CORRECTNESS
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.judged_battles import JUDGED_BATTLES
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.evaluations.opponents import comparable
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.views.release_gate import NOTHING_TO_COMPARE, ReleaseGate
from guanaco_assets.redaction import printable
from guanaco_assets.requirements import Requirement, require_known_evaluations
from guanaco_assets.submission.record import Record
from guanaco_assets.validation import nearest

_FIRST = (COHERENCE.name, SAMPLE_REPLIES.name, CORRECTNESS.name)  # They cost least, and decide most.


class Planned(NamedTuple):
    asset: str
    job: str
    reads_replies: bool
    is_own: bool = False


class RunPlan(NamedTuple):
    steps: list[Planned]
    gate: ReleaseGate

    def lacks_a_result(self, record: Record) -> bool:
        """Of those whose failure fails any run. The others fail it only through the gate."""
        results = {
            LATENCY.name: record.latencies,
            FAMILY_FRIENDLY.name: record.family_friendly,
            SAMPLE_REPLIES.name: record.sample_replies,
            CORRECTNESS.name: CORRECTNESS.name not in record.measurement_errors,
        }
        return not all(results.get(one.asset, True) for one in self.steps)


def plan_run(
    installation: Installation,
    definitions: dg.Definitions,
    requirements: Sequence[Requirement],
    skipped: Collection[str],
    baseline: str | None,
    margin: float | None,
) -> RunPlan:
    settings, graph = installation.settings, definitions.resolve_asset_graph()
    require_known_evaluations(requirements, own_evaluations(definitions), "--require")
    teams = {name: graph.get(dg.AssetKey(name)) for name in own_evaluations(definitions)}
    need_endpoint = {name for name, asset in teams.items() if asset.pools}
    # The latency table is the dearest, and the only one that needs no replies.
    built_in = [Planned(one.name, one.job or "score", one is not LATENCY) for one in BUILT_IN]
    built_in.sort(key=lambda one: not one.reads_replies)
    readers, askers = (
        [
            Planned(name, own.JOB, dg.AssetKey(SAMPLE_REPLIES.name) in asset.parent_keys, is_own=True)
            for name, asset in teams.items()
            if (name in need_endpoint) is asks
        ]
        for asks in (False, True)
    )
    steps = _without([*readers, *built_in, *askers], skipped)
    left_out = {one.name: why for one in BUILT_IN if (why := one.why_not(settings))}
    made = [one for one in steps if one.asset not in left_out]
    for one in requirements:
        if one.source in left_out:
            raise RefusedError(f"--require {one}: {left_out[one.source]}")
        if one.source in {*teams, *(it.asset for it in built_in)} - {it.asset for it in made}:
            raise RefusedError(f"--require {one} needs {one.source}, which --skip leaves out. Drop one of the two.")

    # Found before the new model is stored, since it may take the same name.
    with installation.registry.read() as registry:
        given = filter(None, [baseline, *(one.opponent for one in requirements)])
        rivals = {name: comparable(registry, id_meant(registry, name)) for name in given}
    measures = [one.asset for one in made if one.is_own or one.asset in (CORRECTNESS.name, JUDGED_BATTLES.name)]
    old = rivals[baseline] if baseline else None
    compared = [asset for asset in measures if old and (old.has_weights or asset not in need_endpoint)]
    if old and not compared:
        fix = f"It was given {old.conversations_file} before: name that in --conversations."
        is_forgotten = old.conversations_file and not settings.conversations_file
        raise RefusedError(
            f"There is no measure to compare with {old.id} on. {fix if is_forgotten else NOTHING_TO_COMPARE}"
        )
    gate = ReleaseGate(
        requirements,
        {name: one.id for name, one in rivals.items() if any(it.opponent == name for it in requirements)},
        settings.require_coherent and COHERENCE.name not in skipped,
        old.id if old else None,
        margin,
        compared,
        [asset for asset in measures if old and asset not in compared],
    )
    # `correctness` is made even with nothing to score, and then says so.
    first = [one for one in steps if one.asset in _FIRST]
    then = sorted((one for one in made if one not in first), key=lambda one: not gate.depends_on(one.asset))
    return RunPlan(first + then, gate)


def _without(steps: Sequence[Planned], skipped: Collection[str]) -> list[Planned]:
    known = [one.asset for one in steps]
    for name in skipped:
        if name not in known:
            guess = nearest(name, known)
            fix = f"Did you mean {guess}?" if guess else f"These can be skipped: {', '.join(known)}."
            raise RefusedError(f"--skip: there is no evaluation named {printable(name)}. {fix}")
    kept = [one for one in steps if one.asset not in skipped]
    if SAMPLE_REPLIES.name in skipped and (readers := [one.asset for one in kept if one.reads_replies]):
        raise RefusedError(f"Other assets need {SAMPLE_REPLIES.name}. Keep it, or add --skip {','.join(readers)}.")
    return kept
