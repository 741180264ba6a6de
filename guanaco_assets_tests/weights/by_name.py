"""Merges an adapter by name, as is done for a base that no family describes."""

import json

from guanaco_assets.weights.adapter.by_name import merged_by_name
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, read_lora_config
from guanaco_assets.weights.adapter.merged_file import write_merged
from guanaco_assets.weights.output import LocalFile
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.source.shards import INDEX_FILE, read_shards
from guanaco_assets.weights.tensors.reading import reader_of
from guanaco_assets.weights.values import ADAPTER_FILE


def source_of(*folders):
    return LocalSource("it", {path.name: path for folder in folders for path in folder.iterdir()})


def tensors_of(folder):
    index = folder / INDEX_FILE
    return read_shards(source_of(folder), json.loads(index.read_text()) if index.exists() else None).tensors


def merged(base, adapter):
    lora = read_lora_config(json.loads((adapter / ADAPTER_CONFIG_FILE).read_text()), "it")
    saved = read_shards(source_of(adapter), None, ADAPTER_FILE).tensors
    return merged_by_name(tensors_of(base), saved, lora, json.loads((base / "config.json").read_text()), "it")


def write_by_name(base, adapter, folder, source=None):
    folder.mkdir()
    result, output = merged(base, adapter), LocalFile(folder / "model.safetensors")
    return result, write_merged(result.tensors, source or source_of(base, adapter), output, print)


def values_in(folder):
    read = reader_of(source_of(folder))
    return {name: read(one, range(one.shape[0]))().reshape(one.shape) for name, one in tensors_of(folder).items()}
