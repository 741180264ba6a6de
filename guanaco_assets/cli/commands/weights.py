"""Commands that check a model or quantize it, with no registry."""

from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, Base, Source
from guanaco_assets.cli.platform.local import with_own_token
from guanaco_assets.cli.printing.output import answer, progress, say, show, show_json
from guanaco_assets.cli.printing.record import as_it_is
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import model_size
from guanaco_assets.lifecycle.installation import store_of
from guanaco_assets.lifecycle.stages.fit import fit_of
from guanaco_assets.lifecycle.stages.intake import check_request, inspect_request
from guanaco_assets.lifecycle.stages.wanted_weights import weights_of
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.defaults import settings_line
from guanaco_assets.submission.sources import read_source
from guanaco_assets.submission.spec import parse_spec
from guanaco_assets.weights.quantize import quantize_to_folder
from guanaco_assets.weights.serving_words import checks_not_made, served_as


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
    with progress("checking the model") as report:
        ref, facts = inspect_request(request, settings)
        wanted = weights_of(settings, spec, ref, facts)[0]
        if verify and facts.ready_format:
            raise RefusedError(
                f"{ref.model_repo} is stored as it is, so there is nothing to compare. Leave --verify out."
            )
        if verify and not wanted.fidelity:
            report("f16 is what the other profiles are compared with, so only its rounding is checked.")
        result = quantize_to_folder(
            ref,
            facts,
            spec.quantization,
            folder,
            file_format=wanted.file_format,
            token=spec.token,
            report=report,
            fidelity=wanted.fidelity,
            s3=store_of(settings),
        )
    if (made := result.manifest) is None:
        raise RefusedError(result.check.reason)
    answer(as_json, made, f"Wrote {made.profile} weights to {folder}, {made.size_bytes / 1e6:,.0f} MB.")


def check(source: Source, base: Base = None, as_json: AsJson = False) -> None:
    settings = load_settings()
    intake = check_request(with_own_token(read_source(source, base)), settings)
    spec, facts, params = intake.spec, intake.facts, intake.spec.generation_params
    served, not_made = served_as(facts, spec.quantization), checks_not_made(facts, spec.quantization)
    fit = fit_of(settings, intake)
    if as_json:
        found = {
            "revision": facts.commit,
            "model_architecture": facts.architecture,
            "model_num_parameters": facts.num_parameters,
            "model_size": model_size(facts.num_parameters),
            "context_length": facts.context_length,
            "download_bytes": facts.download_bytes,
            "quantization": facts.fixed_quantization or spec.quantization,
            "served_as": served,
            "checks_not_made": not_made,
            "fits": fit.fits,
            "memory": fit.sentence,
            "prompt": intake.sample_prompt.text,
            "warnings": intake.warnings,
        }
        return show_json({**spec.model_dump(mode="json"), **found})
    show(f"{spec.model_repo} at {facts.commit[:12]} can be submitted.", "bold")
    show(f"{facts.architecture}, {model_size(facts.num_parameters)} parameters, {facts.download_bytes / 1e6:,.0f} MB")
    for line in as_it_is(served, not_made):
        show(line)
    show(fit.sentence, "yellow" if fit.fits is False else "")
    show(settings_line(spec.formatter, params, spec.chat_template_kwargs))
    show(f"{params.max_input_tokens} tokens in, {params.max_output_tokens} out, of a context of {facts.context_length}")
    show(f"\nA sample conversation, formatted ({len(intake.sample_prompt.token_ids)} tokens):\n", "bold")
    show(intake.sample_prompt.text)
    for warning in intake.warnings:
        say(f"\nWarning: {warning}", "yellow")
    return None
