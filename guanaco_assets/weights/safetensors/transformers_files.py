"""The files that vLLM reads beside the weights.

They are written from the values that intake checked. A repo's own could carry keys that make transformers, inside
vLLM, load code or change the sampling.
"""

import json
from typing import Any

from gguf import TokenType

from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.safetensors.model_file import SafetensorsFile
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE
from guanaco_assets.weights.tokenizer.reading import Tokenization
from guanaco_assets.weights.tokenizer.vocabulary import Vocabulary
from guanaco_assets.weights.values import CONFIG_FILE, GENERATION_CONFIG_FILE, TOKENIZER_FILE

_ROUTERS = r"re:.*\.gate$"


def converted_config(checkpoint: Checkpoint, written: SafetensorsFile) -> dict[str, Any]:
    assert checkpoint.layout.transformers_config
    config: dict[str, Any] = {
        **checkpoint.layout.transformers_config,
        **_ids(checkpoint.vocabulary),
        "dtype": {"F16": "float16", "BF16": "bfloat16"}[written.half],
    }
    if checkpoint.score_head:  # It is served as a language model whose head is never used.
        config["tie_word_embeddings"] = True
    if written.scheme:
        group = written.scheme.description()
        config["quantization_config"] = {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": group["format"],
            "config_groups": {"group_0": {"targets": ["Linear"], **group}},
            "ignore": ["lm_head", *[_ROUTERS] * ("expert_count" in checkpoint.layout.hyperparameters)],
        }
    return config


def transformers_files(config: dict[str, Any], tokenization: Tokenization) -> dict[str, bytes]:
    vocabulary, template = tokenization.vocabulary, tokenization.chat_template
    roles = {"bos_token": vocabulary.bos_id, "eos_token": next(iter(vocabulary.eos_ids), None)}
    tokenizer = {role: vocabulary.tokens[token] for role, token in roles.items() if token is not None}
    documents = {
        CONFIG_FILE: config,
        GENERATION_CONFIG_FILE: _ids(vocabulary),
        SETTINGS_FILE: {"tokenizer_class": "PreTrainedTokenizerFast", **tokenizer, **_padding(vocabulary)},
    }
    return {
        **{name: json.dumps(document, indent=2).encode() for name, document in documents.items()},
        **({TEMPLATE_FILE: template.encode()} if template else {}),
        TOKENIZER_FILE: tokenization.content.removeprefix(b"\xef\xbb\xbf"),
    }


def _ids(vocabulary: Vocabulary) -> dict[str, Any]:
    return {"bos_token_id": vocabulary.bos_id, "eos_token_id": list(vocabulary.eos_ids) or None}


def _padding(vocabulary: Vocabulary) -> dict[str, Any]:
    """With a SentencePiece tokenizer, vLLM dies on the log-probability of an embedding's row that has no token."""
    unused = [number for number, kind in enumerate(vocabulary.kinds) if kind == TokenType.UNUSED]
    if vocabulary.byte_level or not unused:
        return {}
    return {"added_tokens_decoder": {one: {"content": vocabulary.tokens[one], "special": True} for one in unused}}
