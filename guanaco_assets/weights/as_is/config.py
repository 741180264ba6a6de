"""Cuts a stranger's config down to what describes a network.

transformers and vLLM take classes, kernels, plugins, files and other repos from a config, and each release adds such
keys. So a key goes if its name is of that kind, and also if its value could name a module, a path or an address.
"""

import re
from typing import Any

from guanaco_assets.errors import RefusedError

_NAMES_CODE = re.compile(
    r"^_(?!_float__$|remove_final_layer_norm$|sliding_window_pattern$)"
    r"|auto_map|remote_code|implementation|plugin|custom_|speculators|sentence_transformers|^sbert"
    r"|^transformers_weights|use_kernels|kernel_(config|mapping)|tokenizer_class|processor"
    r"|(^|_)(files?|paths?|dir|url|repo|repo_id|model_ids?)$",
    re.IGNORECASE,
)
_NOT_THE_NETWORKS = ("id2label", "label2id", "task_specific_params", "chat_template", "meta", "dataset")
# Words, patterns of layers and tokens; versions; and number types.
_PLAIN = re.compile(r"[\w ,+*<>|\[\]-]*|\d+(\.\w+)+(\+[\w.]+)?|torch\.(b?float|u?int)\w*")
# Lists under these hold the names of modules, and patterns for them.
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")
# AutoRound's, as in auto_round:auto_awq and model.layers.
_DOTTED_KEYS = ("packing_format", "backend", "vllm_backend", "block_name_to_quantize", "to_quant_block_names")
_DOTTED = re.compile(r"[\w.:, -]*")
_DEEPEST = 20


def harmless(config: dict[str, Any], label: str) -> tuple[dict[str, Any], list[str]]:
    """The config that is stored, and the keys that went only because of their values."""
    doubted: list[str] = []

    def cleaned(value: Any, names_modules: bool, depth: int) -> Any:
        if depth > _DEEPEST:
            raise RefusedError(f"A config in {label} is nested too deeply. Save the model again.")
        if isinstance(value, list):
            return [cleaned(one, names_modules, depth + 1) for one in value]
        if not isinstance(value, dict):
            return value
        kept = {}
        for name, one in value.items():
            # Beside a quantizer's own options, a key may be a module's name.
            if name in _NOT_THE_NETWORKS or (_NAMES_CODE.search(name) and not (names_modules and "." in name)):
                continue
            is_a_name = isinstance(one, list) or (name in _DOTTED_KEYS and _DOTTED.fullmatch(str(one)))
            if not (names_modules and is_a_name) and not _is_plain(one, depth):
                doubted.append(name)
                continue
            kept[name] = cleaned(one, names_modules or name in _QUANTIZATION, depth + 1)
        return kept

    return cleaned(config, False, 0), doubted


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, list):
        return depth < _DEEPEST and all(_is_plain(one, depth + 1) for one in value)
    return not isinstance(value, str) or bool(_PLAIN.fullmatch(value))
