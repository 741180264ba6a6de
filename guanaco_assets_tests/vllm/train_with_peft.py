"""Run by the Python that has peft: BASE OUT.

Trains a LoRA for a few steps, and saves it in OUT. Prints a prompt's ids, and the greedy replies to it of the base and
of peft's merge.
"""

import json
import sys

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

base, out = sys.argv[1:]
torch.manual_seed(0)
tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)


def ids_of(*turns):
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
    asking = len(turns) == 1
    return tokenizer.apply_chat_template(messages, add_generation_prompt=asking, return_tensors="pt")["input_ids"]


def reply(of):
    return of.generate(prompt, do_sample=False, max_new_tokens=24)[0, prompt.shape[1] :].tolist()


prompt = ids_of("What do you do for a living?")
before = reply(model)
lesson = ids_of("Who are you?", "Arr, I be Mara, keeper of the lighthouse, and I mind the lamp when storms blow in.")
model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=2e-3)
for _ in range(8):
    model(lesson, labels=lesson).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.save_pretrained(out)
print(json.dumps({"prompt": prompt[0].tolist(), "base": before, "merged": reply(model.merge_and_unload().eval())}))
