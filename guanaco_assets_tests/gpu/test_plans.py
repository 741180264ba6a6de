"""What is planned for real models on real cards, against vLLM's own arithmetic. No GPU is used."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from guanaco_assets.errors import NoRoomError, RefusedError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.endpoints import predict_order
from guanaco_assets.predictor.engines.commands import command_of, engine_plans
from guanaco_assets.serving.gpus import Gpu, gpus_of
from guanaco_assets.settings.serving import HardwareProfile
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.weights.profiles import quantized_bytes
from guanaco_assets.weights.values import ModelFacts
from guanaco_assets.workers.plans import files_in
from guanaco_assets_tests.gpu import vllm_arithmetic as vllm
from guanaco_assets_tests.gpu.vllm_arithmetic import GIB, Card, Model
from guanaco_assets_tests.samples import FACTS, add_submission
from guanaco_assets_tests.serving.test_manifests import CLUSTER

MODELS = {
    "Nemo 12B": (NEMO := Model(40, 5120, 14336, 32, 8, 128, 131072)),
    "Llama-2-13B": (LLAMA := Model(40, 5120, 13824, 40, 40, 128, 32000)),
    "Gemma-3-12B": (GEMMA := Model(48, 3840, 15360, 16, 8, 256, 262208, is_gemma=True)),
    "Mistral Small 24B": (SMALL := Model(40, 5120, 32768, 32, 8, 128, 131072)),
}
CARDS = L4, A100, _, H100 = [
    Card("NVIDIA-L4", 23034, 21.95),
    Card("NVIDIA-A100-SXM4-40GB", 40960, 39.38),
    Card("NVIDIA-A100-SXM4-80GB", 81920, 79.14),
    Card("NVIDIA-H100-80GB-HBM3", 81559, 79.11),
]
TOO_LARGE = {
    *product(MODELS, [L4.name], ["f16"]),
    ("Mistral Small 24B", L4.name, "q8"),
    ("Mistral Small 24B", A100.name, "f16"),
}


def facts_of(model):
    shape = {"layers": model.layers, "width": model.hidden, "kv_heads": model.kv_heads, "vocab_size": model.vocabulary}
    return {
        **FACTS,
        **shape,
        "num_parameters": model.parameters,
        "linear_parameters": model.linear_parameters,
        "kv_bytes_per_token": 4 * model.layers * model.kv_heads * model.head_size,
        "gpu_splits": [split for split in (1, 2, 4, 8, 16) if model.heads % split == 0],
    }


@pytest.fixture
def plan(site, monkeypatch):
    """The order for an endpoint, and its engines' command lines."""
    sample = add_submission(site.installation.registry)

    def make(model, card, quantization="q8", *, pod=False, gpus=1, taken=0, params=None, reward=None, **settings):
        size = card.listed_mib * 2**20
        listed = [Gpu(card.name, size, int(card.cuda_gib * GIB - taken))] * gpus
        monkeypatch.setattr("guanaco_assets.lifecycle.stages.engines.visible_gpus", lambda: listed)
        settings = {"engine_slots": None, "vllm_program": "true", **settings}
        if pod:
            settings |= {**CLUSTER, "hardware_profiles": {"gpu": HardwareProfile(gpus=gpus, gpu_type=card.name)}}
        installation = Installation(site.installation.settings.model_copy(update=settings))
        installation.store_location = site.installation.store_location
        file_format, facts = "gguf" if "llama_cpp_program" in settings else "safetensors", facts_of(model)

        def stored(one):
            size = quantized_bytes(ModelFacts(**facts_of(one)), quantization, file_format)
            return {"key": "key", "size_bytes": size, "file_format": file_format}

        if reward:
            facts["reward"] = {"ref": {"repo": "org/reward"}, "facts": facts_of(reward)}
        spec = SubmissionSpec(model_repo="org/model", quantization=quantization, generation_params=params)
        submission = replace(sample, spec=spec, facts=facts)
        order = predict_order(installation, submission, stored(model), "worker", "gpu", reward and stored(reward))
        files = files_in(Path("/weights"), order.plan.predictor.engine.name)
        return order, *map(command_of, engine_plans(order.plan.predictor, files, files))

    return make


def option(command, name):
    return int(command[command.index(name) + 1])


