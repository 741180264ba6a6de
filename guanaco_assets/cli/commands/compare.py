"""`guanaco compare`: some models side by side."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from guanaco_assets.cli.interrupts import uninterrupted
from guanaco_assets.cli.options import AsJson, ConversationsFile
from guanaco_assets.cli.platform.given_file import giving_conversations, on_their_file
from guanaco_assets.cli.platform.local import following, local_user, open_installation
from guanaco_assets.cli.printing.comparison import as_html, show_comparison
from guanaco_assets.cli.printing.comparison_markdown import as_markdown
from guanaco_assets.cli.printing.output import say, show_json
from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE, refit_judged
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.evaluations.opponents import check_battles, comparable
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.steps import Sampling
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.lifecycle.stages.hosting import check_hosts
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.registry.evaluations import REPLIES


def compare(
    models: Annotated[list[str], typer.Argument(metavar="A B [C...]", help="Ids, names or aliases.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a report that stands alone.")
    ] = None,
    markdown: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write a report for a pull request or a model card."),
    ] = None,
    conversations: ConversationsFile = None,
    as_json: AsJson = False,
) -> None:
    if len({name.lower() for name in models}) < max(len(models), 2):
        raise typer.BadParameter("Name two or more different models.", param_hint="A B")
    for file in filter(None, (html, markdown)):
        if not (os.access(file if file.exists() else file.parent, os.W_OK) and file.parent.is_dir()):
            raise RefusedError(f"Cannot write {file}. Make its folder, or choose another.")
    if html and markdown and html.resolve() == markdown.resolve():
        raise typer.BadParameter("Give each report a file of its own.", param_hint="--html and --markdown")

    installation = first = open_installation(conversations)
    with installation.registry.read() as registry:
        names = [comparable(registry, id_meant(registry, given)).id for given in models]
    if twice := [name for name in names if names.count(name) > 1]:
        raise RefusedError(f"Two of these are the same model, {twice[0]}. Name each model once.")
    installation = on_their_file(first, names)
    for note in load_conversation_set(installation.settings.conversations_file).notes:
        say(note)
    if installation.settings.battle_judge:
        check_battles(installation, names)
    is_given = conversations or installation is not first
    with giving_conversations(installation, names) if is_given else nullcontext():
        _make_what_is_missing(installation, names)
    refit(installation)
    refit_judged(installation)
    found = read_comparison(installation, names)
    if not (installation.settings.battle_judge or found.paired):
        say(f"{NO_JUDGE} Or give your conversations `expected` answers, which need no judge.", "yellow")
    if as_json:
        show_json(found)
    else:
        show_comparison(found)
    if html:
        html.write_text(as_html(found), encoding="utf-8", errors="replace")
    if markdown:
        markdown.write_text(as_markdown(found, installation.settings), encoding="utf-8")


def _make_what_is_missing(installation: Installation, names: list[str]) -> None:
    from guanaco_assets.defs.arena import refresh_judged_leaderboard
    from guanaco_assets.defs.launching.comparing import ensure_own_evaluations, ensure_replies, judge_battles
    from guanaco_assets.defs.launching.loading import load_definitions
    from guanaco_assets.defs.launching.runs_here import RunsHere

    runs = RunsHere(installation, local_user().developer_uid, load_definitions(installation.settings))
    runs.reap()
    with installation.registry.read() as registry:
        models = registry.submissions.among(names)
    check_hosts(installation, models, say)
    try:
        with following(installation, *names, only_news=True):
            for name in names:
                if fault := ensure_replies(runs, name, Sampling.WHOLE):
                    _do_with_part(installation, name, fault)
            ensure_own_evaluations(runs, names)
            if not installation.settings.battle_judge:
                return
            for place, name in enumerate(names[:-1], 1):
                if fault := judge_battles(runs, name, names[place:]):
                    raise GuanacoError(
                        f"The battles of {name} were not finished; the verdicts so far are kept. {fault}"
                    )
            runs.execute(refresh_judged_leaderboard.name, None, {})
    except KeyboardInterrupt:
        with uninterrupted():
            runs.cancel()
        raise


def _do_with_part(installation: Installation, name: str, fault: str) -> None:
    """A model whose weights were pruned cannot finish its sample, and what it has is still evidence."""
    with installation.registry.read() as registry:
        if not registry.measurements.latest(name, REPLIES, current_setup(registry, installation.settings, REPLIES)):
            raise GuanacoError(f"{name} gave no replies to compare: {fault}")
    say(f"{name} is compared on the conversations that it has answered, since it could not go on: {fault}", "yellow")
