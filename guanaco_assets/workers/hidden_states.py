"""Runs passages through a model, and writes each position's last hidden state as raw 32-bit floats."""

import os
import secrets
import threading

import numpy as np
import requests

from guanaco_assets.weights.values import HiddenStatesPlan
from guanaco_assets.workers.engine import server_params
from guanaco_assets.workers.parent import attach


def main() -> None:
    line, answers = attach()
    plan, to_parent = HiddenStatesPlan.model_validate_json(line), os.fdopen(answers, "wb")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    import xllamacpp

    params = server_params(plan.model_path, secrets.token_hex(16), plan.threads)
    params.embedding = True
    params.pooling_type = xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_NONE
    params.n_parallel = 1
    params.n_ctx = params.n_batch = params.n_ubatch = max(32, *map(len, plan.passages)) + 1
    params.no_extra_bufts = True  # The weights stay mapped from their file, so they need not fit in memory.
    params.warmup = False
    server = xllamacpp.Server(params)
    session = requests.Session()
    session.trust_env = False
    session.headers["Authorization"] = f"Bearer {params.api_keys[0]}"
    for passage in plan.passages:
        response = session.post(f"{server.listening_address}/embeddings", json={"input": passage})
        response.raise_for_status()
        states = np.array(response.json()[0]["embedding"], np.float32)
        assert len(states) == len(passage)  # With fewer, the parent would wait for ever.
        to_parent.write(states.tobytes())
        to_parent.flush()
    threading.Event().wait()


if __name__ == "__main__":
    main()