def serves_every_slot(command, model, quantization, card, taken=0, candidates=8, prompt=1024, output=64):
    requests, rest = divmod(option(command, "--max-num-seqs"), candidates)
    started = vllm.start(command, model, quantization, card, taken)
    return requests > rest == 0 and started.holds(requests, candidates, prompt, output)


def test_the_models_have_their_published_sizes():
    assert [round(model.parameters / 1e9, 1) for model in MODELS.values()] == [12.2, 13.0, 11.8, 23.6]


@pytest.mark.parametrize("pod", [False, True], ids=["on one machine", "in a Pod"])
@pytest.mark.parametrize("slots", [None, 128])
def test_a_plan_fits_or_is_refused_with_a_mend_that_fits(plan, pod, slots):
    refused = set()
    for (name, model), card, quantization in product(MODELS.items(), CARDS, ("f16", "q8", "q4")):
        try:
            _, command = plan(model, card, quantization, pod=pod, engine_slots=slots)
        except RefusedError as refusal:
            refused.add((name, card.name, quantization))
            _, roomy = plan(model, H100, quantization, pod=True, engine_slots=8)
            assert not serves_every_slot(roomy, model, quantization, card), "It would have run."
            [quantization] = re.findall(r"Submit it with `quantization: (\w+)`", str(refusal))
            _, command = plan(model, card, quantization, pod=pod, engine_slots=slots)
        assert serves_every_slot(command, model, quantization, card), (name, card.name, quantization)
    assert refused == TOO_LARGE


@pytest.mark.parametrize("gpus", [2, 3, 6, 7, 16])
def test_the_fullest_of_several_gpus_holds_its_share(plan, gpus):
    for model, pod in product(MODELS.values(), (False, True)):
        _, command = plan(model, L4, pod=pod, gpus=gpus, engine_slots=128)
        assert serves_every_slot(command, model, "q8", L4), (model, pod)


@pytest.mark.parametrize(("best_of", "prompt", "output"), [(1, 1, 1), (1, 1024, 64), (3, 1000, 7), (16, 1500, 512)])
def test_other_lengths_and_numbers_of_candidates(plan, best_of, prompt, output):
    params = {"best_of": best_of, "max_input_tokens": prompt, "max_output_tokens": output}
    for pod in (False, True):
        _, command = plan(LLAMA, A100, pod=pod, params=params)
        assert serves_every_slot(command, LLAMA, "q8", A100, 0, best_of, prompt, output)


@pytest.mark.parametrize(("best_of", "output"), [(1, 8192), (16, 512)])
def test_a_long_context_has_room_for_one_whole_request_and_for_usual_ones_in_every_slot(plan, best_of, output):
    params = {"best_of": best_of, "max_input_tokens": 8192, "max_output_tokens": output}
    for pod in (False, True):
        _, command = plan(NEMO, H100, pod=pod, params=params)
        assert vllm.start(command, NEMO, "q8", H100, 0).holds(1, best_of, 8192, output)
        assert serves_every_slot(command, NEMO, "q8", H100, 0, best_of, 1000, 100)
        assert option(command, "--max-num-seqs") >= 8


def test_candidates_that_share_a_prompt_need_a_fifth_of_the_cache_and_no_room_on_the_host(plan):
    order, command = plan(LLAMA, H100, "q4", engine_slots=128)
    unshared = 128 * 1088 * facts_of(LLAMA)["kv_bytes_per_token"]
    assert option(command, "--max-num-seqs") == 128
    assert 0.18 < option(command, "--kv-cache-memory-bytes") / unshared < 0.2
    assert order.memory_bytes <= 3 * GIB < order.disk_bytes / 2


def test_slots_follow_the_model_and_the_memory(plan):
    def slots(*arguments, **options):
        return plan(*arguments, **options)[0].plan.predictor.slots

    assert [slots(NEMO, H100, pod=True), slots(LLAMA, H100, pod=True), slots(LLAMA, L4, pod=True)] == [256, 256, 32]
    assert (slots(NEMO, H100, engine_slots=12), slots(NEMO, H100, engine_slots=2)) == (12, 8)
    assert slots(NEMO, Card("a-new-card", 0, 0), pod=True) == 16
    lowered, _ = plan(LLAMA, L4, pod=True, engine_slots=128)
    assert re.fullmatch(
        r"With 32 slots it needs about 2\d\.\d GB of each GPU. There is no room for 128.", lowered.gpu_note
    )


