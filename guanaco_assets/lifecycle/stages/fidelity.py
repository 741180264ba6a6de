"""Plans the fidelity check, which compares a quantized model with the original: its text and its limits."""

from functools import cache

from guanaco_assets.measurement.replies.conversations import load_conversations
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.weights.values import FidelityPlan

# More than any tokenizer fits in a token, on average.
_CHARACTERS_PER_TOKEN = 8


def fidelity_plan(settings: Settings, profile: str) -> FidelityPlan | None:
    """The check's text and limits. None if the check is off, or the profile is the unquantized one."""
    limits = {
        "q8": (settings.fidelity_q8_min_agreement, settings.fidelity_q8_max_kl),
        "q4": (settings.fidelity_q4_min_agreement, settings.fidelity_q4_max_kl),
    }
    if not settings.fidelity_check or profile not in limits:
        return None
    (agreement, divergence), tokens = limits[profile], settings.fidelity_tokens
    return FidelityPlan(texts=_texts(tokens), tokens=tokens, min_top1_agreement=agreement, max_kl_divergence=divergence)


@cache
def _texts(tokens: int) -> tuple[str, ...]:
    texts, wanted = [], tokens * _CHARACTERS_PER_TOKEN
    for conversation in load_conversations():
        texts.append(Formatter().render(conversation))
        if (wanted := wanted - len(texts[-1])) <= 0:
            break
    return tuple(texts)
