"""How byte-level BPE splits a text into words, by the name that a GGUF file has in `tokenizer.ggml.pre`.

The names and patterns are those of llama.cpp's src/llama-vocab.cpp. Where that approximates a model's own pattern, and
states the original, this is the original.
"""

from typing import NamedTuple


class WordSplitting(NamedTuple):
    patterns: tuple[str, ...]
    # Whether a word that is in the vocabulary is taken whole, whatever the merges say.
    whole_words: bool = False
    # Whether a prompt begins with BOS, if the file does not say.
    adds_bos: bool = False


_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_SIGNS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS, _THREE_DIGITS = r"\p{N}", r"\p{N}+", r"\p{N}{1,3}"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_CASED_WITH_ENDINGS = f"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
_HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u30ff]+"
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f"


def _words(letters: str = r"\p{L}+", digits: str = _DIGIT, signs: str = _SIGNS, spaces: str = _SPACES) -> str:
    """The pattern of GPT-4, which most later models vary."""
    return f"{_ENDINGS}|{_LEAD}{letters}|{digits}|{signs}|{spaces}"


QWEN_WORDS = _words()
_LLAMA_3 = _words(digits=_THREE_DIGITS)
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_GPT_4O = f"{_CASED_WITH_ENDINGS}|{_THREE_DIGITS}|{_SIGNS_AND_SLASHES}|{_SPACES}"
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
_DEEPSEEK_LETTERS = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
_DEEPSEEK_3 = rf"{_DEEPSEEK_LETTERS}| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}"
_DEEPSEEK_SCRIPTS = "[\u0800-\u9fa5\uac00-\ud7ff]+"
_DEEPSEEK_1_LETTERS = (
    "\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    "\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-"
    "\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-"
    "\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-"
    "\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
    "\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b"
    "\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    "\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)
_DEEPSEEK_1_SIGNS = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
_AFMOE_SCRIPTS = (
    "[\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0e7f\u0e80-"
    "\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
_YOUTU_SCRIPTS = (
    "[\uac00-\ud7a3\u3131-\u318e]+|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-"
    "\ufe4f]+|[\u3105-\u312f]+|[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
)
_JAIS_SPACES = "|".join([r"\s*[\r\n]+", *(rf"\s{{{2**n}}}(?!\S)" for n in range(9, 1, -1)), r"\s{1,2}(?!\S)|\s"])

_BY_NAMES = {
    "default": WordSplitting((r"[\p{P}$+<=>^~|]+", _GPT_2, _DIGITS, "[0-9]{3}")),
    "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling": WordSplitting((_GPT_2,)),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": WordSplitting((_DIGIT, _GPT_2)),
    "falcon": WordSplitting((r"[\p{P}$+<=>^~|`]+", _GPT_2, "[0-9]{3}")),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2": WordSplitting((_LLAMA_3,), True, True),
    "dbrx smaug-bpe chatglm-bpe": WordSplitting((_LLAMA_3,)),
    "glm4 glm5": WordSplitting((_LLAMA_3,), True),
    "jais-2": WordSplitting((_words(digits=_THREE_DIGITS, spaces=_JAIS_SPACES),)),
    "k2-horizon": WordSplitting((_words("[\\p{L}\\p{M}\u200c\u200d]+", _THREE_DIGITS),)),
    "minicpm5": WordSplitting((_THREE_DIGITS, _words(digits=_DIGITS)), True),
    "qwen2 deepseek-r1-qwen kormo megrez stablelm2 hunyuan solar-open grok-2 bailingmoe bailingmoe2": (
        WordSplitting((QWEN_WORDS,))
    ),
    "qwen35": WordSplitting((_words(r"[\p{L}\p{M}]+", signs=r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),)),
    "seed-coder": WordSplitting((_words(signs=r" ?[^\s\p{L}\p{N}]+"),)),
    "ufakzeka": WordSplitting((QWEN_WORDS.removeprefix(f"{_ENDINGS}|"),)),
    "laguna": WordSplitting((r"[^\n]+|\n+", QWEN_WORDS)),
    "exaone-moe": WordSplitting((_words(r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", signs=r" ?[^\s\p{L}\p{N}]+[\r\n/]?"),)),
    "tekken pixtral": WordSplitting((f"{_CASED}|{_DIGIT}|{_SIGNS_AND_SLASHES}|{_SPACES}",), True, True),
    "gpt-4o llama4 kanana2 talkie minimax-m2": WordSplitting((_GPT_4O,)),
    "tiny_aya cohere2moe": WordSplitting((r"\d{1,3}(?=(?:\d{3})*\b)", _GPT_4O)),
    "youtu": WordSplitting((_YOUTU_SCRIPTS, f"{_CASED_WITH_ENDINGS}|{_DIGIT}|{_SIGNS_AND_SLASHES}|{_SPACES}"), True),
    "kimi-k2": WordSplitting(
        (f"[{_HAN}]+", rf"[{_HAN}]+|{_LEAD}\p{{L}}+{_ENDINGS}?|{_THREE_DIGITS}|{_SIGNS}|{_SPACES}")
    ),
    "deepseek-llm": WordSplitting(
        (r"[\r\n]", _DEEPSEEK_1_LETTERS, _DEEPSEEK_1_SIGNS, r"\s+$", _DEEPSEEK_SCRIPTS, _DIGITS)
    ),
    "deepseek-coder": WordSplitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS, _DIGIT)),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": WordSplitting((_THREE_DIGITS, _HAN_AND_KANA, _DEEPSEEK_3)),
    "spark2_5": WordSplitting(
        (_THREE_DIGITS, _HAN_AND_KANA, rf"{_DEEPSEEK_LETTERS}| ?[\p{{P}}\p{{S}}]+|[\r\n]|\s+(?!\S)|\s+", _DIGIT)
    ),
    "afmoe": WordSplitting((_THOUSANDS, _AFMOE_SCRIPTS, _DEEPSEEK_3)),
    "superbpe": WordSplitting((_DIGITS, "(?=([0-9]{3})+(?![0-9]))")),
    "bloom poro-chat gpt3-finnish": WordSplitting((_BLOOM,)),
    "viking": WordSplitting((_BLOOM, _DIGIT)),
}
WORD_SPLITTING = {name: splitting for names, splitting in _BY_NAMES.items() for name in names.split()}
