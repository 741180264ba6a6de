"""The engines that an endpoint needs, and the command lines of those that are programs of their own."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from guanaco_assets.predictor.engines.memory import cache_bytes, parallelism
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.plan import (
    HTTP_THREADS,
    SAVED_STATES,
    SPARE_TOKENS,
    EnginePlan,
    ModelFiles,
    PredictorConfig,
)
from guanaco_assets.process import usable_cores
from guanaco_assets.submission.formatter import OwnTemplate

# vLLM's last words only point to an earlier error. The first line like this one is the cause.
CAUSE_PATTERN = r"[A-Za-z]+Error: .+"
# FlashInfer's sampler is compiled at its first use, with nvcc, which pip does not install. An operator may ask for it.
_VLLM_DEFAULTS = {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
_VLLM_VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_MAX_STOP_STRINGS": "1000000",  # Its default is 4.
}


def command_of(plan: EnginePlan) -> list[str]:
    """The operator's options come last, where they override."""
    assert plan.choice.program
    own = _vllm(plan) if plan.choice.name == "vllm" else _llama_server(plan)
    return [plan.choice.program, *map(str, own), "--host", "127.0.0.1", "--port", str(plan.port), *plan.choice.options]


def variables_of(plan: EnginePlan) -> dict[str, str]:
    if plan.choice.name == "llama.cpp":
        return {"LLAMA_API_KEY": plan.api_key}
    # A build for CPUs would otherwise tie its threads to the same cores as every other engine's.
    threads = {} if plan.choice.gpus else {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(plan.threads)}
    return {**_VLLM_DEFAULTS, **_VLLM_VARIABLES, **threads, "VLLM_API_KEY": plan.api_key}


def environment_of(plan: EnginePlan, inherited: Mapping[str, str]) -> dict[str, str]:
    """For a program of this machine."""
    environment = {**inherited, **variables_of(plan)}
    environment |= {name: inherited[name] for name in _VLLM_DEFAULTS if inherited.get(name)}
    path = inherited.get("PATH", os.defpath)
    if plan.choice.name == "vllm" and (program := shutil.which(plan.choice.program or "", path=path)):
        # Its environment is not activated, and it runs programs that lie beside it, such as ninja.
        environment["PATH"] = f"{Path(program).resolve().parent}{os.pathsep}{path}"
    return environment


def _vllm(plan: EnginePlan) -> list[object]:
    across, stages = parallelism(plan)
    options: list[object] = [
        *("serve", plan.model_path.parent),
        *("--max-model-len", plan.tokens_per_slot - SPARE_TOKENS),
        *("--max-num-seqs", plan.slots),
        *("--tensor-parallel-size", across),
        *("--pipeline-parallel-size", stages),
        *("--load-format", "safetensors"),
        *("--tokenizer-mode", "hf"),
        *("--generation-config", "vllm"),
        "--enable-prefix-caching",  # By this the candidates of a request share their prefill.
        "--disable-uvicorn-access-log",
    ]
    if plan.shape.is_estimated:
        options += ["--language-model-only"]
    else:
        # It would pad the layers of a model such as Gemma 3 into groups, and hold fewer tokens than were planned.
        # A model that is served as it is may have recurrent layers, which do not start without it.
        options += ["--disable-hybrid-kv-cache-manager"]
    if plan.shape.quantized_at_loading:
        # A scale for each row is more exact, but vLLM refuses it on older GPUs, and with most kernels for experts.
        by_row = plan.choice.computes_fp8 and not plan.shape.has_experts
        options += ["--quantization", "fp8_per_channel" if by_row else "fp8_per_tensor"]
        # Once it quantizes, it looks for missing tensors only if it is asked to.
        options += ["--model-loader-extra-config", '{"enable_weights_track": true}']
    if plan.shares_memory:
        # Left alone it takes nearly all of each GPU. Given a cache size, it only checks that this share is free.
        options += ["--kv-cache-memory-bytes", cache_bytes(plan), "--gpu-memory-utilization", 0.02]
    if plan.parsers.tool_calls:
        options += ["--enable-auto-tool-choice", "--tool-call-parser", plan.parsers.tool_calls]
    if plan.parsers.thinking:
        options += ["--reasoning-parser", plan.parsers.thinking]
    if plan.for_scoring:
        options += ["--runner", "pooling", "--convert", "embed", "--pooler-config", '{"seq_pooling_type": "LAST"}']
    return options


def _llama_server(plan: EnginePlan) -> list[object]:
    """The same choices as `workers/engine.py` makes for the bundled build, but for its tuning to CPUs."""
    options: list[object] = [
        *("--model", plan.model_path),
        *("--parallel", plan.slots),
        *("--ctx-size", plan.slots * plan.tokens_per_slot),
        *("--threads", plan.threads),
        *("--threads-http", HTTP_THREADS),
        *("--cache-ram", 0),
        *("--ctx-checkpoints", SAVED_STATES),
        *("--log-verbosity", 1),
        *("--swa-full", "--metrics", "--no-webui", "--offline"),
    ]
    if plan.parsers_template:
        options += ["--jinja", "--chat-template", plan.parsers_template]
    if plan.choice.gpus:
        options += ["--n-gpu-layers", "all"]
    if plan.for_scoring:
        options += ["--embeddings", "--pooling", "last", "--batch-size", 512, "--ubatch-size", 512]
    return options


def engine_plans(
    config: PredictorConfig, model: ModelFiles, reward_model: ModelFiles | None = None
) -> list[EnginePlan]:
    """The model's, then the reward model's if there is one."""
    params, choice = config.params, config.engine
    own = config.formatter.source if isinstance(config.formatter, OwnTemplate) else ""
    plan = EnginePlan(
        model_path=model.weights.with_name(config.shape.weights_file or model.weights.name),
        slots=config.slots,
        tokens_per_slot=params.context + SPARE_TOKENS,
        candidates=params.best_of,
        prompt_tokens=params.max_input_tokens,
        threads=config.threads or _default_threads(),
        # In a Pod, loopback is the Pod's alone, and the key would be on show in its manifest.
        api_key="pod" if choice.own_container else secrets.token_hex(16),
        parsers=config.parsers,
        parsers_template=config.parsers.template_for_llama_cpp(own),
        # It halves the distance from transformers, which whoever leaves a model as it is will compare with.
        f32_cache=config.unquantized and bool(own) and choice.program is None,
        choice=choice,
        shape=config.shape,
        port=config.port + 1 if choice.own_container else 0,
        shares_memory=not (choice.own_container and choice.gpus) or config.reward is not None,
    )
    if config.only_scores:
        return [plan.model_copy(update={"for_scoring": True})]
    if config.reward is None:
        return [plan]
    assert reward_model
    scoring = {
        "model_path": reward_model.weights,
        # On one slot llama.cpp scores a request's candidates in turn, and each reuses the conversation's prefill.
        "slots": 1 if choice.name == "llama.cpp" else config.slots,
        "tokens_per_slot": config.reward.window + SPARE_TOKENS,
        "prompt_tokens": config.reward.prompt_tokens,
        "shape": config.reward.shape,
        "port": plan.port and plan.port + 1,
        "for_scoring": True,
        "f32_cache": False,
        "parsers": Parsers(),
        "parsers_template": None,
    }
    return [plan, plan.model_copy(update=scoring)]


def _default_threads() -> int:
    allowed = usable_cores()
    # Two threads on one core only contend, but a small virtual machine may show two CPUs as one core.
    return min(allowed, max(psutil.cpu_count(logical=False) or allowed, 2))
