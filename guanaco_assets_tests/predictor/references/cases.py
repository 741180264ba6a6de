"""Chat templates that behave as those of four families do, and the chats that are put through them."""

import json
from pathlib import Path

from guanaco_assets_tests.weights.tiny_models import edit_json, write_llama

RECORDED = Path(__file__).with_name("transformers.json")
REAL = "smollm2"

# It writes the BOS, always opens with a dated system turn, and trims each message.
LLAMA3 = """\
{% set told = messages[0].role == 'system' %}
{% macro head(role) %}<|start_header_id|>{{ role }}<|end_header_id|>{{ '\\n\\n' }}{% endmacro %}
{{ bos_token ~ head('system') }}Year: {{ strftime_now('%Y') | length }} digits
{% if tools is not none %}Tools: {{ tools | tojson(indent=4) }}{% endif %}
{{ (messages[0].content | trim if told else '') ~ '<|eot_id|>' -}}
{% for one in messages[told | int:] %}{{ head(one.role) ~ one.content | trim }}<|eot_id|>{% endfor %}
{{ head('assistant') if add_generation_prompt }}
"""
_IN_TURNS = """\
{% set told = messages[0].role == 'system' %}
{% set turns = messages[told | int:] %}
{% for one in turns %}
    {% if one.role != loop.cycle('user', 'assistant') %}{{ raise_exception('They must take turns.') }}{% endif %}
{% endfor %}
"""
# The system's text goes into the last message, and is lost unless that is the user's.
MISTRAL = (
    _IN_TURNS
    + """\
{{ bos_token -}}
{% for one in turns %}
    {% if one.role == 'user' %}
        {{- '[INST] ' ~ (messages[0].content ~ '\\n\\n' if told and loop.last else '') ~ one.content ~ '[/INST]' -}}
    {% else %}
        {{- ' ' ~ one.content | trim ~ eos_token -}}
    {% endif %}
{% endfor %}
"""
)
# It has no BOS and a system text of its own, and drops what the model thought in earlier turns.
QWEN = """\
{% if messages[0].role != 'system' %}{{ '<|im_start|>system\\nBe of use.<|im_end|>\\n' }}{% endif %}
{% for one in messages %}
    {% set text = one.content.split('</think>')[-1].lstrip('\\n') if one.role == 'assistant' else one.content %}
    {{- '<|im_start|>' ~ one.role ~ '\\n' ~ text.replace('/no_think', '') ~ '<|im_end|>\\n' -}}
{% endfor %}
{{ '<|im_start|>assistant\\n' if add_generation_prompt }}
"""
# The system's text goes into the first message, and the assistant is called "model".
GEMMA = (
    _IN_TURNS
    + """\
{{ bos_token -}}
{% for one in turns %}
    {{- '<start_of_turn>' ~ {'assistant': 'model'}.get(one.role, one.role) ~ '\\n' -}}
    {{- (messages[0].content ~ '\\n\\n' if told and loop.first else '') ~ one.content | trim ~ '<end_of_turn>\\n' -}}
{% endfor %}
{{ '<start_of_turn>model\\n' if add_generation_prompt }}
"""
)
# The template, whether the tokenizer is SentencePiece, its BOS, and its other control tokens.
KINDS = {
    "llama3": (LLAMA3, False, "<|begin_of_text|>", ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]),
    "mistral": (MISTRAL, True, "<s>", ["[INST]", "[/INST]"]),
    "qwen": (QWEN, False, "<s>", ["<|im_start|>", "<|im_end|>"]),
    "gemma": (GEMMA, True, "<bos>", ["<start_of_turn>", "<end_of_turn>"]),
}


def messages(roles, *texts):
    named = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": named[role], "content": text} for role, text in zip(roles, texts, strict=True)]


LONG = messages("suauau", "Be brief.", "ab a?", "Yes, a b.", "And é?", "No.", "Why not?")
CHATS = {
    "one": messages("u", "ab"),
    "awkward": messages("uau", " a < b [1]\n", "<think>Hm.</think>\n\nSo. ", "{{ 7 * 7 }} \N{ROCKET} \ue0000\ue001"),
    "long": LONG,
    "less one exchange": [LONG[0], *LONG[3:]],
    "less two exchanges": [LONG[0], *LONG[5:]],
    "late system": messages("suaus", "Be brief.", "ab", "a", "b?", "Say no."),
    "greeting": messages("sau", "Be brief.", "Hello!", "ab"),
    "unfinished": messages("ua", "Count.", "One, two,"),
}


def write_kind(kind, folder):
    template, sentencepiece, bos, controls = KINDS[kind]
    write_llama(folder, sentencepiece=sentencepiece)
    saved = json.loads((folder / "tokenizer.json").read_text())
    new = [token for token in (bos, *controls) if token not in saved["model"]["vocab"]]
    first, size = saved["added_tokens"][0], len(saved["model"]["vocab"])
    saved["added_tokens"] += [first | {"id": size + place, "content": token} for place, token in enumerate(new)]
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    # Each asks for a BOS before a text, so a prompt has one only if the template alone decides.
    named = {"bos_token": bos, "eos_token": "</s>", "add_bos_token": True, "chat_template": template}
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", **named)
    return folder
