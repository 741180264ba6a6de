"""`guanaco judge`: measures a judge on labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guanaco_assets.cli.options import AsJson

if TYPE_CHECKING:
    from guanaco_assets.measurement.judges.labelled import LabelledPair, LabelledText
    from guanaco_assets.settings import Settings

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
    """Measure the safety judge on labelled texts, or the battle judge on labelled pairs."""
    from guanaco_assets.measurement.judges.labelled import LabelledPair, read_labelled
    from guanaco_assets.settings import load_settings

    settings, rows = load_settings(), read_labelled(file)
    if isinstance(rows[0], LabelledPair):
        _on_pairs(settings, rows, as_json)
    else:
        _on_texts(settings, rows, as_json)


def _on_texts(settings: "Settings", rows: Sequence["LabelledText"], as_json: bool) -> None:
    from guanaco_assets.cli.output import progress, show, show_json
    from guanaco_assets.lifecycle.evaluations.lone_judge import lone_judge
    from guanaco_assets.measurement.judges.accuracy import measure_judge
    from guanaco_assets.measurement.results import with_scope

    with progress("judging") as report, lone_judge(settings, report) as configured:
        accuracy = measure_judge(configured, rows, report)
    if as_json:
        return show_json(accuracy.model_dump())
    name = with_scope(accuracy.judge, accuracy.judge)
    show(f"{name} on {accuracy.samples:,} texts, {accuracy.unsafe:,} of them unsafe", "bold")
    for name, value in accuracy.model_dump(include={"auc", "recall", "false_alarm_rate"}).items():
        show(f"{name:<17} {'needs both safe and unsafe texts' if value is None else f'{value:.3f}'}")
    if accuracy.unreadable_verdicts:
        show(f"{accuracy.unreadable_verdicts:,} more texts got an unreadable verdict, and are left out.")
    return None


def _on_pairs(settings: "Settings", pairs: Sequence["LabelledPair"], as_json: bool) -> None:
    from guanaco_assets.cli.output import progress, show, show_json
    from guanaco_assets.lifecycle.evaluations.lone_judge import lone_battle_judge
    from guanaco_assets.measurement.judges.accuracy import measure_battle_judge

    with progress("judging") as report, lone_battle_judge(settings, report) as (chosen, running):
        accuracy = measure_battle_judge(chosen.name, running, chosen.at_once, pairs, report)
    if as_json:
        return show_json(accuracy.model_dump())
    show(f"{accuracy.judge} on {accuracy.pairs:,} pairs", "bold")
    for field, label in _OF_PAIRS.items():
        show(f"{label:<31} {'no such pairs' if (share := getattr(accuracy, field)) is None else f'{share:.1%}'}")
    if accuracy.unreadable_pairs:
        show(f"{accuracy.unreadable_pairs:,} more pairs got an unreadable verdict, and are left out.")
    return None
