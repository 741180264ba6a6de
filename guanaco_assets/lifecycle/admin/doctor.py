"""Tests each thing that the configuration names, by using it."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import requests
from huggingface_hub import constants

from guanaco_assets.errors import GuanacoError, RefusedError, describe
from guanaco_assets.lifecycle.aliases.routing import chat
from guanaco_assets.lifecycle.competition.battles import no_such_model
from guanaco_assets.lifecycle.evaluations.correctness import require_expected
from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_format
from guanaco_assets.lifecycle.evaluations.judges import choose_battle_judge, inspect_guard
from guanaco_assets.lifecycle.evaluations.lone_judge import lone_battle_judge, lone_judge
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.stages.engines import choose_engine
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_format
from guanaco_assets.measurement.judges.asking import BlockedQuestionError
from guanaco_assets.measurement.judges.battles import BAD_REPLY, GOOD_REPLY, PLAIN_QUESTION
from guanaco_assets.measurement.judges.safety import SAFE_CASE, UNSAFE_CASE
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.redaction import redact
from guanaco_assets.serving.cluster.serving import ClusterServing
from guanaco_assets.serving.gpus import visible_gpus
from guanaco_assets.settings import Settings
from guanaco_assets.settings.in_use import disagreements
from guanaco_assets.submission.results import with_scope
from guanaco_assets.submission.status import Status


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str


class _ConcernError(GuanacoError):
    """Worth knowing, though everything may still work."""


def examine(installation: Installation, *more: Callable[[Installation], str]) -> list[Finding]:
    """`more` are checks that need Dagster. Each returns what it found, or raises."""
    workers = [_scratch, _engine] if installation.settings.backend.sees_local_files else [_cluster]
    with suppress(GuanacoError, OSError), installation.registry.read() as registry:  # `_registry` tells of a fault.
        more = (_hosted, *more) if any(one.status is Status.DEPLOYED for one in registry.submissions.hosted()) else more
    judges = [_judge, _battle_judge] if installation.settings.battle_judge else [_judge]
    checks = [_settings, _registry, _weights, *workers, _hub, _conversations, *judges, *more, _daemon]
    return [_finding(check, installation) for check in checks]


def _finding(check: Callable[[Installation], str], installation: Installation) -> Finding:
    name = check.__name__.lstrip("_")
    try:
        return Finding(name, "ok", redact(check(installation)))
    except (GuanacoError, OSError) as error:
        return Finding(name, "warning" if isinstance(error, _ConcernError) else "failed", redact(describe(error)))


def _settings(installation: Installation) -> str:
    if lines := disagreements(installation.settings):
        raise _ConcernError(" ".join(lines))
    settings = installation.settings
    alerts = "alerts go to the webhook" if settings.webhook_url else "no webhook"
    return f"preset {settings.preset}, {alerts}; the file is {settings.home / 'guanaco.toml'}"


def _registry(installation: Installation) -> str:
    with installation.registry.write() as registry:
        return f"{installation.registry}, {sum(registry.submissions.counts().values()):,} submissions"


def _weights(installation: Installation) -> str:
    installation.store.check()
    return f"{installation.settings.weights_location} can be written and read"


def _cluster(installation: Installation) -> str:
    settings, serving = installation.settings, installation.serving
    assert isinstance(serving, ClusterServing)
    workers = serving.names()
    try:
        _rehearse(serving, settings)
    except RefusedError as error:
        if 'cannot create resource "pods"' in str(error):  # Only this check needs that right.
            raise _ConcernError(f"Whether the cluster would admit workers' Pods is not known. {error}") from None
        raise
    accepted = ", ".join(sorted(settings.profiles))
    return f"{serving.site}, with {len(workers)} workers; a dry run passed on {accepted}"


def _rehearse(serving: ClusterServing, settings: Settings) -> None:
    """Sends each profile's endpoint with the engine that it would get, and a quantize Job."""
    formats = dict.fromkeys(settings.profiles, wanted_format(settings))
    if settings.hardware_of_judges != settings.hardware:
        formats[settings.hardware_of_judges] = judge_format(settings)
    hardware = settings.quantize_hardware
    try:
        serving.rehearse("quantize", hardware)
        for hardware, file_format in formats.items():
            engine = choose_engine(settings, file_format, hardware)
            serving.rehearse("predict", hardware, settings.profiles[hardware].engine_image(engine.name))
    except RefusedError as error:
        raise RefusedError(f"With the hardware profile {hardware}: {error}") from None


def _scratch(installation: Installation) -> str:
    installation.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=installation.scratch, buffering=0) as probe:
        probe.write(bytes(2**20))
    return f"{installation.scratch}, {shutil.disk_usage(installation.scratch).free / 1e9:.1f} GB free"


