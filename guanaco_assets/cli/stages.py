"""Commands that run one stage alone, with no registry."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, Source, read_request
from guanaco_assets.errors import RefusedError


def quantize(
    source: Source,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the weights.")],
    profile: Annotated[str | None, typer.Option(help="q8, q4 or f16. Default: the submission's, or q8.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Compare it with the unquantized model first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Quantize a model into a folder, for the configured engine."""
    from guanaco_assets.cli.output import progress, show, show_json
    from guanaco_assets.lifecycle.stages.fidelity import fidelity_plan
    from guanaco_assets.lifecycle.stages.intake import inspect_request
    from guanaco_assets.lifecycle.stages.wanted_weights import store_of, wanted_format
    from guanaco_assets.settings import load_settings
    from guanaco_assets.submission.spec import parse_spec
    from guanaco_assets.weights.quantize import quantize_to_folder

    request = read_request(source)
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
    if result.manifest is None:
        raise RefusedError(result.check.reason)
    if as_json:
        show_json(result.manifest.model_dump(mode="json"))
    else:
        show(f"Wrote {result.manifest.profile} weights to {folder}, {result.manifest.size_bytes / 1e6:,.0f} MB.")


def profile(
    url: Annotated[str, typer.Argument(metavar="URL", help="An OpenAI-compatible server, with or without /v1.")],
    model: Annotated[str | None, typer.Option(help="Default: the first that the server lists.")] = None,
    best_of_n: Annotated[int, typer.Option("--best_of_n", min=1, help="Candidates a request, sent as n.")] = 1,
    input_tokens: Annotated[int, typer.Option("--input_tokens", min=1, help="Tokens in each prompt.")] = 1024,
    output_tokens: Annotated[int, typer.Option("--output_tokens", min=1, help="Tokens in each reply.")] = 64,
    batches: Annotated[str | None, typer.Option(help="Batch sizes, such as 1,2,4. Default: chosen as it goes.")] = None,
    auto_batch: Annotated[int | None, typer.Option("--auto_batch", min=0, help="How many sizes to fill in.")] = None,
    samples: Annotated[int | None, typer.Option(min=1, help="Requests at each size. Default: until precise.")] = None,
    summary: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write the JSON to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the latency table of any OpenAI-compatible server.

    Its capacity is measured within GUANACO_LATENCY_TARGET. A server that wants a key gets the one in PROFILE_API_KEY.
    """
    sizes = [word for word in re.split(r"[\s,\[\]]+", batches or "") if word]
    if batches is not None and not (sizes and all(word.isdecimal() and int(word) > 0 for word in sizes)):
        raise typer.BadParameter("Write whole numbers from 1 up, such as 1,2,4.", param_hint="--batches")
    if summary and not os.access(summary.parent, os.W_OK):
        raise RefusedError(f"Cannot write {summary}. Make its folder, or choose another.")
    from guanaco_assets.cli.output import out, progress, show, show_json
    from guanaco_assets.cli.report import latency_lines
    from guanaco_assets.measurement.latency.table import measure_latency
    from guanaco_assets.measurement.results import CHAT_FORM, Workload
    from guanaco_assets.settings import load_settings

    workload = Workload(input_tokens=input_tokens, output_tokens=output_tokens, best_of=best_of_n, model=model)
    with progress("profiling") as report:
        measured = measure_latency(
            url,
            workload,
            load_settings(),
            report,
            batches=[int(word) for word in sizes] or None,
            samples=samples,
            fill_in=auto_batch,
            api_key=os.environ.get("PROFILE_API_KEY"),
        )
    if as_json:
        show_json(measured.model_dump(mode="json"))
    else:
        for part in latency_lines(measured.model_dump()):
            show(part) if isinstance(part, str) else out.print(part)
        if measured.prompt_form == CHAT_FORM:
            show(
                f"Measured on the chat route: about {input_tokens} tokens in, {output_tokens} out. The input includes "
                "the server's chat template, whose opening the server may have cached."
            )
    if summary:
        summary.write_text(measured.model_dump_json(indent=2) + "\n")
