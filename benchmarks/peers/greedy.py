"""Writes transformers' greedy replies, in 32-bit floats, to the chats on its input.

Each comes with a draft. One pass finds how much of that greedy decoding would write, which saves decoding it.
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

job = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(job["model"])
model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
replies = []
for chat, draft in job["chats"]:
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    most = job["params"]["max_output_tokens"]
    drafted = tokenizer.encode(draft, add_special_tokens=False)[: most - 1]
    with torch.no_grad():
        likeliest = model(torch.tensor([prompt + drafted])).logits[0, len(prompt) - 1 :].argmax(-1).tolist()
    same = next((at for at, token in enumerate(drafted) if token != likeliest[at]), len(drafted))
    [written] = model.generate(torch.tensor([prompt + drafted[:same]]), max_new_tokens=most - same, do_sample=False)
    replies.append(tokenizer.decode(written[len(prompt) :], skip_special_tokens=True))
json.dump(replies, sys.stdout)
