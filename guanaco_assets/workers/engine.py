"""Runs llama.cpp's server until the predictor closes this process's input, as its death does."""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

from guanaco_assets.predictor.plan import HTTP_THREADS, SAVED_STATES, EnginePlan
from guanaco_assets.workers.parent import attach


def server_params(model_path: Path, api_key: str, threads: int) -> Any:
    """Those of a server that is on loopback, downloads nothing, and keeps no old prompts."""
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(model_path)
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [api_key]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.cache_ram_mib = 0  # Otherwise old prompts pile up in memory, to 8 GB for each engine.
    params.verbosity = 1  # Errors only: the log would otherwise grow with every request.
    params.ui, params.offline = False, True
    return params


def main() -> None:
    line, answers = attach()
    plan, to_predictor = EnginePlan.model_validate_json(line), os.fdopen(answers, "w")

    import xllamacpp

    params = server_params(plan.model_path, plan.api_key, plan.threads)
    params.n_parallel = plan.slots
    params.n_ctx = plan.slots * plan.tokens_per_slot
    params.n_threads_http = HTTP_THREADS
    params.n_ctx_checkpoints = SAVED_STATES
    params.swa_full = True  # Otherwise a model with a sliding window cannot reuse the prefix of a long chat.
    if plan.for_scoring:
        params.embedding = True
        params.pooling_type = xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_LAST
        params.n_batch = params.n_ubatch
    elif sys.platform == "linux":  # There the wheel runs on the CPU, where these make a long request a quarter quicker.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.n_ubatch = 128
        if plan.f32_cache:
            params.cache_type_k = params.cache_type_v = xllamacpp.ggml_type.GGML_TYPE_F32
    if plan.parsers_template:
        params.use_jinja, params.chat_template = True, plan.parsers_template
    params.endpoint_metrics = True
    server = xllamacpp.Server(params)
    started = {"url": server.listening_address, "version": f"llama.cpp (xllamacpp {xllamacpp.__version__})"}
    print(json.dumps(started), file=to_predictor, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
