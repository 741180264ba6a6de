"""Chooses the models that one meets before the battle judge."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain

from guanaco_assets.arena.rules.pairing import telling_opponents
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.judges import ChosenJudge, choose_battle_judge
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.endpoints import require_not_failed
from guanaco_assets.registry.judged import JudgeInUse
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

_RETIRED_TO_CHOOSE_FROM = 10


def references(registry: Transaction, settings: Settings) -> list[Submission]:
    """Those that every model meets: the ones that it has to beat, and the hosted and pinned ones."""
    hosted = [one.id for one in registry.submissions.hosted() if one.status is Status.DEPLOYED]
    required = filter(None, (one.opponent for one in settings.requirements))
    names = dict.fromkeys(
        [*required, *registry.aliases.incumbents("judge"), *hosted, *sorted(registry.competitors.pinned())]
    )
    return [one for one in map(registry.submissions.find, names) if one and one.status is not Status.FAILED]


def require_impartial(judge: ChosenJudge, competitors: Sequence[Submission]) -> None:
    if favoured := [one.id for one in competitors if judge.picked_replies_of(one)]:
        raise RefusedError(
            f"{judge.model_name} picked the replies of {favoured[0]}, as its reward model, so it would favour them. "
            "Name another model in GUANACO_BATTLE_JUDGE."
        )


def check_battles(installation: Installation, names: Sequence[str]) -> None:
    """Refuses, before any work, a judge that cannot be served and models that could not come before it."""
    with installation.registry.read() as registry:
        competitors = [comparable(registry, name) for name in names]
    require_impartial(choose_battle_judge(installation.settings), competitors)


def comparable(registry: Transaction, name: str) -> Submission:
    if not registry.submissions.find(name) and name in registry.competitors.outside():
        raise RefusedError(
            f"{name} is an outside model, so there are no replies of it. "
            "Give it a server with `guanaco register NAME --url URL --model MODEL`."
        )
    submission = registry.submissions.get(name)
    require_not_failed(submission)
    if submission.status is Status.PENDING:
        raise RefusedError(f"{name} is not deployed yet. Follow it with `guanaco logs -f {name}`.")
    return submission


def choose_opponents(step: Step, judge: ChosenJudge, in_use: JudgeInUse, set_version: str) -> list[str]:
    """Those that the run names, or else the references and a few others."""
    model = step.submission
    with step.read() as registry:
        named = [registry.submissions.get(name) for name in step.attempt.opponents]
        require_impartial(judge, [model, *named])

        def ready(others: Iterable[Submission]) -> list[str]:
            fair = (one.id for one in others if one.id != model.id and not judge.picked_replies_of(one))
            return [name for name in fair if registry.measurements.sample(name, set_version)]

        wanted = named or references(registry, step.settings)
        chosen = ready(wanted)
        if not named:
            chosen += _others(registry, in_use, model.id, chosen, ready)
    for other in wanted:
        if judge.picked_replies_of(other):
            step.log(f"{other.id} is left out, since the judge picked its replies.", "WARNING")
        elif other.id not in (*chosen, model.id):
            fix = f"`guanaco compare {model.id} {other.id}` makes them"
            step.log(f"{other.id} has no replies to these conversations yet. {fix}.", "WARNING")
    return chosen


def _others(
    registry: Transaction,
    judge: JudgeInUse,
    model: str,
    besides: Collection[str],
    ready: Callable[[Iterable[Submission]], list[str]],
) -> list[str]:
    def pool(submissions: Iterable[Submission]) -> list[str]:
        return [name for name in ready(submissions) if name not in besides]

    live = pool(registry.submissions.longest_in(Status.DEPLOYED))
    met = dict.fromkeys(one.opponent_of(model) for one in registry.judged.of(judge, model))
    retired = [
        registry.submissions.latest_in(one, _RETIRED_TO_CHOOSE_FROM) for one in (Status.INACTIVE, Status.TORNDOWN)
    ]
    ratings = {one["name"]: one["rating"] for one in registry.judged.board(judge) if one["connected"]}
    return telling_opponents(pool(map(registry.submissions.get, met)), live, pool(chain(*retired)), ratings)
