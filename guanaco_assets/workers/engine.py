"""Runs llama.cpp's server until the predictor closes this process's input, as its death does."""

import json
import os
import sys
import threading

from guanaco_assets.predictor.plan import HTTP_THREADS, EnginePlan
from guanaco_assets.workers.parent import attach


def main() -> None:
    line, answers = attach()
    plan, to_predictor = EnginePlan.model_validate_json(line), os.fdopen(answers, "w")

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(plan.model_path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [plan.api_key]
    params.n_parallel = plan.slots
    params.n_ctx = plan.slots * plan.tokens_per_slot
    params.cpuparams.n_threads = plan.threads
    params.cpuparams_batch.n_threads = plan.threads
    params.n_threads_http = HTTP_THREADS
    params.cache_ram_mib = 0  # Otherwise old prompts pile up in memory, to 8 GB for each engine.
    params.swa_full = True  # Otherwise a model with a sliding window cannot reuse the prefix of a long chat.
    if plan.for_scoring:
        params.embedding = True
        params.pooling_type = xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_LAST
        params.n_batch = params.n_ubatch
    elif sys.platform == "linux":  # There the wheel runs on the CPU, where these make a long request a quarter quicker.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.n_ubatch = 128
    params.verbosity = 1  # Errors only: the log would otherwise grow with every request.
    params.endpoint_metrics = True
    params.ui = False
    params.offline = True
    server = xllamacpp.Server(params)
    started = {"url": server.listening_address, "version": f"llama.cpp (xllamacpp {xllamacpp.__version__})"}
    print(json.dumps(started), file=to_predictor, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
