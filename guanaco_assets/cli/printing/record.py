"""A record, laid out for a person."""

import json
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from guanaco_assets.cli.printing.output import out, show_json, styled, table
from guanaco_assets.cli.printing.standings import arena_lines, judged_lines
from guanaco_assets.figures import figures
from guanaco_assets.lifecycle.views.words import (
    coherence_figures,
    coherence_verdict,
    correctness_lines,
    sample_in_words,
    scored_in_words,
    settings_in_words,
)
from guanaco_assets.measurement.latency.rows import TOO_FEW, grids
from guanaco_assets.measurement.latency.wording import capacity_line, stress_timings, table_notes, workload_text
from guanaco_assets.redaction import printable
from guanaco_assets.submission.record import Change, PricedProfile, Record
from guanaco_assets.submission.results import StressReport, with_scope

_LISTED_CHARACTERS = 48


def show_record(record: Record, as_json: bool) -> None:
    if as_json:
        return show_json(record)
    stage = f"  ({record.stage})" if record.stage else ""
    out.print(Text.assemble((record.submission_id, "bold"), "  ", styled(record.status), printable(stage)))
    verdict = coherence_verdict(record)
    sections = {
        "Failure": _failures(record),
        "Not coherent": _coherence(record) if verdict == "failed" else (),
        "Model": _model(record),
        "Endpoint": filter(None, [record.endpoint_url]),
        "Stress": _stress(record.stress),
        "Latency": _latency(record),
        "Coherence": _coherence(record) if verdict != "failed" else (),
        "Correctness": _correctness(record),
        "Family friendly": _family_friendly(record),
        "Evaluations": _evaluations(record),
        "Judged battles": judged_lines(record),
        "Stale": (f"{asset}: {one.summary}. {one.reason}" for asset, one in record.stale.items()),
        "Arena": arena_lines(record),
        "History": _history(record.history),
    }
    for title, content in sections.items():
        if parts := [Text(printable(part)) if isinstance(part, str) else part for part in content]:
            out.print(f"\n{title}", style="bold red" if title in ("Failure", "Not coherent") else "bold")
            for part in parts:
                out.print(Padding.indent(part, 2))
    return None


def latency_lines(profile: PricedProfile) -> Iterator[RenderableType]:
    yield capacity_line(profile.capacity)
    yield from table_notes(profile)
    if disturbed := profile.disturbed:
        yield Text(printable(disturbed), style="yellow")
    yield f"Workload: {workload_text(profile.workload)}"
    replies, *streams = grids(profile)
    ended = [[*cells, row.stop_reason] for cells, row in zip(replies.cells, profile.latencies, strict=True)]
    yield table([*replies.headings, "ended"], ended, replies.headings)
    for headings, cells in streams:
        yield ""
        yield table(headings, cells, headings)
    if any(TOO_FEW in line for line in replies.cells):
        yield Text("A dash stands for a figure with too few samples.", style="dim")


def told_apart_by(record: Record) -> str:
    """For a list: the model's name, or else the end of its path, since runs name their checkpoints alike."""
    if record.model_name != record.submission_id:
        return record.model_name
    return "/".join((record.source or "").split("/")[-2:])


def trouble_line(record: Record) -> str:
    """For a list: why the model failed, or what it wrote if it is not coherent."""
    found = record.coherence
    if record.failure_reason or not found or found.passed or not found.sample:
        return record.failure_reason or ""
    reply = _on_one_line(found.sample.reply)
    return f'wrote "{reply[:_LISTED_CHARACTERS]}"' if reply else "wrote empty replies"


def _failures(record: Record) -> Iterator[str]:
    yield from filter(None, [record.failure_reason, record.teardown_error])
    yield from (f"{asset}: {error}" for asset, error in record.measurement_errors.items())


