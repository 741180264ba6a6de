"""What a GGUF file leaves unsaid, from the files that lie beside it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.control_tokens import TURN_MARKER
from guanaco_assets.weights.gguf.tokenizer import GgufTokenizer, UnknownTokenizerError
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE, chat_template, named_tokens
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE, refusing_malformed
from guanaco_assets.weights.tokenizer.vocabulary import without_stray_padding
from guanaco_assets.weights.values import PROCESSOR_TEMPLATE_FILE, TOKENIZER_FILE


class Beside:
    """The files in a model's own folder, and those at the top of the source that it has none of."""

    def __init__(self, source: Source, model_file: str) -> None:
        self._source, self.label = source, source.label
        paths = [PurePosixPath(name) for name in source.names]
        folders = (PurePosixPath(), PurePosixPath(model_file).parent)
        self.in_source = {path.name: str(path) for folder in folders for path in paths if path.parent == folder}
        self.names = self.in_source.keys()

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        return self._source.read(self.in_source[name], start, length)


class FoundTemplate(NamedTuple):
    text: str | None
    special_tokens: dict[str, str]
    warnings: list[str]


def template_beside(own: GgufTokenizer, files: MetadataReader, label: str) -> FoundTemplate:
    """For a file that has none. A folder of downloads holds other models' files too, so it must fit the vocabulary."""
    settings: dict[str, Any] = {}
    with suppress(RefusedError):
        settings = files.read_object(SETTINGS_FILE)
    if not (template := chat_template(files, settings)):
        return FoundTemplate(None, {}, [])
    in_settings = SETTINGS_FILE if settings.get("chat_template") else PROCESSOR_TEMPLATE_FILE
    origin = TEMPLATE_FILE if files.contents.get(TEMPLATE_FILE) else in_settings
    settings_fit = _settings_fit(own, settings)
    if (settings_fit or origin != SETTINGS_FILE) and _template_fits(own, template, files):
        taken = f"{label} has no chat template, so the one in the {origin} beside it is used."
        return FoundTemplate(template, named_tokens(settings) if settings_fit else {}, [taken])
    left = (
        f"{label} has no chat template, and the {origin} beside it is not used, since it names tokens that the model "
        f"lacks. If it is the model's own, put its {TOKENIZER_FILE} there too."
    )
    return FoundTemplate(None, {}, [left])


def _settings_fit(own: GgufTokenizer, settings: Mapping[str, Any]) -> bool:
    ends = {text for role, text in named_tokens(settings).items() if role in ("bos_token", "eos_token")}
    try:
        added = {int(number): one["content"] for number, one in settings.get("added_tokens_decoder", {}).items()}
        # A padding token may have been added beyond the embedding.
        return ends <= own.markers and all(own.spells(n, text) for n, text in added.items() if n < len(own.tokens))
    except (AttributeError, KeyError, TypeError, ValueError):
        return False


def _template_fits(own: GgufTokenizer, template: str, files: MetadataReader) -> bool:
    if own.ids.keys() >= set(TURN_MARKER.findall(template)):
        return True
    with suppress(RefusedError):  # Llama 2 and Zephyr spell their markers as text.
        return _original(own, files) is not None
    return False


def best_tokenizer(own: GgufTokenizer, files: MetadataReader) -> tuple[bytes, list[str]]:
    """The content of tokenizer.json, and warnings. It is the header's, unless that does not say enough."""
    if own.is_vague and (original := _original(own, files)):
        return original, []
    try:
        return own.build(), own.warnings
    except UnknownTokenizerError as error:
        if original := _original(own, files):
            return original, own.engine_warnings
        if TOKENIZER_FILE in files.source.names:
            raise RefusedError(f"{error} The {TOKENIZER_FILE} that is there has another vocabulary.") from None
        raise


def _original(own: GgufTokenizer, files: MetadataReader) -> bytes | None:
    """The tokenizer.json beside the model, if it gives each token the id that the header does."""
    if TOKENIZER_FILE not in files.source.names:
        return None
    label, size = files.source.label, len(own.tokens)
    content = whole_tokenizer(files, size).content
    with refusing_malformed(label, TOKENIZER_FILE):
        content = without_stray_padding(content, json.loads(content), size)
        saved = json.loads(content)
        vocab = saved["model"]["vocab"]
        texts = {n: text for text, n in vocab.items()} if isinstance(vocab, dict) else dict(enumerate(dict(vocab)))
        texts |= {token["id"]: token["content"] for token in saved.get("added_tokens") or []}
        # The converter pads the vocabulary by a few rows.
        is_same = size / 2 < len(texts) and all(own.spells(number, text) for number, text in texts.items())
    return content if is_same else None
