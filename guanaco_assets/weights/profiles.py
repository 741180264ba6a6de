"""The quantization profiles."""

from collections.abc import Callable
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.families.layout import Layout
from guanaco_assets.weights.values import UNQUANTIZED_TYPES, FileFormat, ModelFacts


@dataclass(frozen=True)
class Profile:
    # llama.cpp's name for the whole file.
    file_type: str
    # GGUF's type for the matrix of a given name.
    matrix_type: Callable[[str, Layout], str]
    bytes_per_weight: float
    # What compressed-tensors makes of it, and the size of a weight that is quantized there.
    scheme: str
    bytes_per_linear_weight: float
    error_limit: float


def _q4_k_m(name: str, layout: Layout) -> str:
    """llama.cpp's mix: six bits for the head, and for the values and down projections of half of the layers."""
    if name in (layout.head, "per_layer_token_embd.weight"):
        return "Q6_K"
    match name.split("."):
        # These are small. The first feeds every layer, and an error in the others stays in a recurrent state.
        case ["per_layer_model_proj", _] | ["blk", _, "ssm_alpha" | "ssm_beta", _]:
            return "Q8_0"
        # Beside eight experts, attention is so small a part that more bits cost little.
        case ["blk", _, "attn_k" | "attn_v" | "attn_output" as module, _] if (
            layout.hyperparameters.get("expert_count") == 8
        ):
            return "Q5_K" if module == "attn_output" else "Q8_0"
        case ["blk", number, "attn_v" | "attn_qkv" | "ffn_down" | "ffn_down_exps" | "ffn_down_shexp" as module, _]:
            layer, layers = int(number), layout.layers
            if not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2:
                return "Q6_K"
            if module == "attn_v" and layers == 80:  # Small in the 70B models, so more bits cost little.
                return "Q5_K"
    return "Q4_K"


# Ordinary weights lose about 10% in W4A16, 7% in Q4_K, 2.7% in FP8, 0.6% in Q8_0 and at most 0.2% in 16 bits.
PROFILES = {
    "q8": Profile("Q8_0", lambda *_: "Q8_0", 34 / 32, "FP8", 1, error_limit=0.05),
    "q4": Profile("Q4_K_M", _q4_k_m, 0.65, "W4A16", 34 / 64, error_limit=0.2),
    "f16": Profile("F16", lambda *_: "F16", 2, "16 bits", 2, error_limit=0.005),
}
# What a matrix gets instead when its rows are not a whole number of blocks long.
FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q8_0", "Q6_K": "Q8_0", "Q5_0": "F16", "Q8_0": "F16"}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise RefusedError(f"The quantization {name} is not supported. Use one of {', '.join(PROFILES)}.")
    return PROFILES[name]


def quantized_bytes(facts: ModelFacts, profile: str, file_format: FileFormat) -> int:
    """Estimates the size of weights that do not exist yet."""
    sizes = profile_named(profile)
    if facts.ready_format:
        return facts.download_bytes
    if file_format == "gguf":
        return int(facts.num_parameters * sizes.bytes_per_weight)
    return int(2 * facts.num_parameters - facts.linear_parameters * (2 - sizes.bytes_per_linear_weight))


def loaded_bytes(facts: ModelFacts, profile: str, stored_bytes: int) -> int:
    """What the engine holds of weights of that size. vLLM rounds as it loads, and leaves out towers for images."""
    if not facts.ready_format or facts.fixed_quantization:
        return facts.text_bytes or stored_bytes
    return 2 * facts.num_parameters - facts.linear_parameters * facts.is_quantized_at_loading(profile)


def require_profile(facts: ModelFacts, profile: str, label: str) -> None:
    """`q8` is the default, so it stands for any quantization that the weights already have."""
    profile_named(profile)
    fixed = facts.fixed_quantization
    if fixed and not {"q8": True, "q4": "4" in fixed, "f16": fixed in UNQUANTIZED_TYPES}[profile]:
        raise RefusedError(
            f"{label} is in {fixed}, and is served as it is, so it cannot be {profile}. Leave quantization out, or "
            "submit the 16-bit safetensors that it was made from."
        )
    if facts.ready_format and not fixed and profile == "q4":
        raise RefusedError(
            f"{label} is served by vLLM as it is, and vLLM cannot make q4 as it loads. Choose q8 or f16, or submit "
            "a checkpoint of it in AWQ, GPTQ or compressed-tensors."
        )


def fidelity_bytes(facts: ModelFacts, file_format: FileFormat) -> int:
    """The 16-bit files that the fidelity check runs: the reference, and for safetensors its own values."""
    return quantized_bytes(facts, "f16", "gguf") * (1 if file_format == "gguf" else 2)
