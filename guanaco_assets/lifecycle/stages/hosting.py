"""Adds a hosted competitor, once its server has given a reply, and drops its replies when it is no longer the same."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic import ValidationError

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.failures import work_on
from guanaco_assets.lifecycle.leases.teardown import queue_again
from guanaco_assets.lifecycle.setups import conversations_now
from guanaco_assets.measurement.competitors import GREETING, HostedClient
from guanaco_assets.measurement.replies.sampling import reported_name
from guanaco_assets.redaction import printable
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.status import Status
from guanaco_assets.validation import problems

# It has to stand in an address, a partition's key and a requirement.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}")
_CHOSEN_FROM = 1000  # Replies, among which the briefest is sought.


class Registered(NamedTuple):
    submission: Submission
    is_new: bool
    news: str = ""  # What became of its stored replies.


def register_hosted(
    installation: Installation, name: str, operator: Submitter, *, refresh: bool = False, **options: Any
) -> Registered:
    """Adds it, or changes it. With no `url`, the options that are not given stay as they are."""
    if not _NAME.fullmatch(name):
        raise RefusedError(
            f"{printable(name[:80])!r} cannot name a hosted competitor. "
            "Use up to 60 letters, digits, dots, hyphens and underscores, as in gpt-4.1."
        )
    given = {option: value for option, value in options.items() if value is not None}
    with installation.registry.read() as registry:
        hosted = _parse(given if "url" in given else {**_as_registered(registry, name), **given})
        _same_model(registry, name, hosted)
    HostedClient(hosted).reply(GREETING, installation.settings.reply_timeout_seconds)
    with installation.registry.write() as registry:
        if not (earlier := _same_model(registry, name, hosted)):
            # An outside model of that name keeps its votes.
            if not (kept := registry.competitors.spellings([name]).get(name)):
                registry.competitors.register([name], operator.developer_uid)
            return Registered(registry.submissions.add_hosted(kept or name, hosted, operator), True)
        registry.submissions.update(earlier, hosted=hosted.model_dump())
        queue_again(registry, earlier, operator.developer_uid)  # What failed at the old server is due again.
        change = "--refresh asked for that" if refresh else _change(earlier, hosted)
        dropped = change and _drop_replies(registry, earlier, change)
        changed = registry.submissions.get(earlier.id)
    refit_judged(installation)
    said = [dropped] if dropped else []
    check_hosts(installation, [changed], said.append)
    return Registered(changed, False, " ".join(said))


def check_hosts(installation: Installation, models: Iterable[Submission], say: Callable[[str], None]) -> None:
    """Asks each hosted one that has replies which model it is now, and drops them if it has become another.

    What it says may go to another model's log, so it holds nothing that the host sent.
    """
    for model in models:
        with installation.registry.read() as registry:
            known = _known_of(registry, installation.settings, model) if model.hosted else None
        if not (model.hosted and model.status is Status.DEPLOYED and known):
            continue
        conversation, before = known
        try:
            reply = HostedClient(model.hosted).reply(conversation, installation.settings.reply_timeout_seconds)
        except GuanacoError:
            say(f"{model.id} did not answer, so nothing shows that its stored replies are still current.")
            continue
        if (reported := reported_name(reply)) and reported not in before:
            why = "its host reports another model" if before else "they do not say which model gave them"
            with installation.registry.write() as registry:
                registry.logs.add(model.id, f"Its host now reports the model {reported}.")
                dropped = _drop_replies(registry, model, why)
            say(dropped)
            refit_judged(installation)


def _known_of(registry: Transaction, settings: Settings, model: Submission) -> tuple[Conversation, set[str]] | None:
    """The conversation that it answered most briefly, and the names that its host has reported.

    A router has several, and might send a question that it has not had to yet another.
    """
    version = conversations_now(registry, settings)
    if not (version and (sample := registry.measurements.sample(model.id, version)) and sample.result):
        return None
    stored = registry.replies.of(model.id, version, first=_CHOSEN_FROM)
    replies = {one.conversation_id: one.reply for one in stored if one.reply}
    if not replies:
        return None
    briefest = min(replies, key=lambda key: (not replies[key].model, len(replies[key].thinking + replies[key].shown)))
    conversation = Conversation.model_validate(registry.replies.conversations(version, [briefest])[briefest])
    return conversation, {
        *sample.result.get("reported_models", ()),
        *filter(None, map(reported_name, replies.values())),
    }


def _change(earlier: Submission, hosted: Hosted) -> str | None:
    assert earlier.hosted
    if earlier.hosted.url != hosted.url:
        return "its address has changed"
    is_same = (earlier.hosted.max_tokens, earlier.hosted.extra_body) == (hosted.max_tokens, hosted.extra_body)
    return None if is_same else "it is now asked with other options"


def _drop_replies(registry: Transaction, model: Submission, why: str) -> str:
    """With its judged battles. What else came from them is stale, and so is due again."""
    registry.leases.end(work_on(registry, model.id), "its replies were dropped")
    registry.replies.drop(model.id)
    registry.judged.drop(model.id)
    registry.measurements.mark_replaced(model.id)
    return registry.logs.add(model.id, f"The replies and judged battles of {model.id} are dropped, since {why}.")


def _as_registered(registry: Transaction, name: str) -> dict[str, Any]:
    earlier = registry.submissions.find(registry.competitors.spellings([name]).get(name, name))
    if not (earlier and earlier.hosted):
        raise RefusedError(f"{name} is no hosted competitor yet. A new one needs both --url and --model.")
    return earlier.hosted.model_dump()


def _parse(options: dict[str, Any]) -> Hosted:
    try:
        hosted = Hosted.model_validate(options)
    except ValidationError as error:
        faults = (fault.partition(":") for fault in problems(error, Hosted))
        raise RefusedError(" ".join(f"--{field.replace('_', '-')}{rest}" for field, _, rest in faults)) from None
    if hosted.key_env and hosted.key_env not in os.environ:  # It may be the key itself, so it is not repeated.
        raise RefusedError("The variable that --key-env names is not set. Export it, and give its name, not the key.")
    return hosted


def _same_model(registry: Transaction, name: str, hosted: Hosted) -> Submission | None:
    """The competitor that has this name already, if it is this one."""
    if registry.submissions.was_deleted(name.lower()):
        raise RefusedError(f"{name} was a submission's id. Give the hosted competitor another name.")
    if registry.aliases.find(name.lower()):
        raise RefusedError(f"{name} is an alias. Give the hosted competitor another name.")
    kept = registry.competitors.spellings([name]).get(name, name)
    if not (earlier := registry.submissions.find(kept)):
        return None
    if not earlier.hosted:
        raise RefusedError(f"{kept} is a submission. Give the hosted competitor another name.")
    if earlier.hosted.model != hosted.model:
        raise RefusedError(
            f"{kept} is {earlier.hosted.model}, and its replies and ratings are that model's. "
            f"Give {hosted.model} another name, or run `guanaco delete {kept}` first."
        )
    return earlier
