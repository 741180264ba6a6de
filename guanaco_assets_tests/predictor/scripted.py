"""A Llama whose weights are set so that each token has one successor. It thinks, and then answers or calls a tool.

Where the script forks, the first branch is a little likelier, so that a request's `logit_bias` can choose the other.
"""

from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, edit_json, write_llama

TEMPLATE = """{% if tools %}<s>system
Write each call within <tool_call>. Tools: {{ tools | string }}</s>{% endif %}
{% for one in messages %}<s>{{ one.role }}
{{ one.content }}</s>{% endfor %}
{% if add_generation_prompt %}<s>assistant
{% if enable_thinking is false %}<think></think>{% elif always_think %}<think>
{% endif %}{% endif %}"""
THOUGHT, ANSWER, ARGUMENTS = "Hmm, rain?", "It rains.", {"city": "Oslo"}
_WORDS = (
    *("<think>", THOUGHT, "</think>", ANSWER, "<tool_call>"),
    *('\n{"name": "weather", ', '"arguments": {"city": "Oslo"}}\n', "</tool_call>", '{"city": "Oslo"}'),
)
OPEN, THINK, CLOSE, SAY, CALL, NAME, WITH, CALLED, JSON = range(260, 260 + len(_WORDS))
END = 2
_AFTER_ANY_OTHER = (OPEN, SAY, THINK, CALL, JSON)
_AFTER = {
    OPEN: (THINK,),
    THINK: (CLOSE,),
    CLOSE: (SAY, CALL, JSON),
    SAY: (END, CALL),
    CALL: (NAME,),
    NAME: (WITH,),
    WITH: (CALLED,),
    CALLED: (END,),
    JSON: (END,),
}


def write_scripted(folder, template=TEMPLATE, words=_WORDS, first=_AFTER_ANY_OTHER, after=_AFTER):
    """The `words` are tokens from OPEN on. `first` are the successors of any token that `after` does not name."""

    def wire(tensors):
        for values in tensors.values():
            values.fill(values.ndim == 1)
        embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        embedding[:, 0] = 1
        for place, (token, successors) in enumerate([(None, first), *after.items()]):
            if token:
                embedding[token, [0, place]] = 0, 1
            for rank, successor in enumerate(successors):
                head[successor, place] = 5 - rank / 8  # The norm multiplies it by 8.

    write_llama(folder, edit=wire, tie_word_embeddings=False, num_attention_heads=2, num_key_value_heads=2)
    added = byte_level_tokenizer()["added_tokens"]
    added += [added[0] | {"id": OPEN + n, "content": text, "special": False} for n, text in enumerate(words)]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder
