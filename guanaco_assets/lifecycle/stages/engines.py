"""Chooses the engine for a model's stored weights and its slots on the GPUs, and describes its worker."""

import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guanaco_assets.errors import NoRoomError, RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.workers import Order
from guanaco_assets.predictor.engines.commands import CAUSE_PATTERN, command_of, engine_plans, variables_of
from guanaco_assets.predictor.engines.memory import (
    GIB,
    USABLE_SHARE,
    Share,
    bytes_wanted_in,
    cache_bytes,
    cache_scale,
    gpu_share,
    is_left_to_the_operator,
    slots_in_host_memory,
)
from guanaco_assets.predictor.plan import EngineChoice, EnginePlan, ModelShape, PredictorConfig
from guanaco_assets.serving.backend import EngineContainer
from guanaco_assets.serving.gpus import Gpu, gpus_of, visible_gpus
from guanaco_assets.settings import Settings
from guanaco_assets.settings.engines import DEFAULT_SLOTS, EngineName
from guanaco_assets.weights.values import ModelFacts
from guanaco_assets.workers.plans import PredictPlan, files_in

_PROGRAM_IN_LLAMA_CPP_IMAGE = "/app/llama-server"
# Weights for a GPU pass through the host's memory a tensor at a time, and the largest is an embedding.
_IN_TRANSIT_BYTES = 3 * GIB
_UNTIL_VLLM_REPORTS = 1.25  # The margin on an estimate of the cache.
MOST_SLOTS = 256  # llama.cpp's limit.


def shape_of(facts: ModelFacts, profile: str = "f16") -> ModelShape:
    shape = ModelShape.model_validate(facts, from_attributes=True)
    if facts.ready_format == "safetensors":
        shape.cache_scale = facts.cache_scale or _UNTIL_VLLM_REPORTS
        shape.quantized_at_loading = facts.is_quantized_at_loading(profile)
    return shape


def choose_engine(settings: Settings, file_format: str, hardware: str) -> EngineChoice:
    """Picks the engine that reads a format of weights.

    The weights decide, so a change of GUANACO_ENGINE leaves earlier models able to run.
    """
    name: EngineName = "llama.cpp" if file_format == "gguf" else "vllm"
    program = settings.vllm_program if name == "vllm" else settings.llama_cpp_program
    options = tuple(shlex.split(settings.vllm_options if name == "vllm" else settings.llama_cpp_options))
    if not (profile := settings.profile_of(hardware)):
        if program is None:
            return EngineChoice()
        if not shutil.which(program):
            setting = f"GUANACO_{name.upper().replace('.', '_')}_PROGRAM"
            raise RefusedError(f"The engine's program {program} was not found. Install it, or name it in {setting}.")
        return EngineChoice(name=name, program=program, options=options, gpus=len(visible_gpus()))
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
    installation: Installation,
    config: PredictorConfig,
    stored: Sequence[Mapping[str, Any]],
    worker: str,
    hardware: str,
    *,
    may_grow: bool = False,
    smaller: Mapping[str, int] | None = None,
) -> Order:
    """Describes the worker that serves stored weights, and the memory and disk that it needs.

    `stored` has the `key`, `size_bytes` and `file_format` of the model's weights, then of any reward model's, and
    `loaded_bytes` if the engine holds fewer. On GPUs the config's slots are lowered to what fits or, if they
    `may_grow`, raised to it. Without GPUs, a long context gets fewer of those that `may_grow`.
    """
    settings, keys = installation.settings, [one["key"] for one in stored]
    sizes = [one.get("loaded_bytes", one["size_bytes"]) for one in stored]
    choice, store = choose_engine(settings, stored[0]["file_format"], hardware), installation.store_location(worker)
    profile = settings.profile_of(hardware)
    gpus = (gpus_of(profile) if profile else visible_gpus()) if choice.gpus else []
    choice.gpu_bytes = max((gpu.total_bytes for gpu in gpus), default=0)
    choice.computes_fp8 = all(gpu.computes_fp8 for gpu in gpus)
    config = config.model_copy(update={"engine": choice, **installation.predictor_options(hardware)})
    files = [files_in(store.cache_dir / key, choice.name) for key in keys]

    def engines_at(slots: int) -> list[EnginePlan]:
        return engine_plans(config.model_copy(update={"slots": slots}), *files)

    note, all_on_gpus = None, bool(gpus) and not is_left_to_the_operator(choice)
    if all_on_gpus and all(gpu.total_bytes for gpu in gpus):
        demand, wanted = Demand(engines_at, sizes, config.params.best_of), None if may_grow else config.slots
        sharers = 1 if profile else settings.max_live + settings.max_temporary
        config.slots, note = find_room(demand, gpus, wanted, sharers=sharers, smaller=smaller or {})
    elif may_grow and not gpus:
        config.slots = slots_in_host_memory(engines_at(config.slots)[0])
    engines, container = engines_at(config.slots), None
    if profile and (image := profile.engine_image(choice.name)):
        container = EngineContainer(image, list(map(command_of, engines)), variables_of(engines[0]), CAUSE_PATTERN)
    in_host = sum(sizes) + (0 if gpus else sum(map(cache_bytes, engines)))
    reward_key, prefetched = keys[1] if config.reward else None, not settings.backend.sees_local_files
    return Order(
        "predict",
        PredictPlan(predictor=config, store=store, weights_key=keys[0], reward_key=reward_key, prefetched=prefetched),
        memory_bytes=sum(min(size, _IN_TRANSIT_BYTES) for size in sizes) if all_on_gpus else in_host,
        disk_bytes=sum(one["size_bytes"] for one in stored),
        weights_bytes=sum(sizes),
        weights_keys=keys,
        engine=container,
        local_gpus={} if profile else Counter(gpu.name for gpu in gpus),
        gpu_note=note,
    )


