"""The tokenizer.json that is built from a GGUF header gives the ids that llama.cpp gives."""

import json
from functools import cache

import pytest
from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.tokenizer.word_patterns import WORD_SPLITTING
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted, facts_of
from guanaco_assets_tests.weights.tiny_gguf import ready_of, spelt, vocabulary, write_gguf
from guanaco_assets_tests.weights.tiny_models import write_llama

AWKWARD = [
    *("It's I'LL we'd", "'Twas x'sy", "camelCaseURLs", "a  b   c ", "  a\t\tb\t", "a\n\nb \n c\n", "a\r\n\r\n b\r"),
    *(" " * 13 + "a", "1234567 89", "a12345b 3.14", "x²³ ½٣٤٥٦", "$+<=>^~|`a", "(a), b!?\n\n", " //\n/a_b", "#a .b -1"),
    *("é e\u0301x ñ", "aЖиж", "a中文b。", "かなカ漢1", "한글 a", "ไทย่", "नमस्ते।", "می\u200cر", "a🦙‍♂ 🙂", "“a”…—"),
    *("a\u00a0b\u3000 c", "a\x01\x7fb", "a \n", "\n  ", "unmerged", "<s>a </s> b", "a<think> b", " <s><s>"),
]
COMMON = ("llama-bpe", "qwen35", "tekken")
# llama.cpp only approximates these models' patterns: it knows no letter case beyond ASCII, or none at all.
CASES_AND_MARKS = {"aЖиж", "नमस्ते।", "ไทย่", "é e\u0301x ñ"}
APPROXIMATED = {
    **dict.fromkeys(("tekken", "gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"), CASES_AND_MARKS),
    **dict.fromkeys(("tiny_aya", "cohere2moe"), frozenset({"camelCaseURLs", "aЖиж", "a12345b 3.14", "x²³ ½٣٤٥٦"})),
    "youtu": {"camelCaseURLs", "aЖиж"},
}
# The bundled build splits Pixtral's text as Llama 3's, which later builds have fixed.
NAMES = [name for name in WORD_SPLITTING if name != "pixtral"]


@cache
def every_substring(byte_level):
    """Tokens and merges by which any word of the texts becomes one token, so that the ids show where words end."""
    texts = [spelt(text.encode()) if byte_level else "▁" + text.replace(" ", "▁") for text in AWKWARD]
    texts = [text for text in texts if "unmerged" not in text and "<s>" not in text and "<think>" not in text]
    pieces = {text[a:b] for text in texts for a in range(len(text)) for b in range(a + 1, len(text) + 1)}
    if not byte_level:  # Gemma joins line ends only with each other. Some characters are left to the single bytes.
        pieces = {piece for piece in pieces if ("\n" not in piece or not piece.strip("\n")) and "🦙" not in piece}
    ordered = sorted(pieces, key=lambda piece: (len(piece), piece))
    return [*ordered, "unmerged"], [f"{one[:cut]} {one[cut:]}" for one in ordered for cut in range(1, len(one))]


def tokenizer_of(path):
    return Tokenizer.from_str(ready_of(path).companions["tokenizer.json"].decode()).compile()


def pieces_of(path, text):
    tokenizer = tokenizer_of(path)
    texts = {number: piece for piece, number in tokenizer.get_vocab().items()}
    return [texts[number] for number in tokenizer.encode(text, add_special_tokens=False).ids]


def differences(path):
    """The texts for which llama.cpp gives other ids, with control tokens read as such, or as text."""
    tokenizer, found = tokenizer_of(path), set()
    with engine(path) as post:
        for text in AWKWARD:
            for controls in {True, "<s>" not in text}:
                theirs = post("tokenize", content=text, add_special=True, parse_special=controls)["tokens"]
                if tokenizer.encode(text, encode_special_tokens=not controls).ids != theirs:
                    found.add(text)
    return found


