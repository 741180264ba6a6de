"""Short ways from a model to its facts and its plan."""

from pathlib import Path

from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets.weights.intake import inspect_model
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import ModelRef, QuantizePlan, StoreLocation, weights_key


def ref_to(source):
    if isinstance(source, Path):
        return ModelRef(repo=f"local/{source.name}", folder=source)
    return ModelRef(repo=source) if isinstance(source, str) else source


def facts_of(source, token=None, profile="q8", max_parameters=10**9, reward=False, **options):
    return inspect_model(
        ref_to(source), token=token, profile=profile, max_parameters=max_parameters, reward=reward, **options
    )


def plan_for(source, work, profile="q8", token=None, *, reward=False, fidelity=None, file_format="gguf"):
    vllm = Vllm() if file_format == "safetensors" else None
    ref, facts = ref_to(source), facts_of(source, token, profile, reward=reward, vllm=vllm)
    return QuantizePlan(
        ref=ref,
        facts=facts,
        profile=profile,
        file_format=file_format,
        key=weights_key(ref, facts, profile, file_format),
        writer="first",
        store=StoreLocation(uri=str(work / "store"), cache_dir=work / "cache"),
        download_dir=work / "downloads",
        scratch_dir=work / "scratch",
        fidelity=fidelity,
        token=token,
    )


def converted(source, work, profile="q8", **options):
    """The path of the stored GGUF or safetensors file."""
    plan = plan_for(source, work, profile, **options)
    result = quantize(plan, print)
    assert result.check.passed, result.check.reason
    return open_store(plan.store).fetch(plan.key) / f"model.{plan.file_format}"


def files_under(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
