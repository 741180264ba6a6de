"""Says whether a formatter suits the model's own chat template. The template is read, never run."""

import re

from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import Formatter, OwnTemplate

_MARKERS = {"chatml": "<|im_start|>", "llama3": "<|start_header_id|>", "mistral": "[INST]", "gemma": "<start_of_turn>"}
_LOOKS_LIKE_A_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:start|end)_of_turn>|</s>|\[/?INST\]")
_NO_THINKING = "set enable_thinking = false"
_THINKS = (
    "The model's chat template may let it think before it replies, and the thinking would be taken for the reply. "
    f"To switch that off, begin the template with {{%- {_NO_THINKING} %}}."
)


def formatter_warnings(
    formatter: Formatter | OwnTemplate, chat_template: str | None, tokenizer: PromptTokenizer, key: str = "formatter"
) -> list[str]:
    if isinstance(formatter, OwnTemplate):
        thinks = "enable_thinking" in formatter.source and _NO_THINKING not in formatter.source
        return [_THINKS] if thinks and key == "formatter" else []
    templates = "".join(formatter.templates)
    warnings = []
    own = chat_template or ""
    # Llama 2 and the first Mistrals mark turns with plain text.
    markers = {*tokenizer.control_tokens, *_LOOKS_LIKE_A_CONTROL_TOKEN.findall(own)}
    expected = sorted(token for token in markers if token in own)
    if expected and not any(token in templates for token in expected):
        preset = next((name for name, marker in _MARKERS.items() if marker in expected), None)
        fix = f"set `{key}: auto`" + (f" or `{key}: {preset}`" if preset else "") + " in a submission file"
        warnings.append(
            f"The model's chat template marks turns with {', '.join(expected)}, and the formatter does "
            f"not. For better replies, {fix}."
        )
    used = set(_LOOKS_LIKE_A_CONTROL_TOKEN.findall(templates))
    if unknown := sorted(token for token in used - markers if tokenizer.count(token) > 1):
        warnings.append(
            f"The formatter uses {', '.join(unknown)}, which this model reads as plain text. "
            f"Choose a formatter that was made for it{f', or `{key}: auto`' if own else ''}."
        )
    return warnings
