"""Decides whether a model can be served, before any of its weights are downloaded."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.adapter.base import AdaptedSource, base_of
from guanaco_assets.weights.adapter.config import BASE_OPTION, NO_BASE
from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets.weights.model import read_again, read_model
from guanaco_assets.weights.profiles import profile_named, require_profile
from guanaco_assets.weights.source.files import LocalSource, MetadataReader, Source, SourceGoneError
from guanaco_assets.weights.source.hub import Hub
from guanaco_assets.weights.source.kept import kept_copies
from guanaco_assets.weights.source.opening import open_newest, open_pinned
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.values import (
    ADAPTER_FILE,
    TOKENIZER_FILE,
    FileHash,
    ModelFacts,
    PinnedSource,
    StoreLocation,
)

_PINNED = ("commit", "url", "is_public", "base", "source_files", "source_hashes")
_FROM_BESIDE = ("special_tokens", "sampling", "warnings")
_NOT_APPLIED = (
    f"The adapter beside the model's weights is not merged into them. To use it, name its base in {BASE_OPTION}."
)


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
    vllm: Vllm | None = None,
) -> ModelFacts:
    """Pins the commit and checks the model. With no token the hub is asked anonymously.

    `vllm` is given if that is the engine. `base` outranks the one that an adapter names. If the source has gone, the
    store's copy of the files behind the `earlier` facts is read instead, so the caller must have the right to those.
    """
    profile_named(profile)
    inspect = partial(_inspect, store=store, vllm=vllm, max_parameters=max_parameters, reward=reward)
    try:
        facts = inspect(ref, base, token, earlier)
    except SourceGoneError as error:
        if not (earlier and (copies := kept_copies(ref, earlier, store))):
            raise
        gone = f"{error} Meanwhile the store's copy of it at {earlier.commit[:12]} is used."
        facts = inspect(copies[0], copies[1] if earlier.base else None, None, None)
        pinned = {name: getattr(earlier, name) for name in _PINNED}
        pinned["chat_template"] = facts.chat_template or earlier.chat_template  # A base's settings may not be kept.
        if earlier.ready_format == "gguf":  # Nor are the files that lay beside it.
            pinned |= {name: getattr(earlier, name) for name in _FROM_BESIDE}
        facts = facts.model_copy(update=pinned)
        facts = facts.model_copy(update={"warnings": tuple(dict.fromkeys((*facts.warnings, gone)))})
    require_profile(facts, profile, ref.model_repo)
    return facts


def _inspect(
    ref: ModelRef,
    named_base: ModelRef | None,
    token: str | None,
    earlier: ModelFacts | None,
    *,
    store: StoreLocation | None,
    vllm: Vllm | None,
    max_parameters: int,
    reward: bool | None,
) -> ModelFacts:
    accept = partial(_accept, vllm=vllm, max_parameters=max_parameters, reward=reward)
    with ExitStack() as stack:
        origin, base = (
            stack.enter_context(open_newest(ref, token, store, earlier.source_hashes if earlier else {})),
            None,
        )
        if not ref.choice and (base_ref := base_of(origin, ref, named_base, reward=reward)):
            try:
                hashes = earlier.base.hashes if earlier and earlier.base else {}
                base_origin = stack.enter_context(open_newest(base_ref, token, store, hashes))
            except SourceGoneError as error:
                raise SourceGoneError(
                    f"The base of {origin.label}: {error} Or name another in {BASE_OPTION}."
                ) from None
            adapted, at_hand = AdaptedSource(origin, base_origin), ref.is_local and base_ref.is_local
            facts = accept(adapted, base_ref.choice, adapted=True, at_hand=at_hand)
            facts = facts.model_copy(update={"chat_template": facts.chat_template or adapted.hidden_template()})
            files = {name: size for name, size in facts.source_files.items() if name in adapted.of_adapter}
            of_base = {name: size for name, size in facts.source_files.items() if name not in files}
            commit = base_origin.commit_of(of_base)
            base = PinnedSource(ref=base_ref.at(commit), commit=commit, files=of_base, hashes=_hashes_in(base_origin))
        elif named_base:
            raise RefusedError(f"{origin.label} is in GGUF, so it is no adapter that can be merged. {NO_BASE}")
        else:
            facts = accept(origin, ref.choice, adapted=False, at_hand=ref.is_local)
            files = facts.source_files
        commit = origin.commit_of(files)
    is_left_out = not (base or ref.choice) and ADAPTER_FILE in origin.names
    pinned = {
        "commit": commit,
        "source_files": files,
        "source_hashes": _hashes_in(origin),
        "url": ref.url,
        "is_public": isinstance(origin, Hub) and origin.is_public,
        "base": base,
        "warnings": (*map(printable, facts.warnings), *[_NOT_APPLIED] * is_left_out),
    }
    return facts.model_copy(update=pinned)


def _hashes_in(origin: Source) -> dict[str, FileHash]:
    return origin.hashes if isinstance(origin, LocalSource) else {}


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
            if facts.ready_format == "gguf":
                return read_again(own, None if copies else ref.choice, facts).companions[TOKENIZER_FILE]
            return whole_tokenizer(MetadataReader(AdaptedSource(own, *base) if base else own), facts.vocab_size).content

    try:
        return read([])
    except SourceGoneError:
        if copies := kept_copies(ref, facts, store):
            return read(copies)
        raise


def _accept(
    source: Source,
    choice: str | None,
    *,
    vllm: Vllm | None,
    max_parameters: int,
    reward: bool | None,
    adapted: bool,
    at_hand: bool,
) -> ModelFacts:
    model = read_model(source, choice, vllm, reward=reward, adapted=adapted, at_hand=at_hand)
    facts = model.facts
    if facts.num_parameters > max_parameters:
        raise RefusedError(
            f"{source.label} has {facts.num_parameters:,} parameters, over the limit of "
            f"{max_parameters:,}. Submit a smaller model, or raise GUANACO_MAX_PARAMETERS."
        )
    try:
        Tokenizer.from_str(model.companions[TOKENIZER_FILE].decode()).compile()
    except Exception as error:  # the library raises nothing narrower
        raise RefusedError(
            f"{TOKENIZER_FILE} in {source.label} cannot be loaded: {str(error)[:200]}. "
            "Save the tokenizer again with save_pretrained()."
        ) from None
    return facts