def scale_wanted_in(order: Order, failure: str) -> float | None:
    """The `cache_scale` that vLLM asked for, if that is why the order's endpoint did not start."""
    assert isinstance(order.plan, PredictPlan)
    config, wanted = order.plan.predictor, bytes_wanted_in(failure)
    if not (wanted and config.shape.is_estimated) or is_left_to_the_operator(config.engine):
        return None
    files = files_in(Path())
    return cache_scale(engine_plans(config, files, files)[0], wanted)


@dataclass(frozen=True)
class Demand:
    """An endpoint's engines at a given number of slots, and the bytes of each one's weights."""

    engines: Callable[[int], Sequence[EnginePlan]]
    weights: Sequence[int]
    best_of: int

    def at(self, slots: int) -> Share:
        shares = map(gpu_share, self.engines(slots), self.weights)
        return Share(*map(sum, zip(*shares, strict=True)))


def find_room(
    demand: Demand, gpus: Sequence[Gpu], wanted: int | None, *, sharers: int, smaller: Mapping[str, int]
) -> tuple[int, str]:
    """The slots that are `wanted`, or else as many whole requests as fit, and a note for the submission's log.

    Up to `sharers` endpoints may use these GPUs at once. `smaller` has the size of the model's weights at each lower
    quantization, for the mend.
    """
    evenly = demand.engines(demand.best_of)[0].choice.name == "vllm"
    total = _of_each([gpu.total_bytes for gpu in gpus], evenly)
    free = _of_each([gpu.free_bytes for gpu in gpus], evenly) - total * (1 - USABLE_SHARE)
    least, usable = demand.at(demand.best_of), total * USABLE_SHARE
    if sum(least) > usable:
        raise RefusedError(
            f"{_needs(least, gpus)}, and {usable / 1e9:.1f} GB can be used. {_mend(demand, usable, smaller)}"
        )
    if sum(least) > free:
        raise NoRoomError(
            f"{_needs(least, gpus)}, and {max(free, 0) / 1e9:.1f} GB is free to use. "
            "Tear down another model, or stop what else `nvidia-smi` lists."
        )
    # An equal share, with as many endpoints like it as could run. One of those is the copy on which it is profiled,
    # for which the operator's own number leaves room too.
    like_it = int(usable // sum(demand.at(max(DEFAULT_SLOTS, demand.best_of))))
    copies = 1 if 2 * sum(least) > usable else min(sharers, 2 if wanted else max(like_it, 2))
    limit = min(free, usable / copies)
    whole_requests = range((wanted or MOST_SLOTS) // demand.best_of * demand.best_of, 0, -demand.best_of)
    choices = [wanted, *whole_requests] if wanted else whole_requests
    slots = next((slots for slots in choices if sum(demand.at(slots)) <= limit), demand.best_of)
    note = f"With {slots} slots it needs about {sum(demand.at(slots)) / 1e9:.1f} GB of each GPU."
    if wanted and slots < wanted:
        note += f" There is no room for {wanted}."
    return slots, note


def _of_each(sizes: Sequence[int], evenly: bool) -> float:
    """vLLM gives every GPU the same share, and llama.cpp gives more layers to one with more room."""
    return min(sizes) if evenly else sum(sizes) / len(sizes)


def _needs(least: Share, gpus: Sequence[Gpu]) -> str:
    names = " and ".join(dict.fromkeys(gpu.name for gpu in gpus))
    weights, cache, working = (f"{size / 1e9:.1f}" for size in least)
    return (
        f"The model needs {sum(least) / 1e9:.1f} GB on {'each' if len(gpus) > 1 else 'the'} GPU ({names}): "
        f"{weights} for its weights, {cache} for one request's attention cache and about {working} to work in"
    )


def _mend(demand: Demand, usable: float, smaller: Mapping[str, int]) -> str:
    mends, least = [], demand.at(demand.best_of)
    for profile, size in sorted(smaller.items(), key=lambda one: -one[1]):
        lighter = Demand(demand.engines, [size, *demand.weights[1:]], demand.best_of)
        if sum(lighter.at(demand.best_of)) <= usable:
            mends.append(f"submit it with `quantization: {profile}`")
            break
    if least.weights + least.working < usable:
        mends.append("lower max_input_tokens, max_output_tokens or best_of")
    said = ", or ".join([*mends, "give it more GPUs or larger ones"])
    return f"{said[0].upper()}{said[1:]}."
