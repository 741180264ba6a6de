"""Run by the Python that has transformers and compressed-tensors.

Reads a list of `{folder, ids, out}`. Saves to each `out` the log-probabilities, and the weights as they were read.
"""

import json
import sys

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, CompressedTensorsConfig

for job in json.load(sys.stdin):
    quantized = hasattr(AutoConfig.from_pretrained(job["folder"]), "quantization_config")
    unpack = {"quantization_config": CompressedTensorsConfig(run_compressed=False)} if quantized else {}
    # Only the eager attention applies Gemma 2's cap.
    model, loading = AutoModelForCausalLM.from_pretrained(
        job["folder"], dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **unpack
    )
    assert not any(loading.values()), (job["folder"], loading)
    torch.nn.Module.float(model)  # Beside quantized experts, the routers are loaded as they were stored.
    with torch.no_grad():
        rows = model(torch.tensor([job["ids"]])).logits[0].log_softmax(-1)
    weights = {name: value.float().numpy() for name, value in model.state_dict().items() if ".0." in name}
    np.savez(job["out"], log_probabilities=rows.numpy(), **weights)
