"""Says where a formatter does not suit its model."""

import re

from guanaco_assets.predictor.own_format import OwnFormat
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.redaction import printable
from guanaco_assets.submission.formatter import Formatter

# By how each marks a turn.
_PRESETS = {"chatml": "<|im_start|>", "llama3": "<|start_header_id|>", "mistral": "[INST]", "gemma": "<start_of_turn>"}
_LOOKS_LIKE_A_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:start|end)_of_turn>|</s>|\[/?INST\]")


def formatter_warnings(
    formatter: Formatter | OwnFormat, chat_template: str | None, tokenizer: PromptTokenizer, key: str = "formatter"
) -> list[str]:
    if isinstance(formatter, OwnFormat):
        if not (formatter.missing_opening and key == "formatter"):
            return []
        return [
            "The model's chat template never opens the assistant's turn, so each reply will begin with the role's "
            f"name. End the template with {{% if add_generation_prompt %}}{printable(formatter.missing_opening[:80])}"
            "{% endif %}, with any line break that follows it in the history."
        ]
    templates = "".join(formatter.templates)
    warnings = []
    own = chat_template or ""
    # Llama 2 and the first Mistrals mark turns with plain text.
    markers = {*tokenizer.control_tokens, *_LOOKS_LIKE_A_CONTROL_TOKEN.findall(own)}
    expected = sorted(token for token in markers if token in own)
    if expected and not any(token in templates for token in expected):
        preset = next((name for name, marker in _PRESETS.items() if marker in expected), None)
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
