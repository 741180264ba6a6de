"""Reads what was written for vLLM."""

import json

import numpy as np

from guanaco_assets.weights.safetensors.schemes import W4A16, Fp8
from guanaco_assets.weights.tensors.encodings import number_type


def tensors_in(folder):
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: np.frombuffer(data[start:][slice(*one["data_offsets"])], number_type(one["dtype"])).reshape(one["shape"])
        for name, one in header.items()
    }


def first_layer(folder):
    """The values of its quantized matrices."""
    tensors = tensors_in(folder)
    weights = json.loads((folder / "config.json").read_text())["quantization_config"]["config_groups"]["group_0"]
    scheme = W4A16("", group) if (group := weights["weights"].get("group_size")) else Fp8("")
    names = [name.removesuffix("_scale") for name in tensors if "layers.0." in name and name.endswith("_scale")]
    return {name: scheme.decode({part: tensors[name + part] for part in scheme.row_parts(64)}) for name in names}