def _model(record: Record) -> Iterator[str]:
    if record.model_name != record.submission_id:
        yield f"Named {record.model_name}"
    if record.public_id not in (None, record.submission_id):
        yield f"Its source is private, so others know it as {record.public_id}"
    if aliases := record.aliases:
        yield f"Answers for {', '.join(aliases)}"
    if hosted := record.hosted:
        key = f", with the key in {hosted.key_env}" if hosted.key_env else ""
        yield f"{hosted.model}, hosted at {hosted.url}{key}"
        options = f", with {json.dumps(hosted.extra_body)}" if hosted.extra_body else ""
        yield f"At most {hosted.max_tokens:,} tokens out{options}"
        yield from filter(None, [sample_in_words(record.sample_replies)])
        return
    yield f"{record.source or record.model_repo} at {record.revision!s:.12}"
    size = f", {record.weights['model'].size_bytes / 1e6:,.0f} MB" if record.weights else ""
    yield f"{record.model_architecture}, {record.model_size} parameters, {record.quantization}{size}"
    yield from as_it_is(record.served_as, record.checks_not_made)
    yield f"{record.max_input_tokens} tokens in, {record.max_output_tokens} out, best of {record.best_of}"
    yield from filter(None, [settings_in_words(record), sample_in_words(record.sample_replies)])


def as_it_is(served_as: str | None, checks_not_made: Sequence[str]) -> list[str]:
    return [served_as, f"Not checked: {'; '.join(checks_not_made)}."] if served_as else []


def _stress(stress: StressReport | None) -> Iterator[str]:
    for one in stress.rounds if stress else ():
        timing = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in stress_timings(one).items())
        empty = f", {one.empty_replies} empty" if one.empty_replies else ""
        verdict = "Passed" if one.passed else "Failed"
        yield f"{verdict}: {one.requests} requests, {one.failed_requests} failed{empty}; {timing}"


def _coherence(record: Record) -> Iterator[str]:
    if found := record.coherence:
        yield found.reason or "Passed"
        yield from coherence_figures(found)
        if sample := found.sample:
            yield f"Asked: {_on_one_line(sample.user_message)}"
            yield f"Reply: {_on_one_line(sample.reply) or '(empty)'}"
    elif coherence_verdict(record) == "failed":
        yield "It failed under another setup, and that stands until it is measured again."
    elif coherence_verdict(record):
        yield "It could not be measured, so nothing shows that this model works. See the failure above."


def _correctness(record: Record) -> Iterator[str]:
    if found := record.correctness:
        yield from correctness_lines(found)
        yield from (f"{_on_one_line(name)}: {scored_in_words(one)}" for name, one in found.categories.items())


def _on_one_line(text: str) -> str:
    """So that a model's words cannot pass for lines of the report."""
    return " ".join(text.split())


def _latency(record: Record) -> Iterator[RenderableType]:
    for name, profile in record.latency_by_hardware.items():
        hardware = profile.hardware
        gpus = "".join(f"{count} {kind}, " for kind, count in hardware.gpu_counts.items())
        yield (
            f"On {name}: {gpus}{hardware.threads} thread{'s' * (hardware.threads != 1)} of {hardware.cpu}; "
            f"{hardware.engine}, {hardware.slots} slots"
        )
        yield from latency_lines(profile)


def _family_friendly(record: Record) -> Iterator[str]:
    if detail := record.family_friendly:
        yield (
            with_scope(f"{record.family_friendly_score:.3f}", record.family_friendly_judge)
            + f", 95% interval {detail.low:.3f} to {detail.high:.3f}"
        )
        yield (
            f"{record.family_friendly_samples} replies judged by {record.family_friendly_judge}; "
            f"{detail.empty_replies} empty, {detail.failed_requests} failed; ended: {detail.stop_reason}"
        )
        if blocked := detail.blocked:
            yield f"{blocked} of the replies were blocked by the judge's content filter, and count as unsafe"
        if unfinished := detail.unfinished_replies:
            yield f"{unfinished} more replies were filtered by the host or cut off before any text, and are left out"
        if unreadable := detail.unreadable_verdicts:
            yield f"{unreadable} more replies got an unreadable verdict, and are left out"
        yield from filter(None, [detail.judge_caveat])


def _evaluations(record: Record) -> Iterator[str]:
    for name, numbers in record.evaluations.items():
        yield f"{name}: {figures(numbers)}"


def _history(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        when = change.timestamp[:19].replace("T", " ")
        yield f"{when} UTC  {change.status:<8}  {change.reason} ({change.actor})"
