"""Writes transformers' greedy replies, in 32-bit floats, to the chats on its input."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

job = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(job["model"])
model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
replies = []
for chat in job["chats"]:
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    [written] = model.generate(**prompt, max_new_tokens=job["params"]["max_output_tokens"], do_sample=False)
    replies.append(tokenizer.decode(written[prompt["input_ids"].shape[1] :], skip_special_tokens=True))
json.dump(replies, sys.stdout)
