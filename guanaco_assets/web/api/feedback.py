"""Feedback on conversations, in the form that the `chai-guanaco` client reads."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import AfterValidator, BaseModel, Field
from starlette.concurrency import run_in_threadpool

from guanaco_assets.arena.votes.vote import identifier
from guanaco_assets.errors import QuotaError, RefusedError
from guanaco_assets.lifecycle.views.viewer import owns
from guanaco_assets.redaction import printable
from guanaco_assets.registry.feedback import Reader
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.chat_forms import ChatMessage
from guanaco_assets.web.access import Anyone, KeyHolder, only_for_its_alias, own, visible
from guanaco_assets.web.api.shapes import gives
from guanaco_assets.web.bodies import Receipt, ignored_fields, read_object, takes, validated
from guanaco_assets.web.state import ServerState, State

router = APIRouter(tags=["Feedback"])
# The client reads one page, so the default is the largest.
MAX_ITEMS, PAGE_BYTES = 1000, 4_000_000


def _with_an_offset(when: datetime) -> datetime:
    return when.replace(tzinfo=when.tzinfo or UTC)


class Sender(BaseModel):
    name: str
    uid: str = Field("user", description="A bot's holds `_bot`.")


_SENDERS = {"user": Sender(name="User", uid="user"), "assistant": Sender(name="Assistant", uid="_bot")}
_SYSTEM = Sender(name="System", uid="system")


class SentMessage(BaseModel):
    sender: Sender
    content: str
    sent_date: Annotated[datetime, AfterValidator(_with_an_offset)]
    deleted: bool = False


class _Thumb(BaseModel):
    user_id: Any = Field(None, description="Who gave it, as text or a number. It is never public.")
    thumbs_up: bool
    text: str = ""
    public: bool = Field(False, description="Whether anyone may read it. With an alias's key, only admins ever may.")
    conversation_id: Annotated[str, Field(max_length=200), AfterValidator(printable)] = Field(
        "", description="`_bot_BOT_USER_…`. A second verdict on a conversation replaces the first."
    )


class Verdict(_Thumb):
    messages: list[SentMessage] = []


class OpenAiVerdict(_Thumb):
    messages: list[ChatMessage]


class Feedback(Verdict):
    model_name: str


class FeedbackPage(BaseModel):
    feedback: dict[str, Feedback] = Field(description="By conversation.")
    thumbs_up: int
    thumbs_down: int


class Stored(Receipt):
    conversation_id: str
    thumbs_up: int
    thumbs_down: int


def _verdict_in(given: dict[str, Any]) -> Verdict:
    match given:
        case {"messages": [{"role": _} as first, *_]} if "sender" not in first:
            verdict, now = validated(given, OpenAiVerdict), datetime.now(UTC)
            sent = [
                SentMessage(sender=_SENDERS.get(turn.role, _SYSTEM), content=turn.text, sent_date=now)
                for turn in verdict.messages
            ]
            return Verdict(**verdict.model_dump(exclude={"messages"}), messages=sent)
    return validated(given, Verdict)


@router.get("/feedback/{submission_id}", responses=gives(FeedbackPage))
def read_feedback(
    submission_id: str,
    state: State,
    caller: Anyone,
    limit: Annotated[int, Query(ge=1, le=MAX_ITEMS)] = MAX_ITEMS,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many of the newest to skip.")] = 0,
) -> dict[str, Any]:
    """The counts, and up to 4 MB of the newest conversations.

    Only the model's owner gets those that are not public, and only an admin those of an app's users.
    """
    with state.registry.read() as registry:
        submission = visible(registry, caller, submission_id)
        mine = owns(caller, submission)
        reader: Reader = "admin" if caller and caller.is_admin else "owner" if mine else "anyone"
        items = registry.feedback.page(submission.id, reader, offset=offset, limit=limit, max_bytes=PAGE_BYTES)
        thumbs = registry.feedback.thumbs(submission.id, of_apps_too=mine)
    withheld = {} if mine else {"user_id": None, "model_name": submission.public_id}
    return {"feedback": {key: one | withheld for key, one in items.items()}, **thumbs}


@router.post("/feedback/{submission_id}", openapi_extra=takes(Verdict | OpenAiVerdict))
async def give_feedback(submission_id: str, request: Request, state: State, caller: KeyHolder) -> Stored:
    """Stores a thumb up or down on one conversation. It moves no rating.

    With an alias's key, the id is the `model` of the reply, and the thumb also counts in that alias's totals.
    """
    submission_id = await run_in_threadpool(_id_to_judge, state, caller, submission_id)
    verdict = _verdict_in(given := await read_object(request))
    key = verdict.conversation_id or uuid.uuid4().hex
    if key.count("_") < 3:  # The client takes the user from a key's fourth part.
        key = f"_bot_unknown_{key}"
    user_id = identifier(str(verdict.user_id)) if type(verdict.user_id) in (str, int) else None
    ids = {"conversation_id": verdict.conversation_id or key, "user_id": user_id, "model_name": submission_id}
    item = verdict.model_dump(mode="json") | ids
    unusable = {"user_id"} if verdict.user_id and not user_id else set()
    ignored = ignored_fields(given, Verdict.model_fields.keys() - unusable)

    def store() -> Stored:
        quota = state.settings.max_feedback_mb
        with state.registry.write() as registry:
            # An app may chat through its alias with an admin's key.
            from_an_app = caller.is_admin and not verdict.public and submission_id in registry.aliases.ever_members()
            growth = registry.feedback.put(submission_id, key, item, caller.alias, for_admins=from_an_app)
            if growth > 0 and not caller.is_admin and _bytes_stored(registry, caller) > quota * 1e6:
                raise QuotaError(
                    f"That would put the feedback on {caller.alias or 'your models'} over the limit of {quota:g} MB. "
                    "Post shorter verdicts under the conversation_id of long ones, or ask an operator to raise "
                    "GUANACO_MAX_FEEDBACK_MB."
                )
            return Stored(conversation_id=key, ignored_fields=ignored, **registry.feedback.thumbs(submission_id))

    return await run_in_threadpool(store)


def _id_to_judge(state: ServerState, caller: Submitter, name: str) -> str:
    with state.registry.read() as registry:
        if registry.aliases.find(name):
            raise RefusedError(f"{name} is an alias. Post to /feedback/ID, with the `model` of the reply as ID.")
        if not caller.alias:
            return own(registry, caller, name).id
        if name not in registry.aliases.ever_members(caller.alias) or not registry.submissions.find(name):
            raise only_for_its_alias(caller)
    return name


def _bytes_stored(registry: Transaction, caller: Submitter) -> int:
    feedback = registry.feedback
    return feedback.bytes_through(caller.alias) if caller.alias else feedback.bytes_of(caller.developer_uid)
