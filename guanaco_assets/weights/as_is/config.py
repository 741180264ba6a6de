"""Cuts a stranger's config down to what describes a network.

transformers and vLLM take classes, kernels, plugins, files and other repos from a config, and each release adds such
keys. So a key goes if its name is of that kind, and also if its value could name a module, a path or an address.
"""

import re
from typing import Any

from guanaco_assets.errors import RefusedError

_NAMES_CODE = re.compile(
    r"^_(?!_float__$)|auto_map|remote_code|implementation|plugin|custom_|speculators|sentence_transformers|^sbert"
    r"|^transformers_weights|use_kernels|kernel_(config|mapping)|tokenizer_class|processor"
    r"|(^|_)(files?|paths?|dir|url|repo|repo_id|model_ids?)$",
    re.IGNORECASE,
)
_NOT_THE_NETWORKS = ("id2label", "label2id", "task_specific_params", "chat_template")
# Words, patterns of layers and tokens; versions; and number types.
_PLAIN = re.compile(r"[\w ,+*<>|\[\]-]*|\d+(\.\w+)+(\+[\w.]+)?|torch\.(b?float|u?int)\w*")
# Lists under these hold the names of modules, and patterns for them.
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")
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
            if not (names_modules and isinstance(one, list)) and not _is_plain(one, depth):
                doubted.append(name)
                continue
            kept[name] = cleaned(one, names_modules or name in _QUANTIZATION, depth + 1)
        return kept

    return cleaned(config, False, 0), doubted


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, list):
        return depth < _DEEPEST and all(_is_plain(one, depth + 1) for one in value)
    return not isinstance(value, str) or bool(_PLAIN.fullmatch(value))
