"""Chooses the engine for a model's stored weights, and describes the worker that will serve them."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.workers import Order
from guanaco_assets.predictor.engines.commands import CAUSE_PATTERN, command_of, variables_of
from guanaco_assets.predictor.engines.plans import engine_plans
from guanaco_assets.predictor.plan import EngineChoice, ModelShape, PredictorConfig
from guanaco_assets.serving.backend import EngineContainer
from guanaco_assets.serving.gpus import local_gpus
from guanaco_assets.settings import Settings
from guanaco_assets.settings.engines import EngineName
from guanaco_assets.weights.values import ModelFacts
from guanaco_assets.workers.plans import PredictPlan, files_in

_PROGRAM_IN_LLAMA_CPP_IMAGE = "/app/llama-server"


def shape_of(facts: ModelFacts) -> ModelShape:
    return ModelShape(kv_bytes_per_token=facts.kv_bytes_per_token, gpu_splits=facts.gpu_splits)


def choose_engine(settings: Settings, file_format: str, hardware: str) -> EngineChoice:
    """Picks the engine that reads a format of weights.

    The weights decide, so a change of GUANACO_ENGINE leaves earlier models able to run.
    """
    name: EngineName = "llama.cpp" if file_format == "gguf" else "vllm"
    program = settings.vllm_program if name == "vllm" else settings.llama_cpp_program
    options = tuple(shlex.split(settings.vllm_options if name == "vllm" else settings.llama_cpp_options))
    if not settings.on_cluster:
        if program is None:
            return EngineChoice()
        if not shutil.which(program):
            setting = f"GUANACO_{name.upper().replace('.', '_')}_PROGRAM"
            raise RefusedError(f"The engine's program {program} was not found. Install it, or name it in {setting}.")
        return EngineChoice(name=name, program=program, options=options, gpus=sum(local_gpus().values()))
    profile = settings.profiles[hardware]
    if profile.engine_image(name):
        program = program or _PROGRAM_IN_LLAMA_CPP_IMAGE
        return EngineChoice(name=name, program=program, options=options, gpus=profile.gpus, own_container=True)
    if profile.gpus and not profile.image:
        raise RefusedError(
            f"The hardware profile {hardware} has GPUs, which the bundled llama.cpp would leave idle. Set its "
            "llama_cpp_image to llama.cpp's server-cuda image, or set GUANACO_ENGINE=vllm and resubmit."
        )
    return EngineChoice()


def endpoint_order(
    installation: Installation, config: PredictorConfig, stored: Sequence[Mapping[str, Any]], worker: str, hardware: str
) -> Order:
    """Describes the worker that serves stored weights, and the memory and disk that it needs.

    `stored` has the `key`, `size_bytes` and `file_format` of the model's weights, then of any reward model's.
    """
    settings, keys = installation.settings, [one["key"] for one in stored]
    choice = choose_engine(settings, stored[0]["file_format"], hardware)
    plan = PredictPlan(
        predictor=config.model_copy(update={"engine": choice, **installation.predictor_options(hardware)}),
        store=installation.store_location(worker),
        weights_key=keys[0],
        reward_key=keys[1] if config.reward else None,
        prefetched=settings.on_cluster,
    )
    model, *reward = (files_in(plan.store.cache_dir / key, choice.name) for key in keys)
    engines = engine_plans(plan.predictor, model, *reward)
    container = None
    if choice.own_container:
        image = settings.profiles[hardware].engine_image(choice.name)
        assert image
        container = EngineContainer(image, list(map(command_of, engines)), variables_of(engines[0]), CAUSE_PATTERN)
    size = sum(one["size_bytes"] for one in stored)
    cache = sum(one.shape.kv_bytes_per_token * one.slots * one.tokens_per_slot for one in engines)
    return Order(
        "predict",
        plan,
        memory_bytes=size + (0 if choice.gpus else cache),
        disk_bytes=size,
        weights_keys=keys,
        engine=container,
        local_gpus=local_gpus() if choice.gpus and not settings.on_cluster else {},
    )
