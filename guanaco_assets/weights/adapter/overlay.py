"""An adapter over its base, as one source."""

from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE
from guanaco_assets.weights.tokenizer.files import ADDED_TOKENS_FILE, MERGES_FILE, SETTINGS_FILE, TOKENIZER_FILES
from guanaco_assets.weights.values import ADAPTER_FILE, PROCESSOR_TEMPLATE_FILE

_VOCABULARY = {*TOKENIZER_FILES, MERGES_FILE, ADDED_TOKENS_FILE}
_TEMPLATES = {TEMPLATE_FILE, PROCESSOR_TEMPLATE_FILE}
_ADAPTERS_OWN = {ADAPTER_CONFIG_FILE, ADAPTER_FILE, SETTINGS_FILE, *_TEMPLATES, "generation_config.json", *_VOCABULARY}


class AdaptedSource:
    """The config and the weights are the base's. A tokenizer that was saved with the adapter replaces the base's."""

    def __init__(self, adapter: Source, base: Source) -> None:
        self.label = f"{adapter.label} on {base.label}"
        self.of_adapter = _ADAPTERS_OWN.intersection(adapter.names)
        hidden = {ADAPTER_CONFIG_FILE, ADAPTER_FILE}
        if self.of_adapter.intersection(TOKENIZER_FILES):
            hidden |= _VOCABULARY
        if SETTINGS_FILE in self.of_adapter:  # It may hold a template, which the base's file would outrank.
            hidden |= _TEMPLATES
        self.names = self.of_adapter | (set(base.names) - hidden)
        self._adapter, self._base = adapter, base

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        return (self._adapter if name in self.of_adapter else self._base).read(name, start, length)