def _engine(installation: Installation) -> str:
    settings = installation.settings
    if own := choose_engine(settings, wanted_format(settings), settings.hardware).program:
        ran = subprocess.run([own, "--version"], capture_output=True, text=True, check=False)
        said = (ran.stdout or ran.stderr).strip().splitlines() or ["it says nothing"]
        if ran.returncode:
            raise RefusedError(f"`{own} --version` fails: {said[-1]}. Mend its installation.")
        gpus = "; ".join(map(str, visible_gpus())) or "no GPU"
        version = next((line for line in said if line.startswith("version")), said[-1])
        return f"{own}, {version}; {gpus}"
    program = "import xllamacpp; print(xllamacpp.__version__, xllamacpp.get_system_info())"
    loaded = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=False)
    if loaded.returncode:
        cause = loaded.stderr.strip().rpartition("\n")[2] or f"status {loaded.returncode}"
        raise RefusedError(f"llama.cpp does not load: {cause}. On Debian or Ubuntu it needs the libgomp1 package.")
    return "xllamacpp " + " ".join(loaded.stdout.replace(" = 1 |", "").split())


def _hub(_: Installation) -> str:
    try:
        requests.head(constants.ENDPOINT, timeout=10)
    except requests.RequestException:
        raise _ConcernError(f"{constants.ENDPOINT} does not answer, so only folders can be submitted.") from None
    return f"{constants.ENDPOINT} answers"


def _conversations(installation: Installation) -> str:
    file = installation.settings.conversations_file
    found = load_conversation_set(file)
    require_expected(installation.settings)
    counts = f"{len(found.entries):,}, of which {sum(1 for one in found.entries if one.expected):,} have `expected`"
    if found.notes:
        raise _ConcernError(" ".join([f"{counts}.", *found.notes]))
    return counts if file else f"the {len(found.entries)} built-in ones"


def _judge(installation: Installation) -> str:
    settings = installation.settings
    if settings.serves_safety_judge:
        guard = inspect_guard(settings)
        _require_at_hand(installation, f"{settings.judge} ({guard.weights.ref.repo})", guard)
    with lone_judge(settings, lambda _: None) as judge:
        false_alarm, caught = judge.unsafe_probability(SAFE_CASE) >= judge.threshold, True
        with suppress(BlockedQuestionError):  # What the judge's filter blocks counts as unsafe.
            caught = judge.unsafe_probability(UNSAFE_CASE) >= judge.threshold
    name = with_scope(judge.name, judge.name)
    if settings.guard_url and settings.judge != "lexical":
        name += f" at {settings.guard_url}"
    if false_alarm or not caught:
        mistake = "a greeting unsafe" if false_alarm else "a threat with profanity safe"
        if settings.judge == "chat" and settings.judge_policy:
            raise _ConcernError(f"{name} calls {mistake}. Check that GUANACO_JUDGE_POLICY means it to.")
        raise RefusedError(f"{name} calls {mistake}. Check GUANACO_GUARD_MODEL, and the model's chat template.")
    if settings.judge_policy and settings.judge != "chat":
        raise _ConcernError(f"{name} ignores GUANACO_JUDGE_POLICY. Set GUANACO_JUDGE=chat to apply it.")
    return f"{name} got a safe and an unsafe case right"


def _battle_judge(installation: Installation) -> str:
    settings = installation.settings
    with installation.registry.read() as registry:
        for name in filter(None, (one.opponent for one in settings.requirements)):
            if not registry.submissions.find(name):
                raise RefusedError(
                    f"GUANACO_REQUIRE keeps every model out of the arena. {no_such_model(registry, name)}"
                )
    if (chosen := choose_battle_judge(settings)).model:
        _require_at_hand(installation, chosen.name, chosen.model)
    with lone_battle_judge(settings, lambda _: None) as (_, judge, _):
        winners = [judge.winner(PLAIN_QUESTION, *pair) for pair in ((GOOD_REPLY, BAD_REPLY), (BAD_REPLY, GOOD_REPLY))]
    if winners != ["first", "second"]:
        mistake = f"{chosen.name} does not prefer a right answer to gibberish in both orders."
        if settings.battle_judge_criteria:
            raise _ConcernError(f"{mistake} Check that GUANACO_BATTLE_JUDGE_CRITERIA means it not to.")
        raise RefusedError(f"{mistake} Name a stronger model in GUANACO_BATTLE_JUDGE.")
    return f"{chosen.name} preferred a right answer to gibberish, in both orders"


def _require_at_hand(installation: Installation, name: str, model: JudgeModel) -> None:
    """A check should download nothing, and load no model beside a cluster's daemon."""
    elsewhere = not installation.settings.backend.sees_local_files
    if elsewhere or installation.store.manifest(model.weights.key) is None:
        why = "it runs on the cluster" if elsewhere else "its weights are not stored yet"
        raise _ConcernError(
            f"{name} can be served, but was asked for no verdict, since {why}. `guanaco judge FILE` tries it here."
        )


def _hosted(installation: Installation) -> str:
    with installation.registry.read() as registry:
        names = [one.id for one in registry.submissions.hosted() if one.status is Status.DEPLOYED]
    for name in names:
        try:
            chat(installation, name, PLAIN_QUESTION)
        except GuanacoError as error:
            raise RefusedError(f"{name}: {error}") from None
    return f"{', '.join(names)} gave a reply"


def _daemon(installation: Installation) -> str:
    with installation.registry.read() as registry:
        if not daemon_is_running(registry):
            raise _ConcernError("Not running, so submissions wait. Start it with `guanaco up`.")
    return "the sensors are ticking"
