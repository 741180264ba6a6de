"""Finds a model's chat template, and the special tokens that it may name. Nothing here runs it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import MetadataReader
from guanaco_assets.weights.tokenizer.vocabulary import Vocabulary
from guanaco_assets.weights.values import PROCESSOR_TEMPLATE_FILE

TEMPLATE_FILE = "chat_template.jinja"
_MAX_TEMPLATE_CHARACTERS = 100_000
_MAX_TOKEN_CHARACTERS = 200
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def chat_template(files: MetadataReader, settings: Mapping[str, Any]) -> str | None:
    """Most submissions need it only for a warning, so a damaged or outsize one is left out, not refused."""
    file = files.read(TEMPLATE_FILE) if TEMPLATE_FILE in files.source.names else None
    template = file.decode("utf-8-sig", errors="replace") if file else settings.get("chat_template")
    if not template:
        with suppress(RefusedError):
            template = files.read_object(PROCESSOR_TEMPLATE_FILE).get("chat_template")
    if isinstance(template, list):
        defaults = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(defaults, {}).get("template")
    return usable_template(template)


def usable_template(template: Any) -> str | None:
    return _text(template, _MAX_TEMPLATE_CHARACTERS)


def special_tokens(settings: Mapping[str, Any], vocabulary: Vocabulary) -> dict[str, str]:
    ids = {"bos_token": vocabulary.bos_id, "eos_token": next(iter(vocabulary.eos_ids), None)}
    # A tokenizer's class supplies these two when its settings leave them out.
    named = {role: vocabulary.tokens[number] for role, number in ids.items() if number is not None}
    return named_tokens(named | dict(settings))


def named_tokens(named: Mapping[str, Any]) -> dict[str, str]:
    given = {
        role: one.get("content") if isinstance(one, dict) else one for role, one in named.items() if role in _ROLES
    }
    return {role: text for role, one in given.items() if (text := _text(one, _MAX_TOKEN_CHARACTERS))}


def _text(value: Any, longest: int) -> str | None:
    return value.encode(errors="replace").decode() if isinstance(value, str) and len(value) <= longest else None
