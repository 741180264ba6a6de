"""What a GGUF file holds: whether it is a language model, and how that is quantized."""

import re
from collections import Counter
from collections.abc import Collection

from gguf import LlamaFileType

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.gguf.header import TENSOR_TYPES, Header, Tensor

_EMBEDDING_MODEL = "an embedding model, or an encoder"
_NOT_FOR_CHAT = {
    r".*bert(-.*)?|.*-embed(ding2?)?|t5encoder|clef": _EMBEDDING_MODEL,
    r"t5": "an encoder-decoder model",
    r"clip": "a model's vision or audio projector",
    r"controlvector": "a control vector",
    r"eagle3|dflash|gemma4-assistant": "a draft model",
    r"dream|llada(-moe)?|rnd1": "a diffusion model",
    r"wavtokenizer-dec|.*tts|moshi|zonos3|kokoro|tiny-voca": "a speech model",
}
_FILE_TYPES = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType}
# The mixes that are not named for their main type.
_MAIN_TYPES = {"IQ2_S": "IQ2_XS", "IQ2_M": "IQ2_S", "IQ3_XS": "IQ3_S", "IQ3_M": "IQ3_S", "MXFP4_MOE": "MXFP4"}
_LEAST_SHARE = 0.25


def language_architecture(header: Header) -> str:
    """llama.cpp's name for the architecture. Refuses whatever writes no replies."""
    kind, architecture = header.text("general.type"), header.text("general.architecture") or ""
    if kind == "adapter" or "adapter.type" in header.values:
        raise RefusedError(
            f"{header.label} is an adapter, not a whole model. Merge it into its base with llama-export-lora, or "
            "submit the adapter as peft saved it."
        )
    if kind == "imatrix":
        raise _not_for_chat(header, "an importance matrix")
    if not re.fullmatch(r"[\w.-]{1,64}", architecture, re.ASCII):
        raise header.damaged("it names no architecture")
    for names, what in _NOT_FOR_CHAT.items():
        if re.fullmatch(names, architecture):
            raise _not_for_chat(header, what)
    pools = header.count(f"{architecture}.pooling_type")
    if header.flag(f"{architecture}.attention.causal") is False or pools:
        raise _not_for_chat(header, _EMBEDDING_MODEL)
    return architecture


def quantized_as(header: Header, tensors: Collection[Tensor]) -> str:
    """The mix that the header names, if the layers' matrices bear it out. Otherwise their commonest type."""
    matrices = [one for one in tensors if len(one.shape) > 1 and one.name.startswith("blk.")] or tensors
    held: Counter[str] = Counter()
    for tensor in matrices:
        held[tensor.kind.name] += tensor.values
    claimed = _FILE_TYPES.get(header.count("general.file_type") or 0, "")
    main = _MAIN_TYPES.get(claimed) or re.sub(r"(?<=_K)_[SML]$", "", claimed)
    block = next((kind.block_values for kind in TENSOR_TYPES.values() if kind.name == main), 1)
    # A matrix whose rows are no multiple of the block gets another type in every mix.
    able = sum(tensor.values for tensor in matrices if tensor.shape[0] % block == 0)
    return claimed if held[main] > _LEAST_SHARE * able else held.most_common(1)[0][0]


def _not_for_chat(header: Header, what: str) -> RefusedError:
    return RefusedError(
        f"{header.label} is {what}, and Guanaco serves only causal language models. Choose one of those."
    )
