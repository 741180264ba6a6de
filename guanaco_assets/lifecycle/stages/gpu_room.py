"""Decides how many slots an endpoint gets on its GPUs, and refuses a model for which they have no room."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guanaco_assets.errors import NoRoomError, RefusedError
from guanaco_assets.predictor.engines.memory import USABLE_SHARE, Share, gpu_share
from guanaco_assets.predictor.plan import EnginePlan
from guanaco_assets.serving.gpus import Gpu
from guanaco_assets.settings.engines import DEFAULT_SLOTS

MOST_SLOTS = 256  # llama.cpp's limit.


@dataclass(frozen=True)
class Demand:
    """An endpoint's engines at a given number of slots, and the bytes of each one's weights."""

    engines: Callable[[int], Sequence[EnginePlan]]
    weights: Sequence[int]
    best_of: int

    def at(self, slots: int) -> Share:
        shares = map(gpu_share, self.engines(slots), self.weights)
        return Share(*map(sum, zip(*shares, strict=True)))


class Room(NamedTuple):
    slots: int
    note: str  # For the submission's log.


def find_room(
    demand: Demand, gpus: Sequence[Gpu], wanted: int | None, *, sharers: int, smaller: Mapping[str, int]
) -> Room:
    """The slots that are `wanted`, or else as many whole requests as fit.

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
    return Room(slots, note)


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
