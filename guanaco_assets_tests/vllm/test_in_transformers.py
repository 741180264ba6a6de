"""The files for vLLM, loaded by the libraries that define their format."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.weights.tensors.encodings import number_type
from guanaco_assets_tests.predictor.engines import SERVICES
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.safetensors_files import first_layer

pytestmark = pytest.mark.vllm
PYTHON = SERVICES / "vllm" / "bin" / "python"
PROFILES = ("f16", "q8", "q4")


def read_with_transformers(folders, ids, work):
    jobs = [{"folder": str(one), "ids": ids, "out": str(work / f"{n}.npz")} for n, one in enumerate(folders.values())]
    command = [PYTHON, "-P", Path(__file__).with_name("read_with_transformers.py")]
    done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {name: dict(np.load(job["out"])) for name, job in zip(folders, jobs, strict=True)}


def matrix(read, name):
    """Transformers stacks a layer's experts, and joins each one's gate and up matrices."""
    if not (expert := re.search(r"experts\.(\d+)\.(\w+)", name)):
        return read[name]
    gate, up = np.split(read["model.layers.0.mlp.experts.gate_up_proj"][int(expert[1])], 2)
    down = read["model.layers.0.mlp.experts.down_proj"][int(expert[1])]
    return {"w1": gate, "gate_proj": gate, "w3": up, "up_proj": up}.get(expert[2], down)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    work, folders = tmp_path_factory.mktemp("tiny"), {}
    for name in cases.FOR_BOTH_ENGINES:
        source = cases.write_case(name, work / name)
        for profile in PROFILES:
            folders[name, profile] = converted(source, work, profile, file_format="safetensors").parent
    return folders, read_with_transformers(folders, cases.IDS, work)


@pytest.mark.parametrize("name", cases.FOR_BOTH_ENGINES)
def test_in_16_bits_each_family_is_the_model_that_was_submitted(tiny, name):
    rows = tiny[1][name, "f16"]["log_probabilities"]
    found = rows[np.array(cases.LENGTHS) - 1][:, cases.WATCHED]
    assert found == pytest.approx(np.array(cases.recorded(name)["log_probabilities"]), abs=0.001)


@pytest.mark.parametrize("profile", ["q8", "q4"])
@pytest.mark.parametrize("name", sorted(set(cases.FOR_BOTH_ENGINES) - {"gpt2"}))
def test_compressed_tensors_reads_the_values_that_were_checked(tiny, name, profile):
    folders, read = tiny
    ours = first_layer(folders[name, profile])
    assert len(ours) == {"phi3": 4, "phi4-mini": 4, "granite4": 6, "mixtral": 16, "qwen3-moe": 16}.get(name, 7)
    for tensor, values in ours.items():
        # Transformers unpacks experts into 16 bits, whatever type it is asked for.
        unpacked = values.astype(number_type("BF16")).astype(np.float32) if ".experts." in tensor else values
        assert np.array_equal(matrix(read[name, profile], tensor), unpacked), tensor
        assert not np.array_equal(matrix(read[name, "f16"], tensor), values), tensor


def test_smollm2_keeps_its_predictions(model_folder, tmp_path):
    text = "\n".join(fidelity_plan(Settings(fidelity_check=True), "q8").texts)
    tokenizer = PromptTokenizer((model_folder / "tokenizer.json").read_bytes(), None)
    ids = tokenizer.encode([Piece(text, from_template=False)])[:1024]
    folders = {one: converted(model_folder, tmp_path, one, file_format="safetensors").parent for one in PROFILES}
    read = read_with_transformers({"source": model_folder, **folders}, ids, tmp_path)
    source = read["source"]["log_probabilities"]
    for profile, least_agreement, most_divergence in (("f16", 1, 1e-6), ("q8", 0.85, 0.05), ("q4", 0.65, 0.4)):
        rows = read[profile]["log_probabilities"]
        agreement = np.mean(rows.argmax(1) == source.argmax(1))
        divergence = (np.exp(source) * (source - rows)).sum(1).mean()
        print(f"{profile}: top-1 agreement {agreement:.1%}, KL {divergence:.4f}")
        assert agreement >= least_agreement
        assert divergence < most_divergence


def test_a_trained_lora_replies_as_its_merge_in_peft(model_folder, tmp_path):
    command = [PYTHON, "-P", Path(__file__).with_name("train_with_peft.py"), model_folder, tmp_path / "lora"]
    by_peft = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    with engine(converted(tmp_path / "lora", tmp_path, "f16")) as post:
        reply = post("completion", prompt=by_peft["prompt"], n_predict=24, temperature=0, return_tokens=True)
    print(reply["content"])
    assert reply["tokens"] == by_peft["merged"] != by_peft["base"]
