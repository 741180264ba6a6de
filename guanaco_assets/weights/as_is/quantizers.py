"""What a checkpoint that was quantized elsewhere holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from guanaco_assets.errors import RefusedError

# ModelOpt kept its settings here, before it moved them into config.json.
MODELOPT_FILE = "hf_quant_config.json"
_KNOWN = "FP8, AWQ, GPTQ, AutoRound, NVFP4, MXFP4 or compressed-tensors"


class Quantizer(NamedTuple):
    name: str
    bits: int


def quantizer_of(config: Mapping[str, Any], modelopt: Mapping[str, Any], label: str) -> Quantizer | None:
    places = (config, _mapping(config.get("text_config")))
    keys = ("quantization_config", "compression_config", "quantization")
    if not (stated := next((place[key] for place in places for key in keys if place.get(key)), modelopt)):
        return None
    stated = _mapping(stated)
    method = str(stated.get("quant_method") or "").lower()
    optimized = {**_mapping(stated.get("quantization")), **stated}
    if optimized.get("quant_algo"):
        mixed = _mapping(optimized.get("quantized_layers")).values()
        named = {str(_mapping(one).get("quant_algo")).upper()[:20] for one in mixed or [optimized]}
        name = "+".join(sorted(named)[:4])
        return Quantizer(name, 4 if "4" in name else 8)
    if method in ("awq", "gptq"):
        bits = _bits(stated.get("bits", stated.get("w_bit")), label)
        _require_kernel(method, bits, stated, label)
        return Quantizer(f"{method.upper()} W{bits}A16", bits)
    if method == "auto-round":
        bits, kind = _bits(stated.get("bits"), label), str(stated.get("data_type"))
        inputs = _bits(stated.get("act_bits") or 16, label)
        held = f"{kind[:2].upper() * (kind[:2] in ('mx', 'nv'))}FP{bits}" if "fp" in kind else f"W{bits}A{inputs}"
        return Quantizer(f"AutoRound {held}", bits)
    if method in ("fp8", "fbgemm_fp8", "mxfp4"):
        return Quantizer("MXFP4", 4) if method == "mxfp4" else Quantizer("FP8", 8)
    if method == "compressed-tensors":
        schemes = {_scheme(_mapping(group), label) for group in _mapping(stated.get("config_groups")).values()}
        if schemes := set(filter(None, schemes)):
            names = "+".join(sorted(one.name for one in schemes))
            return Quantizer(f"compressed-tensors {names}", min(one.bits for one in schemes))
        return Quantizer("16 bits with a quantized cache", 16)
    raise RefusedError(
        f"{label} was quantized with {method[:40] or 'MLX or an unnamed method'}, which cannot be served. "
        f"Submit the 16-bit model that it was made from, or one in {_KNOWN}."
    )


def _require_kernel(method: str, bits: int, stated: Mapping[str, Any], label: str) -> None:
    """vLLM would say so only after the download."""
    lacking = {
        f"{bits} bits": bits != 4 and (method, bits) != ("gptq", 8),
        "asymmetric steps": method == "gptq" and stated.get("sym") is False,
        "desc_act": bool(stated.get("desc_act")) and stated.get("group_size") != -1,
    }
    if found := [what for what, is_so in lacking.items() if is_so]:
        raise RefusedError(
            f"{label} is in {method.upper()} with {' and '.join(found)}, which vLLM does not run. Submit the 16-bit "
            "model, a 4-bit AWQ, or a symmetric GPTQ of 4 or 8 bits without desc_act."
        )


def _scheme(group: Mapping[str, Any], label: str) -> Quantizer | None:
    weights, inputs = _mapping(group.get("weights")), _mapping(group.get("input_activations"))
    if not weights:
        return None
    bits = _bits(weights.get("num_bits"), label)
    if weights.get("type") != "float":
        return Quantizer(f"W{bits}A{_bits(inputs.get('num_bits', 16), label)}", bits)
    family = "MX" if weights.get("group_size") == 32 else "NV" if bits == 4 else ""
    return Quantizer(f"{family}FP{bits}", bits)


def _bits(stated: Any, label: str) -> int:
    if type(stated) is not int or not 1 <= stated <= 16:
        raise RefusedError(f"quantization_config in {label} does not say how many bits it uses. Save the model again.")
    return stated


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
