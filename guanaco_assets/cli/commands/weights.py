"""Commands that check a model or quantize it, with no registry."""

from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, Base, Source
from guanaco_assets.cli.platform.local import with_own_token
from guanaco_assets.cli.printing.output import answer, progress, say, show, show_json
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import model_size
from guanaco_assets.lifecycle.installation import store_of
from guanaco_assets.lifecycle.stages.intake import check_request, inspect_request
from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan, wanted_format
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.defaults import settings_line
from guanaco_assets.submission.sources import read_source
from guanaco_assets.submission.spec import parse_spec
from guanaco_assets.weights.quantize import quantize_to_folder


def quantize(
    source: Source,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the weights.")],
    base: Base = None,
    profile: Annotated[str | None, typer.Option(help="q8, q4 or f16. Default: the submission's, or q8.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Compare it with the unquantized model first.")] = False,
    as_json: AsJson = False,
) -> None:
    request = with_own_token(read_source(source, base))
    if profile:
        changed = {**request.spec.model_dump(), "quantization": profile, "hf_token": request.spec.token}
        request = request.model_copy(update={"spec": parse_spec(changed, "--profile").spec})
    settings, spec = load_settings(), request.spec
    if verify:
        settings = settings.model_copy(update={"fidelity_check": True})
    fidelity = fidelity_plan(settings, spec.quantization)
    with progress("checking the model") as report:
        if verify and not fidelity:
            report("f16 is what the other profiles are compared with, so only its rounding is checked.")
        ref, facts = inspect_request(request, settings)
        result = quantize_to_folder(
            ref,
            facts,
            spec.quantization,
            folder,
            file_format=wanted_format(settings),
            token=spec.token,
            report=report,
            fidelity=fidelity,
            s3=store_of(settings),
        )
    if (made := result.manifest) is None:
        raise RefusedError(result.check.reason)
    answer(as_json, made, f"Wrote {made.profile} weights to {folder}, {made.size_bytes / 1e6:,.0f} MB.")


def check(source: Source, base: Base = None, as_json: AsJson = False) -> None:
    intake = check_request(with_own_token(read_source(source, base)), load_settings())
    spec, facts, params = intake.spec, intake.facts, intake.spec.generation_params
    if as_json:
        found = {
            "revision": facts.commit,
            "model_architecture": facts.architecture,
            "model_num_parameters": facts.num_parameters,
            "model_size": model_size(facts.num_parameters),
            "context_length": facts.context_length,
            "download_bytes": facts.download_bytes,
            "prompt": intake.sample_prompt.text,
            "warnings": intake.warnings,
        }
        return show_json({**spec.model_dump(mode="json"), **found})
    show(f"{spec.model_repo} at {facts.commit[:12]} can be submitted.", "bold")
    show(f"{facts.architecture}, {model_size(facts.num_parameters)} parameters, {facts.download_bytes / 1e6:,.0f} MB")
    show(settings_line(spec.formatter, params, spec.chat_template_kwargs))
    show(f"{params.max_input_tokens} tokens in, {params.max_output_tokens} out, of a context of {facts.context_length}")
    show(f"\nA sample conversation, formatted ({len(intake.sample_prompt.token_ids)} tokens):\n", "bold")
    show(intake.sample_prompt.text)
    for warning in intake.warnings:
        say(f"\nWarning: {warning}", "yellow")
    return None
