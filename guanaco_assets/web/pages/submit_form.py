"""Between the submit form's fields and a submission's values."""

import re
from collections.abc import Mapping
from typing import Any

from guanaco_assets.submission.formatter import NAMES, Formatter
from guanaco_assets.submission.spec import GenerationParams

CUSTOM = "custom"
PLAIN = ("model_repo", "revision", "subfolder", "base_repo", "model_name", "quantization", "reward_repo", "hf_token")
NUMBERS = {name: field.default for name, field in GenerationParams.model_fields.items() if name != "stopping_words"}
TEMPLATES = [name for name in Formatter.model_fields if name.endswith("_template")]
FORMATTERS = [*NAMES, CUSTOM]
_FIELDS = {*PLAIN, *NUMBERS, *TEMPLATES, "stopping_words", "formatter", "reward_formatter"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}


def blank_form() -> dict[str, str]:
    defaults = Formatter()
    templates = {name: _escaped(getattr(defaults, name)) for name in TEMPLATES}
    return {**templates, "stopping_words": "\n".join(map(_escaped, GenerationParams().stopping_words))}


def formatter_in(form: Mapping[str, str]) -> str | dict[str, Any]:
    if (name := form.get("formatter", FORMATTERS[0])) != CUSTOM:
        return name
    templates = {name: _unescaped(form.get(name, "")) for name in TEMPLATES}
    return {**templates, "truncate_by_message": "truncate_by_message" in form}


def values_in(form: Mapping[str, str]) -> dict[str, Any]:
    """An empty field is one left out."""
    params: dict[str, Any] = {name: form[name].strip() for name in NUMBERS if form.get(name, "").strip()}
    if "stopping_words" in form:
        params["stopping_words"] = [_unescaped(line) for line in form["stopping_words"].split("\n") if line]
    plain = {name: form[name] for name in (*PLAIN, "reward_formatter") if form.get(name, "").strip()}
    return {**plain, "generation_params": params, "formatter": formatter_in(form)}


def errors_by_field(refusal: str) -> dict[str, str]:
    """The schema's faults come one to a line, after their field's path. Any other is the repo's, or names a field."""
    _, *lines = refusal.split("\n  ")
    errors: dict[str, str] = {}
    for line in lines:
        path, _, fault = line.partition(": ")
        field = next((part for part in reversed(path.split(".")) if part in _FIELDS), None)
        message = fault[:1].upper() + fault[1:] if field else line
        errors[field or "model_repo"] = f"{errors.get(field or 'model_repo', '')} {message}".strip()
    first_word = re.split(r"\W", refusal, maxsplit=1)[0]
    return errors or {first_word if first_word in _FIELDS else "model_repo": refusal}


def _escaped(text: str) -> str:
    """A line break at a template's end would not show in a field."""
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def _unescaped(text: str) -> str:
    return re.sub(r"\\([ntr\\])", lambda found: _ESCAPES[found[1]], text)