@pytest.mark.parametrize(("settings", "copies"), [({}, 3), ({"max_live": 1}, 2), ({"engine_slots": 256}, 2)])
def test_on_one_machine_it_leaves_room_for_others_like_it(plan, settings, copies):
    taken, commands = 0, []
    for _ in range(copies):
        _, command = plan(LLAMA, H100, taken=taken, **settings)
        assert serves_every_slot(command, LLAMA, "q8", H100, taken)
        taken = H100.cuda_gib * GIB - vllm.start(command, LLAMA, "q8", H100, taken).spare_bytes
        commands.append(command)
    assert commands == [commands[0]] * copies  # So the copy that is profiled is like the one that serves.
    assert taken > 0.8 * H100.cuda_gib * GIB


def test_a_model_that_fits_only_once_gets_the_whole_gpu(plan):
    assert plan(NEMO, L4)[0].gpu_note == "With 144 slots it needs about 21.4 GB of each GPU."
    with pytest.raises(NoRoomError):
        plan(NEMO, L4, taken=20 * GIB)


def test_what_others_hold_lowers_the_slots_and_then_is_a_passing_fault(plan):
    _, command = plan(LLAMA, H100, taken=50 * GIB, engine_slots=128)
    assert option(command, "--max-num-seqs") < 128
    assert serves_every_slot(command, LLAMA, "q8", H100, taken=50 * GIB)
    with pytest.raises(TransientError, match=r"13\.3 for its weights.*is free to use. Tear down another model"):
        plan(LLAMA, H100, taken=60 * GIB)


def test_a_cache_that_does_not_fit_names_the_lengths(plan):
    with pytest.raises(RefusedError, match=r"GB can be used\. Lower max_input_tokens.*more GPUs or larger ones\.$"):
        plan(LLAMA, L4, "q4", params={"max_input_tokens": 8192, "max_output_tokens": 512, "best_of": 16})


def test_a_reward_model_fits_beside_its_model(plan):
    reward = Model(32, 4096, 14336, 32, 8, 128, 128256)
    _, first, second = plan(NEMO, A100, pod=True, reward=reward)
    taken = A100.cuda_gib * GIB - vllm.start(first, NEMO, "q8", A100).spare_bytes
    assert serves_every_slot(first, NEMO, "q8", A100)
    assert serves_every_slot(second, reward, "q8", A100, taken, output=2 * 64 + 16)
    with pytest.raises(RefusedError, match="more GPUs"):
        plan(NEMO, L4, pod=True, reward=reward)


def test_llama_cpp_keeps_a_prompt_for_each_slot(plan):
    order, command = plan(LLAMA, H100, llama_cpp_program="true", engine_slots=128)
    slots, each = option(command, "--parallel"), 1280 * facts_of(LLAMA)["kv_bytes_per_token"]
    assert order.disk_bytes + slots * each < 0.92 * H100.cuda_gib * GIB / 2 < order.disk_bytes + (slots + 16) * each


@pytest.mark.parametrize(
    "settings",
    [
        {"vllm_options": "--cpu-offload-gb=10"},
        {"vllm_options": "--kv-cache-dtype fp8"},
        {"llama_cpp_program": "true", "llama_cpp_options": "-ngl 20"},
    ],
)
def test_an_operator_who_places_memory_is_not_overruled(plan, settings):
    order, _ = plan(SMALL, L4, **settings)
    assert (order.plan.predictor.slots, order.memory_bytes) == (16, order.disk_bytes)
    with pytest.raises(RefusedError):
        plan(SMALL, L4, **settings | {"vllm_options": "--enforce-eager", "llama_cpp_options": "--no-mmap"})


@pytest.mark.parametrize(
    ("profile", "gib"),
    [
        ({"gpu_type": "nvidia-l4"}, 22),
        ({"gpu_type": "NVIDIA-L40S"}, 44.3),
        ({"gpu_type": "NVIDIA-A100-SXM4-40GB-MIG-3g.20gb"}, 19.6),
        ({"gpu_type": "nvidia-h100-80gb", "gpu_memory_gib": 70}, 70),
        ({"gpu_type": "a100"}, 0),
        ({}, 0),
    ],
)
def test_a_profiles_memory_is_given_or_read_from_its_type(profile, gib):
    assert [gpu.total_bytes / GIB for gpu in gpus_of(HardwareProfile(gpus=2, **profile))] == [pytest.approx(gib)] * 2
