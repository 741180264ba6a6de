"""Which weights a submission needs: its model's, and its reward model's if it has one."""

from dataclasses import dataclass
from typing import cast

from guanaco_assets.lifecycle.stages.fidelity import fidelity_plan
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.settings import Settings
from guanaco_assets.weights.profiles import quantized_bytes
from guanaco_assets.weights.values import FidelityPlan, FileFormat, Manifest, ModelFacts, ModelRef, weights_key


@dataclass(frozen=True)
class WantedWeights:
    role: str
    ref: ModelRef
    facts: ModelFacts
    profile: str
    file_format: FileFormat
    fidelity: FidelityPlan | None = None

    @property
    def key(self) -> str:
        return weights_key(self.ref, self.facts, self.profile, self.file_format, verified=self.fidelity is not None)

    @property
    def size_bytes(self) -> int:
        """An estimate of the quantized size."""
        return quantized_bytes(self.facts, self.profile, self.file_format)


def wanted_weights(settings: Settings, submission: Submission, earlier: Manifest | None = None) -> list[WantedWeights]:
    """The weights that a submission needs.

    The model's come first. Its `earlier` weights decide the format, as both models run on one engine.
    """
    file_format = cast(FileFormat, earlier.file_format) if earlier else wanted_format(settings)
    facts, profile = ModelFacts.model_validate(submission.facts), submission.spec.quantization
    wanted = [
        WantedWeights(MODEL, pinned_source(submission), facts, profile, file_format, fidelity_plan(settings, profile))
    ]
    if reward := facts.reward:
        source = reward.ref.at(reward.facts.commit)
        wanted.append(WantedWeights(REWARD, source, reward.facts, reward_profile(profile), file_format))
    return wanted


def wanted_format(settings: Settings) -> FileFormat:
    return "safetensors" if settings.engine == "vllm" else "gguf"


def reward_profile(model_profile: str) -> str:
    """The quantization of a reward model. Candidates' scores lie close together, and four bits would reorder them."""
    return "f16" if model_profile == "f16" else "q8"


def pinned_source(submission: Submission) -> ModelRef:
    ref = ModelRef(repo=submission.spec.model_repo, subfolder=submission.spec.subfolder, folder=submission.folder)
    return ref.at(submission.facts["commit"])
