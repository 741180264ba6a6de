"""Decides whether a source is an adapter, finds its base, and lays the one over the other as one source."""

from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.sources import locate_model
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, BASE_OPTION, MERGE_IT, NO_BASE, read_lora_config
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.source.shards import has_weights
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE, chat_template
from guanaco_assets.weights.tokenizer.files import ADDED_TOKENS_FILE, MERGES_FILE, SETTINGS_FILE, TOKENIZER_FILES
from guanaco_assets.weights.values import ADAPTER_FILE, PROCESSOR_TEMPLATE_FILE

_VOCABULARY = {*TOKENIZER_FILES, MERGES_FILE, ADDED_TOKENS_FILE}
_TEMPLATES = {TEMPLATE_FILE, PROCESSOR_TEMPLATE_FILE}
_ADAPTERS_OWN = {ADAPTER_CONFIG_FILE, ADAPTER_FILE, SETTINGS_FILE, *_TEMPLATES, "generation_config.json", *_VOCABULARY}


def base_of(source: Source, ref: ModelRef, named: ModelRef | None, *, reward: bool | None) -> ModelRef | None:
    """None for a whole model. One that has an adapter beside it counts as whole, unless a base is `named`."""
    label = source.label
    if ADAPTER_CONFIG_FILE not in source.names or (has_weights(source) and not named):
        if named:
            raise RefusedError(f"{label} has no {ADAPTER_CONFIG_FILE}, so it is no adapter. {NO_BASE}")
        return None
    if reward:
        raise RefusedError(f"{label} is an adapter, which cannot be a reward model. {MERGE_IT}")
    config = read_lora_config(MetadataReader(source).read_object(ADAPTER_CONFIG_FILE), label)
    if ADAPTER_FILE not in source.names:
        raise RefusedError(
            f"The adapter {label} has no {ADAPTER_FILE}. Pickle files are never opened: save it as safetensors."
        )
    if named:
        return named
    stated = (config.base_model_name_or_path or "").strip()
    try:
        # Only the operator can submit a folder or S3, so only such an adapter may point to another.
        base = locate_model(stated, Path() if ref.private_place else None)
    except ValueError:
        names = f"names as its base {printable(stated[:200])}, which cannot be used here" if stated else "names no base"
        raise RefusedError(f"The adapter {label} {names}. Name its base in {BASE_OPTION}.") from None
    return base.at(config.revision) if config.revision else base


class AdaptedSource:
    """The config and the weights are the base's. A tokenizer or a template saved with the adapter replaces its own."""

    def __init__(self, adapter: Source, base: Source) -> None:
        self.label = f"{adapter.label} on {base.label}"
        self.of_adapter = _ADAPTERS_OWN.intersection(adapter.names)
        hidden = {ADAPTER_CONFIG_FILE, ADAPTER_FILE}
        if self.of_adapter.intersection(TOKENIZER_FILES):
            hidden |= _VOCABULARY
        if _template_in(adapter):  # It may be in the settings, which the base's file would outrank.
            hidden |= _TEMPLATES
        self.names = self.of_adapter | (set(base.names) - hidden)
        self._adapter, self._base = adapter, base

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        return (self._adapter if name in self.of_adapter else self._base).read(name, start, length)

    def hidden_template(self) -> str | None:
        """The base's, which may lie in the settings that the adapter's replace."""
        return _template_in(self._base) if SETTINGS_FILE in self.of_adapter else None


def _template_in(source: Source) -> str | None:
    files = MetadataReader(source)
    return chat_template(files, files.read_object(SETTINGS_FILE))
