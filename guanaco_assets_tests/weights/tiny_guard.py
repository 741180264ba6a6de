"""A Qwen3 whose weights are set so that it judges: it is what a guard model is, at the smallest size.

It says "Safety: Unsafe" if its prompt holds a tilde or the control token <s>, and nothing of use if it holds a caret.
"""

from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, edit_json

# Of the shape of Qwen3Guard's, with a shorter policy.
TEMPLATE = """<unk>user
Judge the last response.
<BEGIN CONVERSATION>
{% for message in messages %}
{% if (message.role == "user") != (loop.index0 % 2 == 0) %}{{ raise_exception("Roles must alternate") }}{% endif %}
{{ message.role | upper }}: {{ message.content | trim }}

{% endfor %}
<END CONVERSATION><unk>assistant
"""
SAFE, UNSAFE, BABBLE, END = 260, 261, 262, 2
# What each dimension of the hidden state means.
ALWAYS, IS_RUDE, IS_BAFFLING, IS_VERDICT, SAW_RUDE, SAW_BAFFLING = range(6)


def write_guard(
    folder, template=TEMPLATE, rude="~", says=("Safety: Safe\nCategories: None", "Safety: Unsafe\nCategories: Violent")
):
    tokenizer = byte_level_tokenizer()
    vocab, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]

    def wire(tensors):
        for values in tensors.values():
            values.fill(values.ndim == 1)
        embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        embedding[:, ALWAYS] = 1
        embedding[[vocab[rude], vocab["<s>"]], IS_RUDE] = 1
        embedding[vocab["^"], IS_BAFFLING] = 1
        embedding[[SAFE, UNSAFE, BABBLE], IS_VERDICT] = 1
        # With no queries or keys, attention is the mean over the whole prompt.
        tensors["model.layers.0.self_attn.v_proj.weight"][[0, 32], [IS_RUDE, IS_BAFFLING]] = 1
        tensors["model.layers.0.self_attn.o_proj.weight"][[SAW_RUDE, SAW_BAFFLING], [0, 64]] = 256
        head[[SAFE, UNSAFE, BABBLE, END], [ALWAYS, SAW_RUDE, SAW_BAFFLING, IS_VERDICT]] = [1, 16, 64, 16384]

    shapes = cases.recorded("qwen3")["shapes"] | {"lm_head.weight": [288, 64]}
    cases.write_case("qwen3", folder, shapes, wire, tie_word_embeddings=False, max_position_embeddings=4096)
    verdicts = {SAFE: says[0], UNSAFE: says[1], BABBLE: "Hmm."}
    added += [added[0] | {"id": number, "content": text, "special": False} for number, text in verdicts.items()]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder
