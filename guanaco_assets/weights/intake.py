"""Decides whether a model can be served, before any of its weights are downloaded."""

import math
from contextlib import closing

from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.checkpoint import Checkpoint, read_checkpoint
from guanaco_assets.weights.profiles import profile_named
from guanaco_assets.weights.source.files import LocalSource, MetadataReader, Source, subfolder_of
from guanaco_assets.weights.source.hub import Hub, HubSource
from guanaco_assets.weights.tokenizer.files import tokenizer_json
from guanaco_assets.weights.values import TOKENIZER_FILE, ModelFacts, ModelRef

_F16_BYTES = 2


def inspect_model(
    ref: ModelRef, *, token: str | None, profile: str, max_parameters: int, reward: bool | None = False
) -> ModelFacts:
    """Pins the commit and checks the model. With no token the hub is asked anonymously."""
    profile_named(profile)
    if ref.folder:
        folder = LocalSource.in_folder(ref.folder, subfolder_of(ref))
        checkpoint = _accept(folder, max_parameters, reward)
        commit = folder.content_hash(checkpoint.file_sizes)
    else:
        with closing(Hub(ref, token)) as hub:
            repo = hub.pin()
            checkpoint, commit = _accept(repo, max_parameters, reward), repo.commit
    return ModelFacts(
        commit=commit,
        architecture=checkpoint.architecture,
        is_reward=checkpoint.layout.score_head is not None,
        num_parameters=checkpoint.num_parameters,
        context_length=checkpoint.layout.context_length,
        vocab_size=checkpoint.layout.vocab_size,
        download_bytes=sum(checkpoint.file_sizes.values()),
        kv_bytes_per_token=checkpoint.layout.kv_values_per_token * _F16_BYTES,
        linear_parameters=sum(math.prod(weight.shape) for weight in checkpoint.layout.linear_weights),
        gpu_splits=checkpoint.layout.gpu_splits,
        chat_template=checkpoint.chat_template,
        special_tokens=checkpoint.special_tokens,
        bos_token_id=checkpoint.vocabulary.bos_id,
        eos_token_ids=checkpoint.vocabulary.eos_ids,
        source_files=checkpoint.file_sizes,
        warnings=checkpoint.layout.warnings,
    )


def read_tokenizer(ref: ModelRef, facts: ModelFacts, *, token: str | None) -> bytes:
    """The content of tokenizer.json, at the commit that intake pinned."""
    if ref.folder:
        return tokenizer_json(MetadataReader(LocalSource.in_folder(ref.folder, subfolder_of(ref))))
    with closing(Hub(ref, token)) as hub:
        return tokenizer_json(MetadataReader(HubSource(hub, ref.repo, facts.commit, frozenset(facts.source_files))))


def _accept(source: Source, max_parameters: int, reward: bool | None) -> Checkpoint:
    checkpoint = read_checkpoint(source, reward=reward)
    if checkpoint.num_parameters > max_parameters:
        raise RefusedError(
            f"{source.label} has {checkpoint.num_parameters:,} parameters, over the limit of "
            f"{max_parameters:,}. Submit a smaller model, or raise GUANACO_MAX_PARAMETERS."
        )
    try:
        Tokenizer.from_str(checkpoint.companions[TOKENIZER_FILE].decode()).compile()
    except Exception as error:  # the library raises nothing narrower
        raise RefusedError(
            f"{TOKENIZER_FILE} in {source.label} cannot be loaded: {str(error)[:200]}. "
            "Save the tokenizer again with save_pretrained()."
        ) from None
    return checkpoint
