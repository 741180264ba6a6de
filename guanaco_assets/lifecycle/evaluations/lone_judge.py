"""The configured judges for a command that has no registry. A model that needs serving is served from this process."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_token
from guanaco_assets.lifecycle.evaluations.judges import (
    choose_battle_judge,
    inspect_guard,
    ready_judge,
    served_judge,
)
from guanaco_assets.lifecycle.installation import Installation, store_of
from guanaco_assets.lifecycle.stages.engines import choose_engine
from guanaco_assets.measurement.background import start_daemon
from guanaco_assets.measurement.judges.battles import BattleJudge
from guanaco_assets.measurement.judges.safety import Judge
from guanaco_assets.predictor.plan import EndpointInfo, ModelFiles, PredictorConfig
from guanaco_assets.predictor.server import serve
from guanaco_assets.settings import Settings
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import QuantizePlan
from guanaco_assets.workers.plans import PredictPlan, files_in


@contextmanager
def lone_judge(settings: Settings, report: Callable[[str], None]) -> Iterator[Judge]:
    """Runs the safety judge for the length of the block."""
    if judge := ready_judge(settings):
        yield judge
        return
    guard = inspect_guard(_here(settings))
    with _serving(_here(settings), guard, report) as endpoint:
        yield served_judge(settings, guard, endpoint)


@contextmanager
def lone_battle_judge(settings: Settings, report: Callable[[str], None]) -> Iterator[tuple[str, BattleJudge, int]]:
    """Runs the battle judge. Gives its name, itself, and how many calls it takes at a time."""
    chosen = choose_battle_judge(_here(settings))
    serving = _serving(_here(settings), chosen.model, report) if chosen.model else nullcontext()
    with serving as endpoint:
        yield chosen.name, chosen.connect(endpoint), chosen.at_once(endpoint)


def _here(settings: Settings) -> Settings:
    """A cluster's engines are in images, so this machine uses the bundled one."""
    bundled = {"serving": "local", "engine": "llama.cpp", "llama_cpp_program": None}
    return settings if settings.backend.sees_local_files else settings.model_copy(update=bundled)


@contextmanager
def _serving(settings: Settings, model: JudgeModel, report: Callable[[str], None]) -> Iterator[EndpointInfo]:
    """Its weights go into the store, where runs find them too."""
    weights = model.weights
    engine = choose_engine(settings, weights.file_format, settings.hardware)
    parent = settings.scratch_dir or settings.home
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="judge-", dir=parent) as work:
        store = store_of(settings, Path(work, "weights"))
        plan = QuantizePlan(
            ref=weights.ref,
            facts=weights.facts,
            profile=weights.profile,
            file_format=weights.file_format,
            key=weights.key,
            writer=f"judge-{secrets.token_hex(6)}",
            store=store,
            download_dir=Path(work, "download"),
            scratch_dir=Path(work, "scratch"),
            token=judge_token(settings),
        )
        if not (check := quantize(plan, report).check).passed:
            raise RefusedError(f"The judge's model {weights.ref.repo}: {check.reason}")
        files = files_in(open_store(store).fetch(weights.key), engine.name)
        size_bytes = sum(file.stat().st_size for file in files.weights.parent.iterdir())
        served = model.order(Installation(settings), size_bytes, plan.writer, settings.hardware).plan
        assert isinstance(served, PredictPlan)
        with _endpoint(served.predictor, files) as endpoint:
            yield endpoint


@contextmanager
def _endpoint(config: PredictorConfig, files: ModelFiles) -> Iterator[EndpointInfo]:
    ready: Future[EndpointInfo] = Future()
    done = threading.Event()

    async def serve_until_done() -> None:
        serving = asyncio.create_task(serve(config, files, ready.set_result))
        while not (serving.done() or done.is_set()):
            await asyncio.wait([serving], timeout=0.1)
        if serving.done():
            serving.result()  # Raises why it ended. Otherwise the end of the loop cancels it.

    ended = start_daemon(lambda: asyncio.run(serve_until_done()))
    try:
        outcomes: list[Future[Any]] = [ready, ended]
        wait(outcomes, return_when=FIRST_COMPLETED)
        if ended.done():
            ended.result()
        yield ready.result()
    finally:
        done.set()
        wait([ended])
