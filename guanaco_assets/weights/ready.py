"""A model whose weights an engine reads as they were published."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.values import ModelFacts


@dataclass(frozen=True)
class Ready:
    # Intake fills in the commit, and where the model is. `source_files` has every file that was read or is copied.
    facts: ModelFacts
    # The files that are stored byte for byte: each one's name in the store, by its name in the source.
    copied: dict[str, str]
    # The content of the small files that are stored beside them. tokenizer.json is one.
    companions: dict[str, bytes]
    # With an adapter nothing is copied, and these are written into one file.
    merged: Mapping[str, SourceTensor] = field(default_factory=dict)
