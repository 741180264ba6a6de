"""Lays an adapter's tensors over its base's. The numbers are merged later, as each block of rows is read."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, BASE_OPTION, MERGE_IT, OTHER_BASE, LoraConfig
from guanaco_assets.weights.adapter.places import Place, Places, common_name
from guanaco_assets.weights.adapter.saved import SavedAdapter, sort_tensors
from guanaco_assets.weights.adapter.targets import Targets, no_place
from guanaco_assets.weights.families.layout import EMBEDDING, OUTPUT_HEAD, Layout, text_part
from guanaco_assets.weights.matching import unwrapped
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.reading import Adapted, Addend

Tensors = dict[str, SourceTensor]


@dataclass(frozen=True)
class Network:
    """What merging needs to know of a base beside its tensors, which it names as they are named there."""

    embedding: str
    head: str
    tied: bool
    model_type: str
    # The matrices that are kept as inputs by outputs.
    conv1d: Collection[str] = ()
    # A pattern found in the names of tensors that are left out.
    unused: str | None = None

    @classmethod
    def of(cls, layout: Layout, config: Mapping[str, Any]) -> "Network":
        conv1d = {weight.source for weight in layout.weights if weight.transposed}
        tied = layout.head == EMBEDDING
        return cls(layout.embedding_source, OUTPUT_HEAD, tied, model_type_in(config), conv1d, layout.unused)


def model_type_in(config: Mapping[str, Any]) -> str:
    """That of the text model."""
    return str(text_part(dict(config)).get("model_type") or config.get("model_type")).removesuffix("_text")


@dataclass(frozen=True)
class Merged:
    tensors: Tensors
    # Keys for config.json.
    changes: dict[str, Any]
    warnings: tuple[str, ...]


def with_adapter(
    base: Mapping[str, SourceTensor], saved: Mapping[str, SourceTensor], lora: LoraConfig, network: Network, label: str
) -> Merged:
    """The base's tensors as the adapter makes them.

    Tied embeddings come back as two tensors, since an adapter may change one and not the other.
    """
    left_out = {name for name in saved if network.unused and re.search(network.unused, unwrapped(name))}
    if len(left_out) == len(saved):
        raise RefusedError(
            f"The adapter in {label} holds no tensors for the text model. Train its text layers, and save it with "
            "trainer.save_model() or save_pretrained()."
        )
    adapter = sort_tensors({name: one for name, one in saved.items() if name not in left_out}, lora, label)
    merge = _Merge(base, lora, network, label)
    merge.replace_whole(adapter)
    merge.add_products(adapter)
    merge.replace_rows(adapter)

    warnings = merge.warnings
    if unknown := lora.unknown_options[:10]:
        warnings.append(f"These options in {ADAPTER_CONFIG_FILE} are not known, and ignored: {', '.join(unknown)}.")
    if trained := sorted(name for name in left_out if not name.endswith(".inv_freq")):
        warnings.append(
            "Only the adapter's text part is merged. Its tensors for parts of the base that are left out, such as "
            f"{trained[0][:120]}, are ignored."
        )
    return Merged(merge.tensors, merge.changes, tuple(warnings))


class _Merge:
    def __init__(self, base: Mapping[str, SourceTensor], lora: LoraConfig, network: Network, label: str) -> None:
        self.tensors, self._lora, self._network, self._label = dict(base), lora, network, label
        self.changes: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._twins: dict[str, str] = {}
        if network.tied and (shared := base.get(network.embedding) or base.get(network.head)):
            self._twins = {network.embedding: network.head, network.head: network.embedding}
            for name in self._twins:
                self.tensors.setdefault(name, replace(shared, name=name))
        self._places = Places(self.tensors, label)

    def replace_whole(self, adapter: SavedAdapter) -> None:
        network = self._network
        new: Tensors = {}
        # These have a row for each token, and tokens may have been added.
        ends = [network.embedding, network.head, network.head.removesuffix("weight") + "bias"]
        for name, tensor in adapter.whole.items():
            place = self._place(name, tensor)
            first = place.parts[0].name
            resized = first in ends and len(tensor.shape) == len(place.shape) and tensor.shape[1:] == place.shape[1:]
            if tensor.shape != place.shape and not resized:
                raise RefusedError(
                    f"{tensor.name[:120]} in {self._label} has the shape {list(tensor.shape)}, but its base has "
                    f"{list(place.shape)}. {OTHER_BASE}"
                )
            if len(place.parts) > 1:
                new |= _unstacked(tensor, place)
            elif self.tensors[first].shape == place.shape:
                new[first] = tensor
            else:  # one expert of a stack
                raise no_place(tensor, self._label)
        for name, twin in self._twins.items():
            if name in new and twin not in new and (self._lora.ensure_weight_tying or not self._is_copy(name)):
                new[twin] = replace(new[name], name=twin)

        grown = [new[name] for name in ends if name in new and new[name].shape != self.tensors[name].shape]
        self.tensors |= new
        if grown:
            self.changes["vocab_size"] = rows = grown[0].shape[0]
            if other := next(
                (one for one in ends if one in self.tensors and self.tensors[one].shape[:1] != (rows,)), ""
            ):
                raise RefusedError(
                    f"{grown[0].name[:120]} in {self._label} has rows for {rows:,} tokens, but {other[:120]} does "
                    "not. Save the adapter with save_embedding_layers=True."
                )

    def add_products(self, adapter: SavedAdapter) -> None:
        targets = Targets(self._places, self._lora, self._network.conv1d, self._network.model_type, self._label)
        addends: dict[str, dict[int, Addend]] = defaultdict(dict)
        for module, pairs in adapter.factors.items():
            for place, product in targets.products(module, pairs):
                for name, expert, rows, at in place.parts:
                    if at in addends[name]:
                        raise self._changed_twice(name)
                    addends[name][at] = Addend(product, expert, rows, at)
        for name, own in addends.items():
            self.tensors[name] = Adapted(**vars(self._unchanged(name)), addends=tuple(own.values()))
        self.warnings += targets.warnings

    def replace_rows(self, adapter: SavedAdapter) -> None:
        found = {self._place(f"{module}.weight", one).parts[0].name: one for module, one in adapter.new_rows.items()}
        for name, values in found.items():
            numbers, base = self._trained_rows(values), self._unchanged(name)
            fits = len(base.shape) == 2 and values.shape == (len(numbers), base.shape[1])
            if not fits or max(numbers) >= base.shape[0]:
                raise RefusedError(
                    f"trainable_token_indices in {self._label} does not fit {values.name[:120]} and the base's matrix "
                    f"of {list(base.shape)}. Save the adapter with save_embedding_layers=True."
                )
            self.tensors[name] = Adapted(**vars(base), numbers=numbers, new_rows=values)
            twin = self._twins.get(name)
            if twin and twin not in found and not self._is_copy(twin) and type(self.tensors[twin]) is SourceTensor:
                self.tensors[twin] = Adapted(**vars(self.tensors[twin]), numbers=numbers, new_rows=values)

    def _place(self, name: str, tensor: SourceTensor) -> Place:
        if not (place := self._places.find(name)):
            raise no_place(tensor, self._label)
        for part in place.parts:
            self._unchanged(part.name)
        return place

    def _unchanged(self, name: str) -> SourceTensor:
        tensor = self.tensors[name]
        if type(tensor) is not SourceTensor:
            raise self._changed_twice(name)
        if tensor.dtype not in FLOAT_BYTES:
            raise RefusedError(
                f"The adapter in {self._label} changes {name[:120]}, which its base holds as {tensor.dtype[:20]}. "
                f"Name the 16-bit model in {BASE_OPTION}."
            )
        return tensor

    def _changed_twice(self, name: str) -> RefusedError:
        return RefusedError(f"The adapter in {self._label} changes {name[:120]} in two ways. {MERGE_IT}")

    def _is_copy(self, name: str) -> bool:
        """Whether peft trained a copy of the module, which is then tied to nothing."""
        copies = (common_name(f"{one.rpartition('.')[2]}.weight") for one in self._lora.modules_to_save or ())
        return common_name(name).endswith(tuple(copies))

    def _trained_rows(self, values: SourceTensor) -> tuple[int, ...]:
        listed = self._lora.trainable_token_indices or []
        if not isinstance(listed, dict):
            return tuple(listed)
        # A tied head has the rows that are listed for the embedding.
        names = (f".{unwrapped(values.name)}", f".{self._network.embedding}")
        return tuple(next((rows for name in names for module, rows in listed.items() if f".{module}." in name), ()))


def _unstacked(stack: SourceTensor, place: Place) -> Tensors:
    _, height, width = stack.shape
    row_bytes = width * FLOAT_BYTES[stack.dtype]
    return {
        name: replace(
            stack, name=name, shape=(len(rows), width), offset=stack.offset + (expert * height + rows.start) * row_bytes
        )
        for name, expert, rows, _ in place.parts
    }
