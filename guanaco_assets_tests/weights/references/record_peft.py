"""Records what peft computes for each variant of adapter, so that the tests need no torch.

With torch, transformers and peft: python -m guanaco_assets_tests.weights.references.record_peft [CASE...]
A case that names a release of peft is recorded only with that one.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import peft
import torch
import transformers

from guanaco_assets_tests.weights.references import adapters, cases
from guanaco_assets_tests.weights.references.record import load_resized, log_probabilities, shapes_in

EARLIER = {options["peft"] for _, options in adapters.VARIANTS.values() if "peft" in options}


def record(name, work):
    """The adapter is run unmerged, as it was trained."""
    case, options = adapters.VARIANTS[name]
    base, options = cases.write_case(case, work / "base"), adapters.PLAIN | options
    rows, text_only, _ = (options.pop(key, None) for key in ("rows", "text_only", "peft"))

    def fresh():
        if text_only:
            kind, tied = transformers.AutoModelForCausalLM, cases.CASES[case][0]["tie_word_embeddings"]
            model = kind.from_pretrained(base, dtype=torch.float32)
            if tied:  # Only the outer config says so.
                model.lm_head.weight = model.get_input_embeddings().weight
            return model
        return load_resized(case, base, rows)

    peft.get_peft_model(fresh(), peft.LoraConfig(**options)).save_pretrained(work / "saved")
    shapes = shapes_in(work / "saved" / "adapter_model.safetensors")
    saved = json.loads((work / "saved" / "adapter_config.json").read_text())
    saved = {key: value for key, value in saved.items() if value and key != "base_model_name_or_path"}
    model = peft.PeftModel.from_pretrained(
        fresh(), adapters.write_adapter(name, work / "seeded", base, shapes, **saved)
    )
    with torch.no_grad():
        return {"log_probabilities": log_probabilities(model), "options": saved, "shapes": shapes}


if __name__ == "__main__":
    found = json.loads(adapters.RECORDED.read_text())
    found["versions"] = {library.__name__: library.__version__ for library in (torch, transformers)}
    release = peft.__version__ if peft.__version__ in EARLIER else None
    for variant in sys.argv[1:] or adapters.VARIANTS:
        if adapters.VARIANTS[variant][1].get("peft") == release:
            with TemporaryDirectory() as scratch:
                found[variant] = record(variant, Path(scratch))
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in found.items())
    adapters.RECORDED.write_text(f"{{\n{lines}\n}}\n")
