"""Commands that measure a server's latency or a judge's accuracy, with no registry."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson
from guanaco_assets.cli.printing.output import out, progress, show, show_json
from guanaco_assets.cli.printing.record import latency_lines
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import money
from guanaco_assets.lifecycle.evaluations.lone_judge import lone_battle_judge, lone_judge
from guanaco_assets.measurement.judges.accuracy import (
    LabelledPair,
    LabelledText,
    measure_battle_judge,
    measure_judge,
    read_labelled,
)
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.measurement.latency.table import measure_latency
from guanaco_assets.settings import Settings, load_settings
from guanaco_assets.submission.results import CHAT_FORM, Workload, with_scope

_FILE_HELP = (
    'JSON Lines, or a JSON array. For the safety judge: {"text": …, "unsafe": true or false}, with an optional '
    '"context". For the battle judge: {"prompt": …, "reply_a": …, "reply_b": …, "winner": "model_a", "model_b" or '
    '"tie"}.'
)
_OF_PAIRS = {
    "agreement": "Agrees with the labels",
    "longer_wins_agreement": '"The longer reply wins" agrees',
    "swap_survival": "Verdicts that survive the swap",
    "agreement_of_survivors": "Those agree with the labels",
    "agreement_in_one_order": "One order alone agrees",
}


def judge(file: Annotated[Path, typer.Argument(metavar="FILE", help=_FILE_HELP)], as_json: AsJson = False) -> None:
    settings, rows = load_settings(), read_labelled(file)
    if isinstance(rows[0], LabelledPair):
        _on_pairs(settings, rows, as_json)
    else:
        _on_texts(settings, rows, as_json)


def _on_texts(settings: Settings, rows: Sequence[LabelledText], as_json: bool) -> None:
    with progress("judging") as report, lone_judge(settings, report) as configured:
        accuracy = measure_judge(configured, rows, report, settings.retry_seconds)
    if as_json:
        return show_json(accuracy)
    name = with_scope(accuracy.judge, accuracy.judge)
    show(f"{name} on {accuracy.samples:,} texts, {accuracy.unsafe:,} of them unsafe", "bold")
    for name, value in accuracy.model_dump(include={"auc", "recall", "false_alarm_rate"}).items():
        show(f"{name:<17} {'needs both safe and unsafe texts' if value is None else f'{value:.3f}'}")
    if accuracy.blocked:
        show(f"The judge's content filter blocked {accuracy.blocked:,} of the texts, which count as called unsafe.")
    if accuracy.unreadable_verdicts:
        show(f"{accuracy.unreadable_verdicts:,} more texts got an unreadable verdict, and are left out.")
    return None


def _on_pairs(settings: Settings, pairs: Sequence[LabelledPair], as_json: bool) -> None:
    with progress("judging") as report, lone_battle_judge(settings, report) as (name, running, at_once):
        accuracy = measure_battle_judge(name, running, at_once, pairs, report, settings.retry_seconds)
    if as_json:
        return show_json(accuracy)
    show(f"{accuracy.judge} on {accuracy.pairs:,} pairs", "bold")
    for field, label in _OF_PAIRS.items():
        show(f"{label:<31} {'no such pairs' if (share := getattr(accuracy, field)) is None else f'{share:.1%}'}")
    if accuracy.unreadable_pairs:
        show(f"{accuracy.unreadable_pairs:,} more pairs got an unreadable verdict, and are left out.")
    return None


def profile(
    url: Annotated[str, typer.Argument(metavar="URL", help="An OpenAI-compatible server. A bare host gets /v1.")],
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
    """Capacity is measured within GUANACO_LATENCY_TARGET, and priced by GUANACO_PRICE_PER_HOUR.

    A server that wants a key gets PROFILE_API_KEY.
    """
    sizes = [word for word in re.split(r"[\s,\[\]]+", batches or "") if word]
    if batches is not None and not (sizes and all(word.isdecimal() and int(word) > 0 for word in sizes)):
        raise typer.BadParameter("Write whole numbers from 1 up, such as 1,2,4.", param_hint="--batches")
    if summary and not os.access(summary.parent, os.W_OK):
        raise RefusedError(f"Cannot write {summary}. Make its folder, or choose another.")

    workload = Workload(input_tokens=input_tokens, output_tokens=output_tokens, best_of=best_of_n, model=model)
    settings = load_settings()
    price = settings.price_of(settings.hardware)
    with progress("profiling") as report:
        table = measure_latency(
            url,
            workload,
            settings,
            report,
            batches=[int(word) for word in sizes] or None,
            samples=samples,
            fill_in=auto_batch,
            api_key=os.environ.get("PROFILE_API_KEY"),
        )
    measured = priced(table, price)
    if as_json:
        show_json(measured)
    else:
        for part in latency_lines(measured):
            show(part) if isinstance(part, str) else out.print(part)
        if price:
            show(f"Costs take this server to cost {money(price)} an hour, the price of your own hardware.")
        if measured.prompt_form == CHAT_FORM:
            show(
                f"Measured on the chat route: about {input_tokens} tokens in, {output_tokens} out. The input includes "
                "the server's chat template, whose opening the server may have cached."
            )
    if summary:
        summary.write_text(measured.model_dump_json(indent=2) + "\n")
