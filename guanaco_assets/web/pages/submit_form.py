"""Between the submit form's fields and a submission's values."""

import json
import re
from collections.abc import Mapping
from typing import Any

from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.defaults import for_own_template
from guanaco_assets.submission.formatter import AUTO, CUSTOM, NAMES, PRESETS, Formatter, name_of
from guanaco_assets.submission.reply import json_in
from guanaco_assets.submission.spec import GenerationParams, SubmissionSpec

PLAIN = (
    *("model_repo", "revision", "subfolder", "base_repo", "model_name", "quantization", "reward_repo", "hf_token"),
    *("tool_call_parser", "reasoning_parser"),
)
NUMBERS = [name for name in GenerationParams.model_fields if name != "stopping_words"]
TEMPLATES = [name for name in Formatter.model_fields if name.endswith("_template")]
FORMATTERS = ["", *NAMES, CUSTOM]  # The first is the one that suits the model.
_FIELDS = {*PLAIN, *NUMBERS, *TEMPLATES, "stopping_words", "formatter", "reward_formatter", "chat_template_kwargs"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}
# The hub and intake do not name a field first. These words of theirs say which one is meant.
_TELLTALES = {
    "revision": "has no revision",
    "subfolder": "Set subfolder",
    "base_repo": "base_repo",
    "hf_token": "is gated",
    "max_input_tokens": "max_input_tokens is",
    "formatter": "The formatter",
}


def blank_form() -> dict[str, str]:
    return _templates(Formatter())


def form_like(earlier: Submission) -> dict[str, str]:
    spec = earlier.spec
    return {
        **{name: getattr(spec, name) or "" for name in PLAIN if name != "hf_token"},
        **{name: str(getattr(spec.generation_params, name)) for name in NUMBERS},
        **_stopping_words(spec.generation_params),
        **_templates(spec.formatter if isinstance(spec.formatter, Formatter) else Formatter()),
        **{name: "on" for name in ("evaluate_only", "had_token") if getattr(earlier, name)},
        "formatter": name_of(spec.formatter),
        "reward_formatter": name_of(spec.reward_formatter) if spec.reward_formatter else "",
        "chat_template_kwargs": json.dumps(spec.chat_template_kwargs) if spec.chat_template_kwargs else "",
        "like": earlier.id,
        "developer": earlier.developer_uid,
    }


def customized(form: Mapping[str, str]) -> dict[str, str]:
    """With the chosen preset's templates as those of a custom formatter."""
    if form.get("formatter") not in PRESETS:
        return dict(form)
    rest = {name: value for name, value in form.items() if name != "truncate_by_message"}
    return {**rest, **_templates(Formatter.model_validate(form["formatter"])), "formatter": CUSTOM}


def settings_of(spec: SubmissionSpec) -> list[str]:
    """In a few words, what tells it from other submissions of the same model, beside its quantization."""
    params = spec.generation_params
    changed = params.model_dump(exclude_defaults=True)
    if spec.formatter == AUTO:
        usual = for_own_template(GenerationParams(), {}, 2**20, 0, thinks=False)
        changed = {name: value for name, value in params if value != getattr(usual, name)}
        changed |= spec.chat_template_kwargs or {}
    if "stopping_words" in changed:
        changed["stopping_words"] = ", ".join(map(_escaped, params.stopping_words))[:60] or "none"
    changed |= spec.model_dump(include={"revision", "subfolder", "base_repo", "reward_repo"}, exclude_none=True)
    return [f"{name_of(spec.formatter)} formatter", *(f"{key} {changed[key]}" for key in changed)]


def _templates(formatter: Formatter) -> dict[str, str]:
    ticked = {"truncate_by_message": "on"} if formatter.truncate_by_message else {}
    return {name: _escaped(getattr(formatter, name)) for name in TEMPLATES} | ticked


def _stopping_words(params: GenerationParams) -> dict[str, str]:
    none = {} if params.stopping_words else {"no_stopping_words": "on"}
    return {"stopping_words": "\n".join(map(_escaped, params.stopping_words)), **none}


def formatter_in(form: Mapping[str, str]) -> str | dict[str, Any]:
    if (name := form.get("formatter", FORMATTERS[0])) != CUSTOM:
        return name
    templates = {name: _unescaped(form.get(name, "")) for name in TEMPLATES}
    return {**templates, "truncate_by_message": "truncate_by_message" in form}


def values_in(form: Mapping[str, str], earlier: Submission | None) -> dict[str, Any]:
    """An empty field is one left out. A reward model's custom formatter has no fields, and is the `earlier` one."""
    params: dict[str, Any] = {name: form[name].strip() for name in NUMBERS if form.get(name, "").strip()}
    words = [_unescaped(line) for line in form.get("stopping_words", "").split("\n") if line]
    if words or "no_stopping_words" in form:
        params["stopping_words"] = words
    plain: dict[str, Any] = {name: form[name] for name in (*PLAIN, "reward_formatter") if form.get(name, "").strip()}
    if earlier and plain.get("reward_formatter") == CUSTOM:
        plain["reward_formatter"] = earlier.spec.model_dump()["reward_formatter"]
    if variables := form.get("chat_template_kwargs", "").strip():
        plain["chat_template_kwargs"] = json_in(variables.encode()) or variables
    return {**plain, "generation_params": params, "formatter": formatter_in(form) or None}


def errors_by_field(refusal: str, form: Mapping[str, str]) -> dict[str, str]:
    """The schema's faults come one to a line, after their field's path. Any other is one sentence, on one field."""
    _, *lines = refusal.split("\n  ")
    errors: dict[str, str] = {}
    for line in lines:
        path, _, fault = line.partition(": ")
        field = next((part for part in reversed(path.split(".")) if part in _FIELDS), None)
        message = fault[:1].upper() + fault[1:] if field else line
        errors[field or "model_repo"] = f"{errors.get(field or 'model_repo', '')} {message}".strip()
    return errors or {_field_meant(refusal, form): refusal}


def _field_meant(refusal: str, form: Mapping[str, str]) -> str:
    if (first_word := re.split(r"[ :]", refusal, maxsplit=1)[0]) in _FIELDS:
        return first_word
    if (subfolder := form.get("subfolder", "").strip(" /")) and f"/{subfolder} has no" in refusal:
        return "subfolder"
    return next((name for name, words in _TELLTALES.items() if words in refusal), "model_repo")


def _escaped(text: str) -> str:
    """A line break at a template's end would not show in a field."""
    for letter, character in reversed(_ESCAPES.items()):  # The backslash goes first.
        text = text.replace(character, f"\\{letter}")
    return text


def _unescaped(text: str) -> str:
    return re.sub(r"\\([ntr\\])", lambda found: _ESCAPES[found[1]], text)