@pytest.mark.parametrize(
    "pre", [pytest.param(name, marks=[] if name in COMMON else pytest.mark.slow) for name in NAMES]
)
def test_words_end_where_the_engine_ends_them(tmp_path, pre):
    path = write_gguf(tmp_path / "m.gguf", vocabulary(*every_substring(True), pre=pre))
    assert differences(path) <= APPROXIMATED.get(pre, set())


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "llama"},
        {"model": "gemma4", "add_bos_token": False},
        pytest.param({"model": "llama", "add_space_prefix": False, "add_bos_token": False}, marks=pytest.mark.slow),
        pytest.param({"pre": "sarvam-moe"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_vocabulary_with_byte_fallback_gives_the_engines_ids(tmp_path, keys):
    path = write_gguf(tmp_path / "m.gguf", vocabulary(*every_substring(False), byte_level=False, **keys))
    assert differences(path) == set()


@pytest.mark.parametrize("pre", ["tekken", "pixtral", "gpt-4o", "tiny_aya", "youtu"])
def test_where_the_engine_approximates_a_pattern_the_models_own_is_used(tmp_path, pre):
    path = write_gguf(tmp_path / "m.gguf", vocabulary(*every_substring(True), pre=pre))
    for words in (["a", "Жиж"], ["नमस्ते", "।"], ["camel", "Case", "URLs"]):
        assert pieces_of(path, "".join(words)) == [spelt(word.encode()) for word in words]


@pytest.mark.parametrize(
    ("architecture", "keys", "pieces"),
    [
        ("llama", {}, ["▁a", "</s>", "▁a", "</s>", "▁", "▁a"]),
        ("llama", {"metaspace.prepend_scheme": "first"}, ["▁a", "</s>", "a", "</s>", "▁a"]),
        ("llama", {"metaspace.prepend_scheme": "always"}, ["▁a", "</s>", "▁a", "</s>", "▁a"]),
        ("llama", {"add_space_prefix": False}, ["a", "</s>", "a", "</s>", "▁a"]),
        ("phi3", {}, ["▁a", "</s>", "▁a", "</s>", "▁a"]),
    ],
)
def test_spaces_after_a_control_token_follow_the_header(tmp_path, architecture, keys, pieces):
    keys = vocabulary(["▁a", "▁", "a"], model="llama", **keys)
    assert pieces_of(write_gguf(tmp_path / "m.gguf", keys, architecture=architecture), "a</s>a</s> a") == pieces


@pytest.mark.parametrize(
    ("architecture", "keys", "composed"),
    [("qwen3", {}, True), ("qwen3", {"normalizer.nfc": False}, False), ("llama", {"normalizer.nfc": True}, True)],
)
def test_accents_are_composed_if_the_model_does_so(tmp_path, architecture, keys, composed):
    path = write_gguf(tmp_path / "m.gguf", vocabulary(pre="qwen2", **keys), architecture=architecture)
    assert (pieces_of(path, "e\u0301") == pieces_of(path, "é")) == composed


def test_gemma_4s_markup_typed_by_a_person_is_text(tmp_path):
    keys = vocabulary(["▁a", "▁", "a"], ["▁ a"], "gemma4", user_defined=["<|tool_call>"])
    tokenizer = tokenizer_of(write_gguf(tmp_path / "m.gguf", keys))
    as_markup, as_text = (
        tokenizer.encode("<|tool_call>", add_special_tokens=False, encode_special_tokens=typed).ids
        for typed in (False, True)
    )
    assert (len(as_markup), len(as_text)) == (1, len("<|tool_call>"))


def test_tokens_that_are_not_utf_8_keep_their_ids(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", vocabulary(["first", "other", "Ġa"]))
    path.write_bytes(path.read_bytes().replace(b"first", b"half\xe4").replace(b"other", b"half\xe5"))
    assert tokenizer_of(path).encode(" a<think>").ids == [261, 262]


def test_an_end_token_that_the_file_leaves_unmarked_is_a_control_token(tmp_path):
    ready = ready_of(write_gguf(tmp_path / "m.gguf", vocabulary(["Ġa", "<|im_end|>"])))
    added = json.loads(ready.companions["tokenizer.json"])["added_tokens"]
    assert [(one["content"], one["special"]) for one in added[3:]] == [("<|im_end|>", True), ("<think>", False)]
    assert ready.facts.eos_token_ids == (2, 260)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (vocabulary(pre="new-kind"), "in the way named 'new-kind'"),
        (vocabulary(model="rwkv"), "of the kind 'rwkv'"),
        (vocabulary(merges=["Ġ b"]), "a merge, 'Ġ b', of tokens that its vocabulary lacks"),
        # as upstream's converter writes them for a model that has no tokenizer.model
        (vocabulary(["▁a", "a"], model="llama", scores=[-1000.0] * 262), "in which order its tokens are merged"),
        (vocabulary(model="llama", byte_level=True), "lacks the tokens for single bytes"),
    ],
)
def test_a_tokenizer_that_cannot_be_reproduced_is_refused(tmp_path, keys, words):
    with pytest.raises(RefusedError, match=f"{words}.*Put the original model's tokenizer.json beside"):
        ready_of(write_gguf(tmp_path / "m.gguf", keys))


def test_the_original_beside_it_stands_in_only_if_it_has_the_same_tokens(tmp_path):
    original = ready_of(write_gguf(tmp_path / "m.gguf", vocabulary(pre="qwen2"))).companions["tokenizer.json"]
    (tmp_path / "tokenizer.json").write_bytes(original)
    ready = ready_of(write_gguf(tmp_path / "m.gguf", vocabulary(pre="new-kind")))
    assert ready.companions["tokenizer.json"] == original
    assert "tokenizer.json" in ready.facts.source_files
    assert "may not know the tokenizer 'new-kind'" in ready.facts.warnings[0]

    assert "tokenizer.json" not in ready_of(write_gguf(tmp_path / "m.gguf")).facts.source_files
    with pytest.raises(RefusedError, match="has another vocabulary"):
        ready_of(write_gguf(tmp_path / "m.gguf", vocabulary(["Ġb"], ["Ġ b"], pre="new-kind")))


def test_a_file_that_does_not_say_how_words_are_split_gets_a_warning(tmp_path):
    [warning] = ready_of(write_gguf(tmp_path / "m.gguf", vocabulary(pre=None))).facts.warnings
    assert "does not say how text is split" in warning


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_our_own_conversion_reads_back_as_its_source_does(tmp_path, sentencepiece):
    folder = write_llama(tmp_path / "model", sentencepiece=sentencepiece)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (folder / "generation_config.json").write_text('{"temperature": 0.6}')
    path, before = converted(folder, tmp_path), facts_of(folder)
    after = ready_of(path).facts
    same = {"num_parameters", "context_length", "vocab_size", "kv_bytes_per_token", "layers", "width", "kv_heads"}
    same |= {"chat_template", "sampling", "bos_token_id", "eos_token_ids"}
    assert after.model_dump(include=same) == before.model_dump(include=same)
    assert after.quantized_as == "Q8_0"
    text = "ab a</s>a b"
    original = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    assert tokenizer_of(path).encode(text).ids == original.encode(text).ids
