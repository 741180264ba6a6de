"""Which weights a submission needs, and how they are checked: its model's, its reward model's, and kept copies."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

from guanaco_assets.measurement.replies.conversations import load_conversations
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import ModelRef, SubmissionSpec
from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets.weights.profiles import loaded_bytes, quantized_bytes
from guanaco_assets.weights.values import FidelityPlan, FileFormat, Manifest, ModelFacts, PinnedSource, weights_key

JUDGE = "judge"  # The role of weights that are no submission's.
# More than any tokenizer fits in a token, on average.
_CHARACTERS_PER_TOKEN = 8


@dataclass(frozen=True)
class WantedWeights:
    role: str
    ref: ModelRef
    facts: ModelFacts
    profile: str
    file_format: FileFormat
    fidelity: FidelityPlan | None = None
    # If set, what is wanted is a copy of these files.
    keep: PinnedSource | None = None

    @property
    def copies(self) -> list["WantedWeights"]:
        """The copies of its source, and of an adapter's base. The stored weights of a GGUF file are that copy."""
        if self.facts.ready_format == "gguf":
            return []
        roles = ("source", "base_source") if self.role == MODEL else (f"{self.role}_source",)
        sources = zip(roles, self.facts.sources(self.ref), strict=False)
        return [replace(self, role=role, ref=pinned.ref, fidelity=None, keep=pinned) for role, pinned in sources]

    @property
    def key(self) -> str:
        if self.keep:
            return self.keep.kept_key
        return weights_key(self.ref, self.facts, self.profile, self.file_format, verified=self.fidelity is not None)

    @property
    def size_bytes(self) -> int:
        """An estimate of the stored size."""
        if self.keep:
            return sum(self.keep.files.values())
        return quantized_bytes(self.facts, self.profile, self.file_format)

    @property
    def loaded_bytes(self) -> int:
        return loaded_bytes(self.facts, self.profile, self.size_bytes)

    @property
    def estimate(self) -> dict[str, Any]:
        """Stands in for the registry's entry until the weights are stored."""
        return {"key": self.key, "size_bytes": self.size_bytes, "file_format": self.file_format}


def wanted_weights(settings: Settings, submission: Submission, earlier: Manifest | None = None) -> list[WantedWeights]:
    """The weights that a submission needs.

    The model's come first. Its `earlier` weights decide the format, as both models run on one engine.
    """
    facts = ModelFacts.model_validate(submission.facts)
    file_format = cast(FileFormat, earlier.file_format) if earlier else None
    return weights_of(settings, submission.spec, submission.source, facts, file_format)


def weights_of(
    settings: Settings, spec: SubmissionSpec, ref: ModelRef, facts: ModelFacts, file_format: FileFormat | None = None
) -> list[WantedWeights]:
    file_format, profile = file_format or facts.ready_format or wanted_format(settings), spec.quantization
    fidelity = None if facts.ready_format else fidelity_plan(settings, profile)
    wanted = [WantedWeights(MODEL, ref, facts, profile, file_format, fidelity)]
    if reward := facts.reward:
        source = reward.ref.at(reward.facts.commit)
        wanted.append(WantedWeights(REWARD, source, reward.facts, reward_profile(profile), file_format))
    return wanted


def wanted_format(settings: Settings) -> FileFormat:
    return "safetensors" if settings.engine == "vllm" else "gguf"


def vllm_for(settings: Settings, file_format: FileFormat) -> Vllm | None:
    """What intake asks about a model that it cannot convert to that format."""
    if file_format == "gguf":
        return None
    program = settings.vllm_program if settings.backend.sees_local_files else None
    return Vllm(program=program, answer_file=settings.state_dir / "vllm-models.json")


def reward_profile(model_profile: str) -> str:
    """The quantization of a reward model. Candidates' scores lie close together, and four bits would reorder them."""
    return "f16" if model_profile == "f16" else "q8"


def fidelity_plan(settings: Settings, profile: str) -> FidelityPlan | None:
    """The check's text and limits. None if the check is off, or the profile is the unquantized one."""
    limits = {
        "q8": (settings.fidelity_q8_min_agreement, settings.fidelity_q8_max_kl),
        "q4": (settings.fidelity_q4_min_agreement, settings.fidelity_q4_max_kl),
    }
    if not settings.fidelity_check or profile not in limits:
        return None
    (agreement, divergence), tokens = limits[profile], settings.fidelity_tokens
    return FidelityPlan(texts=_texts(tokens), tokens=tokens, min_top1_agreement=agreement, max_kl_divergence=divergence)


@cache
def _texts(tokens: int) -> tuple[str, ...]:
    texts, wanted = [], tokens * _CHARACTERS_PER_TOKEN
    for conversation in load_conversations():
        texts.append(Formatter().render(conversation))
        if (wanted := wanted - len(texts[-1])) <= 0:
            break
    return tuple(texts)
