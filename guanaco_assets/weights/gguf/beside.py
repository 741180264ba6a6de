"""What a GGUF file leaves unsaid, from the files that lie beside it."""

import json
from pathlib import PurePosixPath

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.gguf.tokenizer import GgufTokenizer, UnknownTokenizerError
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.tokenizer.files import refusing_malformed
from guanaco_assets.weights.tokenizer.vocabulary import without_stray_padding
from guanaco_assets.weights.values import TOKENIZER_FILE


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
        # The converter writes the spaces of an added token as they read. It pads the vocabulary by a few rows.
        is_same = size / 2 < len(texts) and all(
            0 <= number < size and own.tokens[number] in (text, text.replace("▁", " "))
            for number, text in texts.items()
        )
    return content if is_same else None
