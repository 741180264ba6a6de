"""Reads all that turns a chat into a model's tokens, and its tokens back into a reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.defaults import sampling_in
from guanaco_assets.weights.source.files import MetadataReader, parse_object
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.tokenizer.chat_template import chat_template, special_tokens
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE
from guanaco_assets.weights.tokenizer.vocabulary import FamilyTokens, Vocabulary, read_vocabulary, without_stray_padding
from guanaco_assets.weights.values import GENERATION_CONFIG_FILE, TOKENIZER_FILE

_MAX_VOCAB_SIZE = 2_000_000


@dataclass(frozen=True)
class Tokenization:
    content: bytes  # Of tokenizer.json.
    vocabulary: Vocabulary
    chat_template: str | None
    special_tokens: dict[str, str]
    sampling: dict[str, float]
    has_gained_tokens: bool
    warnings: tuple[str, ...]

    @property
    def facts(self) -> dict[str, Any]:
        """Its part of a model's facts."""
        return {
            "vocab_size": len(self.vocabulary.tokens),
            "chat_template": self.chat_template,
            "special_tokens": self.special_tokens,
            "sampling": self.sampling,
            "bos_token_id": self.vocabulary.bos_id,
            "eos_token_ids": self.vocabulary.eos_ids,
        }


def require_usual_size(vocab_size: int, label: str) -> None:
    if vocab_size > _MAX_VOCAB_SIZE:
        raise RefusedError(f"vocab_size in {label} is over the limit of {_MAX_VOCAB_SIZE:,}. Fix the config.")


def read_tokenization(files: MetadataReader, config: Mapping[str, Any], tokens: FamilyTokens) -> Tokenization:
    label, rows = files.source.label, tokens.vocab_size
    require_usual_size(rows, label)
    tokenizer, settings = whole_tokenizer(files, rows), files.read_object(SETTINGS_FILE)
    model_configs = [files.read_object(GENERATION_CONFIG_FILE), config]
    if isinstance(config.get("text_config"), dict):
        model_configs.append(config["text_config"])
    parsed = parse_object(tokenizer.content, f"{TOKENIZER_FILE} in {label}")
    vocabulary = read_vocabulary(parsed, settings, model_configs, tokens, label)
    return Tokenization(
        content=without_stray_padding(tokenizer.content, parsed, rows),
        vocabulary=vocabulary,
        chat_template=chat_template(files, settings),
        special_tokens=special_tokens(settings, vocabulary),
        sampling=sampling_in(model_configs[0]),
        has_gained_tokens=tokenizer.has_gained_tokens,
        warnings=tokenizer.warnings,
    )
