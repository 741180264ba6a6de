"""Decides whether a model can be served, before any of its weights are downloaded."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.adapter.base import AdaptedSource, base_of
from guanaco_assets.weights.checkpoint import Checkpoint, read_checkpoint
from guanaco_assets.weights.families import AlreadyQuantizedError
from guanaco_assets.weights.profiles import profile_named
from guanaco_assets.weights.source.files import MetadataReader, Source, SourceGoneError
from guanaco_assets.weights.source.hub import Hub
from guanaco_assets.weights.source.kept import kept_copy
from guanaco_assets.weights.source.opening import open_newest, open_pinned
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.values import ADAPTER_FILE, TOKENIZER_FILE, ModelFacts, PinnedSource, StoreLocation

_F16_BYTES = 2
_NOT_APPLIED = "The adapter beside the model's weights is not merged into them. To use it, name its base in base_repo."


def inspect_model(
    ref: ModelRef,
    *,
    token: str | None,
    profile: str,
    max_parameters: int,
    reward: bool | None = False,
    base: ModelRef | None = None,
    store: StoreLocation | None = None,
    earlier: ModelFacts | None = None,
) -> ModelFacts:
    """Pins the commit and checks the model. With no token the hub is asked anonymously.

    `base` outranks the one that an adapter names. If the source has gone, the store's copy of the files behind the
    `earlier` facts is read instead, so those must be facts that the caller had the right to.
    """
    profile_named(profile)
    try:
        return _inspect(ref, base, token, store, max_parameters, reward)
    except SourceGoneError as error:
        if not (earlier and (copies := _kept_copies(earlier.sources(ref), store))):
            raise
        gone = f"{error} Meanwhile the store's copy of it at {earlier.commit[:12]} is used."
    facts = _inspect(copies[0], copies[1] if earlier.base else None, None, store, max_parameters, reward)
    pinned = {name: getattr(earlier, name) for name in ("commit", "url", "is_public", "base", "source_files")}
    return facts.model_copy(update={**pinned, "warnings": (*facts.warnings, gone)})


def _inspect(
    ref: ModelRef,
    named_base: ModelRef | None,
    token: str | None,
    store: StoreLocation | None,
    max_parameters: int,
    reward: bool | None,
) -> ModelFacts:
    with ExitStack() as stack:
        origin, base = stack.enter_context(open_newest(ref, token, store)), None
        if base_ref := base_of(origin, ref, named_base, reward=reward):
            try:
                base_origin = stack.enter_context(open_newest(base_ref, token, store))
            except SourceGoneError as error:
                raise SourceGoneError(f"The base of {origin.label}: {error} Or name another in base_repo.") from None
            adapted, at_hand = AdaptedSource(origin, base_origin), ref.is_local and base_ref.is_local
            checkpoint = _accept(adapted, max_parameters, reward, adapted=True, at_hand=at_hand)
            files = {name: size for name, size in checkpoint.file_sizes.items() if name in adapted.of_adapter}
            of_base = {name: size for name, size in checkpoint.file_sizes.items() if name not in files}
            base_commit = base_origin.commit_of(of_base)
            base = PinnedSource(ref=base_ref.at(base_commit), commit=base_commit, files=of_base)
        else:
            checkpoint = _accept(origin, max_parameters, reward, adapted=False, at_hand=ref.is_local)
            files = checkpoint.file_sizes
        commit = origin.commit_of(files)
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
        layers=checkpoint.layout.layers,
        width=checkpoint.layout.width,
        kv_heads=checkpoint.layout.kv_heads,
        chat_template=checkpoint.chat_template,
        special_tokens=checkpoint.special_tokens,
        sampling=checkpoint.sampling,
        bos_token_id=checkpoint.vocabulary.bos_id,
        eos_token_ids=checkpoint.vocabulary.eos_ids,
        source_files=files,
        url=ref.url,
        is_public=isinstance(origin, Hub) and origin.is_public,
        base=base,
        mended=checkpoint.mended,
        warnings=(*checkpoint.warnings, *[_NOT_APPLIED] * (not base and ADAPTER_FILE in origin.names)),
    )


def read_tokenizer(ref: ModelRef, facts: ModelFacts, *, token: str | None, store: StoreLocation | None = None) -> bytes:
    """The content of tokenizer.json, at the commit that intake pinned."""
    sources = facts.sources(ref)

    def read(copies: Sequence[ModelRef]) -> bytes:
        with ExitStack() as stack:
            opening = [open_newest(copy, None, store) for copy in copies] or [
                # Proving a folder unchanged would read all of it again.
                open_newest(one.ref, None, store) if one.ref.is_local else open_pinned(one, token, store)
                for one in sources
            ]
            own, *base = (stack.enter_context(one) for one in opening)
            return whole_tokenizer(MetadataReader(AdaptedSource(own, *base) if base else own), facts.vocab_size).content

    try:
        return read([])
    except SourceGoneError:
        if copies := _kept_copies(sources, store):
            return read(copies)
        raise


def _kept_copies(sources: Sequence[PinnedSource], store: StoreLocation | None) -> list[ModelRef]:
    """One for each source, or none."""
    copies = [copy for one in sources if (copy := kept_copy(one, store))]
    return copies if len(copies) == len(sources) else []


def _accept(source: Source, max_parameters: int, reward: bool | None, *, adapted: bool, at_hand: bool) -> Checkpoint:
    try:
        checkpoint = read_checkpoint(source, reward=reward, adapted=adapted, at_hand=at_hand)
    except AlreadyQuantizedError as error:
        if adapted:  # QLoRA's usual base
            raise RefusedError(f"{error} For an adapter, name that model in base_repo.") from None
        raise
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
