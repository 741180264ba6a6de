"""Engines that are programs of their own: their command lines, and their failures, which scripts stand in for."""

import os
import shlex
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.engines.commands import CAUSE_PATTERN, command_of
from guanaco_assets.predictor.engines.vllm import _split_before_start_of
from guanaco_assets.predictor.plan import EngineChoice, EnginePlan, ModelShape
from guanaco_assets.serving.backend import EngineContainer
from guanaco_assets.serving.cluster.pod import engine_command
from guanaco_assets.serving.gpus import Gpu, visible_gpus
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.weights.families import describe
from guanaco_assets_tests.predictor.endpoints import WORKER, running, stored_plan, wait_until

SHAPES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
LLAMA2_13B, NEMO_12B, QWEN2_7B = (5120, 13824, 40, 40, 128), (5120, 14336, 32, 8, 128), (3584, 18944, 28, 4, 128)
FAILING = """
echo "WARNING ImportError: of no account"
echo "(EngineCore) torch.OutOfMemoryError: CUDA out of memory."
printf 'and\\nso\\non\\nRuntimeError: See root cause above.\\n'
exit 3
"""


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("shape", "gpus", "tensor", "pipeline"),
    [
        (NEMO_12B, 0, 1, 1),
        (NEMO_12B, 8, 8, 1),
        (NEMO_12B, 3, 1, 3),
        (NEMO_12B, 6, 2, 3),
        (LLAMA2_13B, 8, 8, 1),
        (LLAMA2_13B, 5, 1, 5),
        (QWEN2_7B, 8, 4, 2),
    ],
)
def test_every_gpu_gets_a_share_that_the_model_allows(shape, gpus, tensor, pipeline):
    config = {"architectures": ["LlamaForCausalLM"], "vocab_size": 32000, "num_hidden_layers": 40}
    _, layout = describe({**config, **dict(zip(SHAPES, shape, strict=True))}, "model")
    plan = EnginePlan(
        model_path=Path("/weights/model.safetensors"),
        slots=16,
        tokens_per_slot=1090,
        threads=2,
        api_key="the-key",
        choice=EngineChoice(name="vllm", program="vllm", gpus=gpus),
        shape=ModelShape(gpu_splits=layout.gpu_splits),
    )
    command = shlex.join(command_of(plan))
    assert f"--tensor-parallel-size {tensor} --pipeline-parallel-size {pipeline} " in command
    assert command.startswith("vllm serve /weights --max-model-len 1088 ")
    assert "the-key" not in command


@pytest.mark.slow
def test_a_failure_is_told_by_its_cause_and_leaves_no_process(tiny_model, tmp_path):
    program = script(tmp_path / "vllm", f"sleep 600 & echo $! > {tmp_path}/child; sleep 1\n{FAILING}")
    plan = stored_plan(tiny_model, tmp_path, engine=EngineChoice(name="vllm", program=program))
    with pytest.raises(TransientError, match=r"status 3 as it loaded.*OutOfMemoryError: CUDA out of memory\.$"):
        running(plan, tmp_path).__enter__()
    wait_until(lambda: has_ended(int((tmp_path / "child").read_text())))


@pytest.mark.parametrize(("given", "sampler"), [("", "0"), ("1", "1")])
def test_vllm_from_pip_finds_its_tools_and_needs_no_nvcc(given, sampler, tiny_model, tmp_path, monkeypatch):
    (folder := tmp_path / "environment").mkdir()
    script(folder / "ninja", 'echo "ValueError: sampler $VLLM_USE_FLASHINFER_SAMPLER"; exit 3')
    (link := tmp_path / "vllm").symlink_to(script(folder / "vllm", "ninja"))  # As pipx and uv install it.
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", given)
    plan = stored_plan(tiny_model, tmp_path, engine=EngineChoice(name="vllm", program=str(link)))
    with pytest.raises(TransientError, match=f"sampler {sampler}$"):
        running(plan, tmp_path).__enter__()


def test_a_killed_predictor_takes_the_engines_children_along(tiny_model, tmp_path):
    child = tmp_path / "child"
    program = script(tmp_path / "vllm", f"sleep 600 & echo $! > {child}.new; mv {child}.new {child}; wait")
    plan = stored_plan(tiny_model, tmp_path, engine=EngineChoice(name="vllm", program=program))
    serving = LocalServing(tmp_path / "workers", "test")
    serving.start(WORKER, "predict", plan.model_dump_json())
    try:
        wait_until(child.exists)
        psutil.Process(int((tmp_path / "workers" / WORKER / "pid").read_text())).kill()
        wait_until(lambda: has_ended(int(child.read_text())) and not serving.running(WORKER))
    finally:
        wait_until(lambda: serving.remove(WORKER))


def test_a_container_ends_with_either_engine_and_leaves_the_cause(tmp_path):
    awkward = "$(touch x) 'a' `b`"
    lasting = script(tmp_path / "lasting", f"echo $$ > {tmp_path}/pid; exec sleep 600")
    failing = script(tmp_path / "failing", f'echo "$1"; sleep 1\n{FAILING}')
    command = engine_command(EngineContainer("", [[lasting], [failing, awkward]], {}, CAUSE_PATTERN), "last-words")
    with (tmp_path / "output").open("w") as output:
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, "TMPDIR": "."}, stdout=output, timeout=60)
    psutil.Process(int((tmp_path / "pid").read_text())).kill()  # The end of a container would.
    assert (done.returncode, (tmp_path / "output").read_text().splitlines()[0]) == (3, awkward)
    assert (tmp_path / "last-words").read_text() == "OutOfMemoryError: CUDA out of memory.\n"


@pytest.mark.parametrize(
    ("visible", "counts"),
    [(None, {"H100": 2, "L4": 1}), ("2, 0", {"H100": 1, "L4": 1}), ("GPU-b", {"H100": 1}), ("", {})],
)
def test_local_gpus_are_those_that_an_engine_can_see(visible, counts, tmp_path, monkeypatch):
    script(tmp_path / "nvidia-smi", "printf '0, GPU-a1, H100\\n1, GPU-b2, H100\\n2, GPU-c3, L4\\n'")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert Counter(gpu.name for gpu in visible_gpus()) == counts


def test_a_gpus_memory_is_read_if_it_has_its_own(tmp_path, monkeypatch):
    script(tmp_path / "nvidia-smi", "printf '0, GPU-a, L4, 3, 2, 580.65\\n1, GPU-b, GB10, [N/A], [N/A], 580.65\\n'")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_gpus() == [Gpu("L4", 3 * 2**20, 2 * 2**20, "580.65"), Gpu("GB10", 0, 0, "580.65")]


@pytest.mark.parametrize(("text", "shown"), [("a <|im", "a "), ("a < b", "a < b"), ("<<", "<"), ("", "")])
def test_a_stream_holds_back_what_may_become_a_control_token(text, shown):
    assert _split_before_start_of(["<|im_end|>", "</s>"], text) == (shown, text.removeprefix(shown))
