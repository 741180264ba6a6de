"""Turns a submission's choice of formatter into what its endpoint is given."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.formatter import PRESETS, Formatter, FormatterChoice, OwnTemplate
from guanaco_assets.weights.values import ModelFacts


def formatter_of(choice: FormatterChoice | None, facts: ModelFacts) -> Formatter | OwnTemplate:
    if not isinstance(choice, str):
        return choice or Formatter()
    if not facts.chat_template:
        raise RefusedError(
            "The formatter `auto` follows the model's chat template, and it has none that can be read. Add a "
            f"chat_template.jinja of at most 100,000 characters, or name one of {', '.join(PRESETS)}."
        )
    return OwnTemplate(source=facts.chat_template, special_tokens=facts.special_tokens)
