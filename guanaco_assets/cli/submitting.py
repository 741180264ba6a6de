"""Commands that check a model, or queue it for the sensors."""

from typing import Annotated, Any

import typer

from guanaco_assets.cli.connection import open_platform
from guanaco_assets.cli.options import SOURCE_HELP, AsJson, Source, SubmissionId, Wait, open_installation, read_request
from guanaco_assets.cli.platforms import Platform, Queued
from guanaco_assets.errors import RefusedError

EvaluateOnly = Annotated[bool, typer.Option("--evaluate-only", help="Measure it, then tear it down.")]
_VARY_HELP = "Queue an evaluate-only model for each value, like best_of=1,4. Repeat it for every combination."


def check(source: Source, as_json: AsJson = False) -> None:
    """Check a model and show a formatted prompt, downloading no weights."""
    from guanaco_assets.cli.output import say, show, show_json
    from guanaco_assets.lifecycle.record_fields import model_size
    from guanaco_assets.lifecycle.stages.intake import check_request
    from guanaco_assets.settings import load_settings

    intake = check_request(read_request(source), load_settings())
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
    show(f"{params.max_input_tokens} tokens in, {params.max_output_tokens} out, of a context of {facts.context_length}")
    show(f"\nA sample conversation, formatted ({len(intake.sample_prompt.token_ids)} tokens):\n", "bold")
    show(intake.sample_prompt.text)
    for warning in intake.warnings:
        say(f"\nWarning: {warning}", "yellow")
    return None


def submit(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    wait: Wait = False,
    evaluate_only: EvaluateOnly = False,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help=_VARY_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """Queue models for the sensors. If one is refused, none is queued."""
    if vary:
        if sources[1:]:
            raise typer.BadParameter("It takes one SOURCE. Put no space between its values.", param_hint="--vary")
        _submit_grid(sources[0], vary, wait, as_json)
        return
    from guanaco_assets.cli.output import progress
    from guanaco_assets.submission.sources import read_source

    platform = open_platform()
    checked, refusals = {}, []
    with progress("checking") as report:
        for source in dict.fromkeys(sources):
            report(f"… checking {source}")
            try:
                checked[source] = platform.check(read_source(source))
            except RefusedError as refusal:
                refusals.append(str(refusal) if len(sources) == 1 else f"{source}: {refusal}")
    if refusals:
        raise RefusedError("\n".join([*refusals, *["Nothing was queued."] * (len(sources) > 1)]))
    _show_queued(
        platform, platform.queue([checked[source] for source in sources], evaluate_only=evaluate_only), wait, as_json
    )


def _submit_grid(source: str, options: list[str], wait: bool, as_json: bool) -> None:
    from guanaco_assets.cli.local import LocalPlatform
    from guanaco_assets.cli.output import progress
    from guanaco_assets.lifecycle.stages.intake import check_grid
    from guanaco_assets.settings import load_settings
    from guanaco_assets.submission.grid import grid

    settings = load_settings()
    if settings.url:  # The API takes one submission at a time, so a grid could be cut short, or span two commits.
        raise RefusedError("--vary does not work through GUANACO_URL. Run it on the server, where `compare` runs too.")
    try:
        with progress("checking") as report:
            report(f"… checking {source}")
            checked = check_grid(grid(read_request(source), options), settings)
    except RefusedError as refusal:
        raise RefusedError(f"{refusal}\nNothing was queued.") from None
    platform = LocalPlatform(open_installation())
    _show_queued(platform, platform.queue(checked, evaluate_only=True), wait, as_json, are_a_grid=True)


def resubmit(
    submission_id: SubmissionId,
    wait: Wait = False,
    evaluate_only: EvaluateOnly = False,
    profile: Annotated[str | None, typer.Option(help="q8, q4 or f16. Default: the submission's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Submit the same repo and settings again, under a new id."""
    platform = open_platform()
    _show_queued(
        platform, platform.resubmit(submission_id, evaluate_only=evaluate_only, profile=profile), wait, as_json
    )


def _show_queued(
    platform: Platform[Any], queued: Queued, wait: bool, as_json: bool, *, are_a_grid: bool = False
) -> None:
    from guanaco_assets.cli.follow import follow_until_decided
    from guanaco_assets.cli.output import out, say, show, show_json, table
    from guanaco_assets.cli.report import show_record

    if wait:
        say(f"Queued {', '.join(queued.ids)}. Ctrl-C only stops the waiting.")
        follow_until_decided(platform, queued.ids, and_measured=are_a_grid)
    else:
        for warning in dict.fromkeys(queued.warnings):
            say(f"Warning: {warning}", "yellow")
    records = [platform.record(submission_id) for submission_id in queued.ids]
    if as_json:
        show_json(records if len(records) > 1 else records[0])
    elif are_a_grid:
        rows = [[one["submission_id"], one["model_name"], one["status"]] for one in records]
        out.print(table(["id", "name", "status"], rows))
    else:
        for record in records:
            show_record(record, as_json=False)
            show("")
    if are_a_grid:
        sound = [one["submission_id"] for one in records if one["status"] != "failed"]
        if sound[1:]:
            (say if as_json else show)(
                f"\nAll are at {records[0]['revision'][:12]}. Each is torn down once it is measured. Then run:\n"
                f"guanaco compare {' '.join(sound)}"
            )
    if wait and any(record["status"] == "failed" for record in records):
        raise typer.Exit(1)
