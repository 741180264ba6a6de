"""Says whether a formatter suits the model's own chat template. The template is read, never run."""

import re

from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import Formatter, OwnTemplate

_MARKERS = {"chatml": "<|im_start|>", "llama3": "<|start_header_id|>", "mistral": "[INST]", "gemma": "<start_of_turn>"}
_LOOKS_LIKE_A_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:start|end)_of_turn>|</s>")


def formatter_warnings(
    formatter: Formatter | OwnTemplate, chat_template: str | None, tokenizer: PromptTokenizer, key: str = "formatter"
) -> list[str]:
    if isinstance(formatter, OwnTemplate):
        return []
    templates = "".join(formatter.templates)
    warnings = []
    expected = sorted(token for token in tokenizer.control_tokens if token in (chat_template or ""))
    if expected and not any(token in templates for token in expected):
        preset = next((name for name, marker in _MARKERS.items() if marker in expected), None)
        mend = f"set `{key}: auto`" + (f" or `{key}: {preset}`" if preset else "") + " in a submission file"
        warnings.append(
            f"The model's chat template marks turns with {', '.join(expected)}, and the formatter does "
            f"not. For better replies, {mend}."
        )
    used = set(_LOOKS_LIKE_A_CONTROL_TOKEN.findall(templates))
    if unknown := sorted(token for token in used - tokenizer.control_tokens.keys() if tokenizer.count(token) > 1):
        warnings.append(
            f"The formatter uses {', '.join(unknown)}, which this model reads as plain text. "
            "Choose a formatter that was made for it."
        )
    return warnings
