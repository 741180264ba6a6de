"""Commands that rate a file of votes, and choose who competes."""

from typing import Annotated

import typer

from guanaco_assets.cli.options import AsJson, SubmissionId, VoteFile
from guanaco_assets.cli.platform.local import local_user, open_installation
from guanaco_assets.cli.printing.output import answer, progress, say, show, show_json
from guanaco_assets.cli.printing.standings import show_ratings
from guanaco_assets.lifecycle.competition.battles import register as register_outside
from guanaco_assets.lifecycle.competition.retirement import set_pinned
from guanaco_assets.lifecycle.names import ids_meant
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.settings import load_settings


def rate(
    file: VoteFile,
    no_prior: Annotated[bool, typer.Option("--no-prior", help="Plain maximum likelihood.")] = False,
    as_json: AsJson = False,
) -> None:
    from guanaco_assets.arena.ratings.fit import fit_ratings
    from guanaco_assets.arena.ratings.totals import total_votes
    from guanaco_assets.arena.votes.files import votes_to_rate

    with progress("rating"):
        model_a, model_b, score_a, traced = votes_to_rate(file)
        pairs = total_votes(model_a, model_b, score_a)
        ratings = fit_ratings(pairs, prior=not no_prior, traced=traced, cap=load_settings().voter_cap)
    if as_json:
        show_json(ratings)
    else:
        show_ratings(ratings)


def register(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name by which votes and commands know it.")],
    url: Annotated[str | None, typer.Option(help="Its OpenAI-compatible server. A bare host gets /v1.")] = None,
    model: Annotated[str | None, typer.Option(help="Its name at that server.")] = None,
    key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="The environment variable that holds the server's key.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in a reply, with its thinking. Default: 8,192.")
    ] = None,
    extra_body: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="""Joins every request, as in '{"reasoning_effort": "low"}'."""),
    ] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Drop its stored replies, to be asked for anew.")] = False,
    arena: Annotated[bool, typer.Option("--arena", help="Let people meet it in the arena, at your expense.")] = False,
    as_json: AsJson = False,
) -> None:
    """With --url and --model it is a hosted competitor, which gets replies, a score and judged battles. Without them it
    is an outside model, rated only from imported votes. For a hosted competitor that is already registered, the other
    options also work alone.
    """
    options = {"url": url, "model": model, "key_env": key_env, "max_tokens": max_tokens, "extra_body": extra_body}
    is_hosted = arena or refresh or any(option is not None for option in options.values())
    if (url is None) != (model is None):
        raise typer.BadParameter("A hosted competitor needs both --url and --model.")
    from guanaco_assets.lifecycle.stages.hosting import register_hosted

    installation, operator = open_installation(), local_user()
    if is_hosted:
        with progress("asking it for a reply"):
            added, is_new, news = register_hosted(
                installation, name, operator, refresh=refresh, arena=arena or None, **options
            )
        name, kind = added.id, f"a hosted competitor, {'in' if added.open_to_voters else 'outside'} the arena"
        if news:
            say(news)
    else:
        (name, is_new), kind = register_outside(installation, name, operator.developer_uid), "an outside model"
    since = "now" if is_new or is_hosted else "already"
    answer(as_json, {"name": name, "new": is_new}, f"{name} is {since} registered as {kind}.")


def pin(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    _set_pinned(submission_id, as_json, pinned=True)


def unpin(submission_id: SubmissionId, as_json: AsJson = False) -> None:
    _set_pinned(submission_id, as_json, pinned=False)


def _set_pinned(submission_id: str, as_json: bool, *, pinned: bool) -> None:
    installation = open_installation()
    [submission_id] = ids_meant(installation, submission_id)
    set_pinned(installation, submission_id, local_user().developer_uid, pinned=pinned)
    record = read_record(installation, submission_id)
    if as_json:
        show_json(record)
    elif pinned and record.status not in ("pending", "deployed"):
        show(f"{submission_id} is pinned, but stays {record.status} until you `guanaco redeploy` it.")
    else:
        show(f"{submission_id} is {'pinned' if pinned else 'not pinned'}.")
