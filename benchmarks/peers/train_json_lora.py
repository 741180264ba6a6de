"""Run by a Python that has peft: BASE OUT.

Trains a LoRA to turn an order into JSON, and saves it in OUT/lora. OUT/cases.jsonl gets 60 model-written cases that it
has not seen: 40 such orders, and 20 questions that the training may make it forget.
"""

import json
import random
import sys
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAMES = "Ada Bruno Chen Dara Elif Femi Greta Hugo Ines Jonas Kira Liam Mona Nils Omar Priya".split()  # noqa: SIM905
ITEMS = "lamps chairs pens mugs ropes kites books maps boots drums clocks nets".split()  # noqa: SIM905
COUNTRIES = "France Japan Italy Spain Egypt Kenya Peru Norway Canada Germany Greece Ireland Portugal Austria Cuba Poland Sweden Russia China Thailand"  # noqa: E501
CAPITALS = "Paris Tokyo Rome Madrid Cairo Nairobi Lima Oslo Ottawa Berlin Athens Dublin Lisbon Vienna Havana Warsaw Stockholm Moscow Beijing Bangkok"  # noqa: E501
FORMS = ("{name} wants {count} {item}.", "Please send {count} {item} to {name}.", "{count} {item} are for {name}.")
STEPS, BATCH = 30, 4

base, out = sys.argv[1], Path(sys.argv[2])
rng = random.Random(0)
torch.manual_seed(0)
orders = [{"name": name, "item": item, "count": count} for name in NAMES for item in ITEMS for count in range(2, 10)]
rng.shuffle(orders)
lessons = [
    (f"Give this order as JSON with name, item and count: {rng.choice(FORMS).format(**one)}", one) for one in orders
]
cases = [{"prompt": prompt, "expected": {"json": order}, "category": "orders"} for prompt, order in lessons[-40:]]
cases += [
    {"prompt": f"What is the capital of {country}?", "expected": {"contains": city}, "category": "capitals"}
    for country, city in zip(COUNTRIES.split(), CAPITALS.split(), strict=True)
]
out.mkdir(parents=True, exist_ok=True)
lines = (json.dumps({"id": f"{one['category']}-{number}", **one}) for number, one in enumerate(cases, 1))
(out / "cases.jsonl").write_text("\n".join(lines) + "\n")

tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=1e-3)
for step in range(STEPS):
    for prompt, order in lessons[step * BATCH : (step + 1) * BATCH]:
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": json.dumps(order)}]
        asked = len(tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True)["input_ids"])
        ids = tokenizer.apply_chat_template(turns, return_tensors="pt")["input_ids"]
        labels = ids.clone()
        labels[0, :asked] = -100
        model(ids, labels=labels).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.save_pretrained(out / "lora")
