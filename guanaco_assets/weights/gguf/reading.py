"""Reads all of a ready GGUF model but its numbers, and checks that the parts agree."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.defaults import sampling_in
from guanaco_assets.submission.gguf_names import part_name
from guanaco_assets.weights.gguf.beside import Beside, best_tokenizer, template_beside
from guanaco_assets.weights.gguf.bundled import why_unloadable
from guanaco_assets.weights.gguf.choice import chosen_files
from guanaco_assets.weights.gguf.header import MAX_TENSORS, Header, Tensor, read_header
from guanaco_assets.weights.gguf.kind import language_architecture, quantized_as
from guanaco_assets.weights.gguf.shape import read_shape
from guanaco_assets.weights.gguf.tokenizer import GgufTokenizer
from guanaco_assets.weights.ready import Ready
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE, named_tokens, usable_template
from guanaco_assets.weights.values import GENERATION_CONFIG_FILE, MODEL_FILE, TOKENIZER_FILE, ModelFacts

# Each setting's name in generation_config.json, and in a header.
_SAMPLING = {
    "temperature": "temp",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def read_gguf(source: Source, choice: str | None) -> Ready:
    """`choice` is a file's name, or a tag such as Q4_K_M. It may be None where the source holds one model."""
    names = chosen_files(source, choice)
    header = read_header(source, names[0])
    tensors, sizes = _all_parts(source, names, header)
    architecture = language_architecture(header)
    if not tensors:
        raise RefusedError(f"{header.label} holds no tensors. Choose a model's file, not one with only a vocabulary.")
    tokenizer = GgufTokenizer(header, architecture)
    shape = read_shape(header, architecture, tensors, len(tokenizer.tokens))

    beside = Beside(source, names[0])
    files = MetadataReader(beside)
    content, warnings = best_tokenizer(tokenizer, files)
    template, sampling = usable_template(header.text("tokenizer.chat_template")), _sampling(header)
    special_tokens = tokenizer.special_tokens
    if not template:  # as in the files that `guanaco quantize` writes
        template, named, doubts = template_beside(tokenizer, files, header.label)
        special_tokens, warnings = special_tokens | named, warnings + doubts
        if template and not sampling:
            sampling = sampling_in(files.read_object(GENERATION_CONFIG_FILE))
    sizes |= {beside.in_source[name]: len(data) for name, data in files.contents.items()}

    count = len(names)
    stored = [part_name("model", n + 1, count) for n in range(count)] if count > 1 else [MODEL_FILE]
    facts = ModelFacts(
        commit="",
        architecture=architecture,
        **shape._asdict(),
        vocab_size=len(tokenizer.tokens),
        download_bytes=sum(sizes.values()),
        ready_format="gguf",
        weights_file=stored[0],
        quantized_as=quantized_as(header, tensors.values()),
        chat_template=template,
        special_tokens=named_tokens(special_tokens),
        sampling=sampling,
        bos_token_id=tokenizer.bos_id,
        eos_token_ids=tokenizer.eos_ids,
        source_files=sizes,
        needs_newer_engine=why_unloadable(architecture, tensors),
        warnings=tuple(warnings),
    )
    companions = {TOKENIZER_FILE: content} | ({TEMPLATE_FILE: template.encode()} if template else {})
    return Ready(facts, dict(zip(names, stored, strict=True)), companions)


def _all_parts(source: Source, names: list[str], first: Header) -> tuple[dict[str, Tensor], dict[str, int]]:
    """The tensors of all parts, and each file's size."""
    tensors: dict[str, Tensor] = {}
    sizes, total = {}, first.count("split.tensors.count")
    for number, name in enumerate(names):
        part = read_header(source, name) if number else first
        # llama-gguf-split leaves a count of 0 in a file that it has joined.
        place, count = part.count("split.no") or 0, part.count("split.count") or 1
        if (place, count) != (number, len(names)):
            raise RefusedError(
                f"{part.label} is part {place + 1:,} of {count:,} by its header, but part {number + 1:,} of "
                f"{len(names):,} by its name. Keep the parts' own names, which end like {part_name('', 1, 2)}."
            )
        is_foreign = part.count("split.tensors.count") != total or not tensors.keys().isdisjoint(part.tensors)
        tensors |= part.tensors
        sizes[name] = part.file_size
        is_last = number + 1 == count > 1
        if is_foreign or len(tensors) > MAX_TENSORS or (is_last and len(tensors) != total):
            raise RefusedError(
                f"{part.label} and the parts before it do not add up to one model's tensors. Download all the parts "
                "again, from one revision."
            )
    return tensors, sizes


def _sampling(header: Header) -> dict[str, float]:
    stated = {name: header.values.get(f"general.sampling.{key}") for name, key in _SAMPLING.items()}
    # In 32 bits, 0.7 is 0.699999988.
    return sampling_in({name: round(one, 6) for name, one in stated.items() if isinstance(one, int | float)})
