"""The plain values that pass between intake, the quantize worker, the store and the registry."""

import hashlib
import json
import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from guanaco_assets.submission.gguf_names import is_gguf_name
from guanaco_assets.submission.ids import title
from guanaco_assets.submission.spec import ModelRef

CONFIG_FILE = "config.json"
GENERATION_CONFIG_FILE = "generation_config.json"
MODEL_FILE = "model.gguf"
SAFETENSORS_FILE = "model.safetensors"
ADAPTER_FILE = "adapter_model.safetensors"
TOKENIZER_FILE = "tokenizer.json"
SCORE_HEAD_FILE = "score_head.json"
MANIFEST_FILE = "manifest.json"
PROCESSOR_TEMPLATE_FILE = "chat_template.json"

FileFormat = Literal["gguf", "safetensors"]
# Raise this when the same source would convert to different weights: every key then changes.
FORMAT_VERSION = 1
# The profile of a source's files that are stored as they are.
KEPT = "source"
# The profile of weights that an engine reads as they were published, whichever profile was asked for.
AS_IS = "as-is"
UNQUANTIZED_TYPES = ("BF16", "F16", "F32")
KEY_PATTERN = re.compile(r"[a-z0-9-]+-[0-9a-f]{16}")


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class FileHash(_Value):
    sha256: str
    # The file's inode, size and times. While they are the same, it need not be read again.
    stamp: tuple[int, ...]


class PinnedSource(_Value):
    """The files that are needed from one place, as intake saw them."""

    ref: ModelRef
    commit: str
    files: dict[str, int]
    hashes: dict[str, FileHash] = Field(default={}, description="Of the files in a folder.")

    @property
    def kept_key(self) -> str:
        """Where the store keeps a copy of them."""
        return _key(self.ref, KEPT, [*self.ref.identity, self.commit, KEPT, sorted(self.files)])


class ModelFacts(_Value):
    """What intake learned without downloading the weights."""

    commit: str = Field(description="The hub's commit, or a hash of the files in a folder or in S3.")
    architecture: str
    is_reward: bool = Field(default=False, description="Whether it scores replies instead of writing them.")
    num_parameters: int = Field(description="Without tied duplicates and attention-mask buffers.")
    context_length: int
    vocab_size: int
    download_bytes: int
    kv_bytes_per_token: int = Field(description="The size of an f16 attention cache.")
    state_bytes_per_slot: int = Field(default=0, description="The size of one sequence's recurrent state.")
    ready_format: FileFormat | None = Field(default=None, description="Set if its weights are stored as they are.")
    weights_file: str | None = Field(default=None, description="The stored file that the engine opens, if not ours.")
    quantized_as: str | None = Field(default=None, description="What such weights hold, such as Q4_K_M, AWQ or BF16.")
    text_bytes: int | None = Field(default=None, description="Their size without towers for images or sound.")
    has_experts: bool = Field(default=False, description="Known only of such weights.")
    needs_newer_engine: str | None = Field(default=None, description="Why the bundled llama.cpp cannot load them.")
    cache_scale: float | None = Field(default=None, description="The cache that vLLM reported, over our estimate.")
    linear_parameters: int = Field(default=0, description="Those that are quantized in safetensors.")
    gpu_splits: tuple[int, ...] = Field(default=(1,), description="Among how many GPUs a layer can be divided.")
    # These three are 0 in what earlier releases stored.
    layers: int = 0
    width: int = 0
    kv_heads: int = 0
    chat_template: str | None = None
    special_tokens: dict[str, str] = Field(default={}, description="Those a template may name, such as eos_token.")
    sampling: dict[str, float] = Field(default={}, description="What generation_config.json chooses.")
    bos_token_id: int | None = Field(default=None, description="What goes first in a prompt, if anything.")
    eos_token_ids: tuple[int, ...] = ()
    source_files: dict[str, int] = Field(default={}, description="The size of each file that is needed.")
    source_hashes: dict[str, FileHash] = {}
    url: str | None = Field(default=None, description="Where it is, if that is in S3.")
    is_public: bool | None = Field(
        default=None, description="Whether anyone may download it. Earlier releases stored none."
    )
    base: PinnedSource | None = Field(default=None, description="What an adapter is merged into.")
    mended: tuple[str, ...] = Field(default=(), description="What it has that an earlier release converted wrongly.")
    warnings: tuple[str, ...] = ()
    reward: "InspectedModel | None" = Field(default=None, description="The reward model submitted with it.")

    def sources(self, ref: ModelRef) -> list[PinnedSource]:
        """The model's own, then an adapter's base. No file's name is in both."""
        own = PinnedSource(
            ref=ref.at(self.commit), commit=self.commit, files=self.source_files, hashes=self.source_hashes
        )
        return [own, self.base] if self.base else [own]

    @property
    def fixed_quantization(self) -> str | None:
        """Set if no profile can change what is served."""
        may_change = self.ready_format != "gguf" and self.quantized_as in UNQUANTIZED_TYPES
        return None if may_change else self.quantized_as

    def is_quantized_at_loading(self, profile: str) -> bool:
        return bool(self.ready_format) and not self.fixed_quantization and profile == "q8"

    def to_record(self, reward: "InspectedModel | None" = None, *, with_template: bool = False) -> "ModelFacts":
        """The template is kept only for `formatter: auto`: it can be large, and each submission stores it again."""
        template = self.chat_template if with_template else None
        return self.model_copy(update={"chat_template": template, "reward": reward})


