"""Works out which tensor each of a module's pairs of factors changes, and which way round their product lies."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter import stacks
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, OTHER_BASE, LoraConfig, matching_deadline
from guanaco_assets.weights.adapter.places import Place, Places
from guanaco_assets.weights.adapter.saved import Factors
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.reading import Product

_MOST_IN_A_MODULE = 4


def no_place(tensor: SourceTensor, label: str) -> RefusedError:
    return RefusedError(f"{label} holds {tensor.name[:120]}, which its base has no place for. {OTHER_BASE}")


class Targets:
    def __init__(self, places: Places, lora: LoraConfig, conv1d: Collection[str], model_type: str, label: str) -> None:
        self._places, self._lora, self._conv1d, self._label = places, lora, conv1d, label
        self._model_type = model_type
        self.warnings: set[str] = set()
        self._parameters = frozenset(lora.target_parameters or ())
        # In the order in which transformers' experts declare them, which is that in which peft wraps them.
        leaves = {name.rpartition(".")[2] for name in self._parameters}
        self._leaves = sorted(leaves, key=lambda leaf: (leaf.startswith("down"), leaf))[:100]
        self._deadline = matching_deadline()

    def products(self, module: str, pairs: Sequence[Factors]) -> list[tuple[Place, Product]]:
        names = (name for leaf in self._leaves if self._is_targeted(name := f"{module}.{leaf}"))
        if parameters := {name: place.as_stack() for name in names if (place := self._places.find(name))}:
            return self._of_parameters(parameters, pairs)
        # An expert of its own is no slice of a stack that is kept the other way round.
        is_turned = ".experts." in module and self._model_type in stacks.MARKED_AS_TRANSPOSED
        if len(pairs) > 1 or is_turned or not (place := self._places.find(f"{module}.weight")):
            raise no_place(pairs[0].a, self._label)
        transposed = pairs[0].of_embedding or place.parts[0].name in self._conv1d
        if not _fits(pairs[0], place.shape, transposed):
            raise self._misfit(pairs[0], place)
        return [(place, self._product(module, pairs[0], transposed, 1))]

    def _is_targeted(self, name: str) -> bool:
        words = name.split(".")[-20:]
        return any(".".join(words[first:]) in self._parameters for first in range(len(words)))

    def _of_parameters(self, parameters: dict[str, Place], pairs: Sequence[Factors]) -> list[tuple[Place, Product]]:
        """Nothing saved says which pair is whose, nor which way round. Shapes tell both, unless a stack is square."""
        if len(pairs) != len(parameters) or len(pairs) > _MOST_IN_A_MODULE or self._lora.use_dora:
            raise RefusedError(
                f"{pairs[0].a.name[:120]} in {self._label} does not fit target_parameters in {ADAPTER_CONFIG_FILE}. "
                "Save the adapter again."
            )
        stacked = any(len(place.shape) == 3 for place in parameters.values())
        expected = stacks.is_transposed(self._lora, self._model_type) if stacked else False
        fitting = [
            (transposed, order)
            for transposed in (bool(expected), not expected)
            for order in permutations(parameters)
            if all(
                _fits(pair, parameters[name].shape[-2:], transposed and len(parameters[name].shape) == 3)
                for name, pair in zip(order, pairs, strict=True)
            )
        ]
        if not fitting:
            raise self._misfit(pairs[0], next(iter(parameters.values())))
        if expected is None and len(fitting) > 1:
            raise RefusedError(
                f"{pairs[0].a.name[:120]} in {self._label} fits its experts either way round, and peft turned these "
                f"factors round in 0.19.1. Set peft_version in {ADAPTER_CONFIG_FILE} to the release that trained it."
            )
        transposed, order = fitting[0]
        return [
            (parameters[name], self._of_parameter(name, pair, parameters[name].shape, transposed))
            for name, pair in zip(order, pairs, strict=True)
        ]

    def _of_parameter(self, name: str, pair: Factors, shape: tuple[int, ...], transposed: bool) -> Product:
        if len(shape) != 3:
            return self._product(name, pair, False, 1)
        grouped = stacks.stated_as_grouped(self._lora, name.rpartition(".")[2], self._label)
        if grouped is None and (grouped := stacks.is_from_early_unsloth(self._lora, self._model_type)):
            self.warnings.add(stacks.TAKEN_AS_GROUPED)
        return replace(self._product(name, pair, transposed, shape[0]), grouped=bool(grouped))

    def _product(self, name: str, pair: Factors, transposed: bool, experts: int) -> Product:
        rank, scale = self._lora.rank_and_scale(name, self._deadline)
        if (pair.a.shape[0], math.prod(pair.b.shape[1:])) != (rank * experts, rank * experts):
            each = f" for each of {experts} experts" if experts > 1 else ""
            raise RefusedError(
                f"{pair.a.name[:120]} in {self._label} has the rank {pair.a.shape[0]}, but {ADAPTER_CONFIG_FILE} gives "
                f"{rank}{each}. Fix r or rank_pattern, or save the adapter again."
            )
        return Product(pair.a, pair.b, scale, transposed, experts, pair.magnitude)

    def _misfit(self, pair: Factors, place: Place) -> RefusedError:
        return RefusedError(
            f"{pair.a.name[:120]} and its lora_B in {self._label} do not fit the base's {list(place.shape)}. "
            f"{OTHER_BASE}"
        )


def _fits(pair: Factors, shape: tuple[int, ...], transposed: bool) -> bool:
    outputs = pair.b.shape[0]
    if pair.magnitude and (not pair.magnitude.shape or math.prod(pair.magnitude.shape) != outputs):
        return False
    return (len(shape) == 2 and shape[::-1] if transposed else shape) == (outputs, *pair.a.shape[1:])
