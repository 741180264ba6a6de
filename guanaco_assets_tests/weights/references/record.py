"""Records what transformers computes for each case, so that the tests need no torch.

With torch, transformers and peft: python -m guanaco_assets_tests.weights.references.record [CASE...]
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import peft
import torch
import transformers
from safetensors import safe_open
from tokenizers import Tokenizer

from guanaco_assets_tests.weights.references import adapters, cases


def saved_shapes(kind, config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    kind(kind.config_class.from_pretrained(folder)).save_pretrained(folder)
    shapes, short = shapes_in(folder / "model.safetensors"), {}
    for name, shape in shapes.items():
        pattern = re.sub(r"\.\d+\.", ".#.", name, count=1)
        alike = all(shapes.get(pattern.replace("#", str(layer))) == shape for layer in cases.layers_in(config))
        short[pattern if alike else name] = shape
    return short


def shapes_in(path):
    with safe_open(path, "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def load(name, folder):
    kind = getattr(transformers, cases.CASES[name][0]["architectures"][0])
    # Only the eager attention applies Gemma 2's cap.
    model, loading = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading
    return model


def log_probabilities(model):
    rows = model(torch.tensor([cases.IDS])).logits[0].log_softmax(-1)
    return [[round(rows[length - 1, token].item(), 4) for token in cases.WATCHED] for length in cases.LENGTHS]


def scores(model, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    logits = [model(torch.tensor([tokenizer.encode(text).ids])).logits[0].tolist() for text in cases.REWARDED]
    return [[round(value, 4) for value in labels] for labels in logits]


def record(name, work):
    config = cases.CASES[name][0]
    kind = getattr(transformers, config["architectures"][0])
    shapes = saved_shapes(kind, config | ({"tie_word_embeddings": False} if name in cases.UNTIED else {}), work)
    folder = cases.write_case(name, work / "seeded", shapes)
    model = load(name, folder)
    with torch.no_grad():
        if name in cases.REWARD_MODELS:
            return {"logits": scores(model, folder), "shapes": shapes}
        return {"log_probabilities": log_probabilities(model), "shapes": shapes}


def load_resized(case, folder, rows):
    model = load(case, folder)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return model


def record_adapter(name, work):
    """The adapter is run unmerged, as it was trained."""
    case, options = adapters.ADAPTERS[name]
    base, options = cases.write_case(case, work / "base"), adapters.PLAIN | options
    rows = options.pop("rows", None)

    def fresh():
        return load_resized(case, base, rows)

    peft.get_peft_model(fresh(), peft.LoraConfig(**options)).save_pretrained(work / "saved")
    shapes = shapes_in(work / "saved" / "adapter_model.safetensors")
    model = peft.PeftModel.from_pretrained(fresh(), adapters.write_adapter(name, work / "seeded", base, shapes))
    with torch.no_grad():
        return {"log_probabilities": log_probabilities(model), "shapes": shapes}


if __name__ == "__main__":
    found = json.loads(cases.RECORDED.read_text())
    found["versions"] = {library.__name__: library.__version__ for library in (torch, transformers, peft)}
    for case in sys.argv[1:] or [*cases.CASES, *adapters.ADAPTERS]:
        with TemporaryDirectory() as scratch:
            found[case] = (record if case in cases.CASES else record_adapter)(case, Path(scratch))
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in found.items())
    cases.RECORDED.write_text(f"{{\n{lines}\n}}\n")
