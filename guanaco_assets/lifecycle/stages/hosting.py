"""Adds a hosted competitor, once its server has given a reply."""

import os
import re
from typing import Any

from pydantic import ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.teardown import queue_again
from guanaco_assets.measurement.competitors import HostedClient
from guanaco_assets.redaction import printable
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.validation import problems

# It has to stand in an address, a partition's key and a requirement.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}")
_GREETING = Conversation(chat_history=(Message(sender="You", message="Hello! Answer in a few words."),))


def register_hosted(
    installation: Installation, name: str, operator: Submitter, **options: Any
) -> tuple[Submission, bool]:
    """Adds it, or changes its server, key or place in the arena. Also says whether it is new."""
    if not _NAME.fullmatch(name):
        raise RefusedError(
            f"{printable(name[:80])!r} cannot name a hosted competitor. "
            "Use up to 60 letters, digits, dots, hyphens and underscores, as in gpt-4.1."
        )
    hosted = _parse(options)
    with installation.registry.read() as registry:
        _same_model(registry, name, hosted)
    HostedClient(hosted).reply(_GREETING, installation.settings.reply_timeout_seconds)
    with installation.registry.write() as registry:
        if earlier := _same_model(registry, name, hosted):
            registry.submissions.update(earlier, hosted=hosted.model_dump())
            queue_again(registry, earlier, operator.developer_uid)  # What failed at the old server is due again.
            return registry.submissions.get(earlier.id), False
        # An outside model of that name keeps its votes.
        if not (kept := registry.competitors.spellings([name]).get(name)):
            registry.competitors.register([name], operator.developer_uid)
        return registry.submissions.add_hosted(kept or name, hosted, operator), True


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