class InspectedModel(_Value):
    ref: ModelRef
    facts: ModelFacts


class WeightsCheck(_Value):
    """The verdict on the converted numbers. An error is the RMS of the rounding over the tensor's RMS."""

    passed: bool
    reason: str | None
    tensors: int
    worst_tensor: str | None
    worst_error: float
    error_limit: float
    # Set if the fidelity check was made.
    fidelity_tokens: int | None = None
    top1_agreement: float | None = None
    kl_divergence: float | None = None
    min_top1_agreement: float | None = None
    max_kl_divergence: float | None = None


NOTHING_ROUNDED = WeightsCheck(passed=True, reason=None, tensors=0, worst_tensor=None, worst_error=0, error_limit=0)


class FidelityPlan(_Value):
    """What a quantized model's predictions are compared on, and how near they must stay."""

    texts: tuple[str, ...]
    tokens: int
    min_top1_agreement: float
    max_kl_divergence: float

    def judge(self, check: WeightsCheck) -> WeightsCheck:
        """Holds the check's figures, if it has any, to these limits."""
        agreement, divergence = check.top1_agreement, check.kl_divergence
        if agreement is None or divergence is None:
            return check
        reason = None
        if agreement < self.min_top1_agreement or divergence > self.max_kl_divergence:
            reason = (
                f"Quantizing changes the model too much. Over {check.fidelity_tokens:,} tokens it picks the same next "
                f"token as the unquantized model {agreement:.1%} of the time ({self.min_top1_agreement:.1%} is "
                f"needed), with a KL divergence of {divergence:.3g} ({self.max_kl_divergence:g} is allowed). "
                "Choose a quantization with more bits: q8 instead of q4, or f16."
            )
        limits = self.model_dump(include={"min_top1_agreement", "max_kl_divergence"})
        return check.model_copy(update={"passed": reason is None, "reason": reason, **limits})


class HiddenStatesPlan(_Value):
    model_path: Path
    passages: list[list[int]]
    threads: int


class StoredFile(_Value):
    name: str = Field(pattern=r"^\w[\w.+-]*$")
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        return cls(name=path.name, size=path.stat().st_size, sha256=sha256_of(path))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Manifest(_Value):
    """A stored format that later releases must open: add only fields that have defaults."""

    format_version: int = FORMAT_VERSION
    key: str
    repo: str
    subfolder: str | None = None
    commit: str
    profile: str
    file_format: str = "gguf"
    files: tuple[StoredFile, ...]
    check: WeightsCheck
    gguf_sources: tuple[str, ...] = Field(default=(), description="The addresses of the files of a ready GGUF model.")
    writer: str | None = Field(default=None, description="Whose files these are; the store fills it in.")

    @property
    def size_bytes(self) -> int:
        return sum(file.size for file in self.files)


class StoreLocation(_Value):
    uri: str = Field(description="A folder, or `s3://bucket/prefix/`.")
    s3_endpoint_url: str | None = None
    s3_addressing: Literal["auto", "path", "virtual"] = "auto"
    cache_dir: Path = Field(description="Where weights fetched from S3 are kept.")

    @property
    def is_s3(self) -> bool:
        return self.uri.startswith("s3://")


class QuantizePlan(_Value):
    ref: ModelRef
    facts: ModelFacts
    profile: str
    file_format: FileFormat = "gguf"
    key: str
    writer: str = Field(description="A name that no other attempt at this key has.")
    store: StoreLocation
    download_dir: Path
    scratch_dir: Path
    fidelity: FidelityPlan | None = None
    keep: PinnedSource | None = Field(default=None, description="If set, these files are stored as they are, instead.")
    token: str | None = Field(default=None, repr=False)


class QuantizeResult(_Value):
    check: WeightsCheck
    manifest: Manifest | None = Field(description="None when the check failed; nothing was stored then.")


def weights_key(
    ref: ModelRef, facts: ModelFacts, profile: str, file_format: FileFormat = "gguf", *, verified: bool = False
) -> str:
    """One path segment, the same for all submissions that would convert to the same files.

    Weights that had the fidelity check have a key of their own, so that unchecked ones never stand in for them.
    So have those of a model that an earlier release converted wrongly.
    """
    if chosen := gguf_sources(ref, facts):  # There are many ways to ask for the same files.
        files = sorted(map(ref.address_of, facts.source_files))
        named = ModelRef(repo=title(ref.model_copy(update={"choice": chosen[0]})))
        return _key(named, AS_IS, [files, facts.commit, AS_IS, FORMAT_VERSION])
    profile = AS_IS if facts.ready_format else profile
    identity: list[object] = [*ref.identity, facts.commit, profile, file_format, FORMAT_VERSION, *facts.mended]
    if facts.base:
        identity.append([*facts.base.ref.identity, facts.base.commit])
    if verified:
        identity.append("verified")
    return _key(ref, profile, identity)


def gguf_sources(ref: ModelRef, facts: ModelFacts) -> tuple[str, ...]:
    return tuple(ref.address_of(name) for name in sorted(facts.source_files) if is_gguf_name(name))


def _key(ref: ModelRef, profile: str, identity: list[object]) -> str:
    return f"{key_slug(ref, profile)}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]}"


def key_slug(ref: ModelRef, profile: str) -> str:
    """The readable part of a key."""
    return re.sub(r"[^a-z0-9]+", "-", f"{ref.repo.lower()[:64]}-{profile}").strip("-")
