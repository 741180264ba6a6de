"""Records the ids that `apply_chat_template` gives each chat, or null if the template refuses it.

In an environment with transformers: python -m guanaco_assets_tests.predictor.references.record
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers
from jinja2 import TemplateError

from guanaco_assets_tests.predictor.references import cases


def token_ids(tokenizer, name):
    ending = {"continue_final_message" if name == "unfinished" else "add_generation_prompt": True}
    try:
        return tokenizer.apply_chat_template(cases.CHATS[name], return_dict=False, **ending)
    except TemplateError:
        return None


if __name__ == "__main__":
    found = {"transformers": transformers.__version__}
    with TemporaryDirectory() as scratch:
        models = {kind: cases.write_kind(kind, Path(scratch, kind)) for kind in cases.KINDS}
        for kind, model in (models | {cases.REAL: "HuggingFaceTB/SmolLM2-135M-Instruct"}).items():
            tokenizer = transformers.AutoTokenizer.from_pretrained(model)
            found |= {f"{kind}: {name}": token_ids(tokenizer, name) for name in cases.CHATS}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in found.items())
    cases.RECORDED.write_text(f"{{\n{lines}\n}}\n")
