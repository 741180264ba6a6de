"""A submission's page, and the list of one's own."""

import math
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.views.record import log_line, records
from guanaco_assets.lifecycle.views.replies import reply_rows, sample_shown
from guanaco_assets.lifecycle.views.viewer import Viewer, owns, submission_named
from guanaco_assets.lifecycle.views.words import sample_in_words, settings_in_words
from guanaco_assets.lifecycle.views.wrong_answers import wrong_answers
from guanaco_assets.measurement.latency import wording
from guanaco_assets.measurement.latency.rows import drawing, grids
from guanaco_assets.registry.battles import Tally
from guanaco_assets.submission.conversation import Message
from guanaco_assets.web import faults, steering
from guanaco_assets.web.access import no_such_submission, own, require_own
from guanaco_assets.web.leaving import unless_client_leaves
from guanaco_assets.web.pages import rendering
from guanaco_assets.web.pages.charts import latency_scales
from guanaco_assets.web.pages.rendering import ROWS_A_PAGE, PageNumber
from guanaco_assets.web.pages.submit_form import settings_of
from guanaco_assets.web.pages.timeline import condition, explanation, on_the_counts, timeline
from guanaco_assets.web.pages.transcript import Character, characters, history_in, message_in
from guanaco_assets.web.pages.visitors import Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
_LOG_LINES = 500


@router.get("/submissions")
def listing(state: State, visitor: Visiting, page: PageNumber = 1) -> Response:
    who = visitor.require_sign_in("/submissions")
    whose = None if who.is_admin else who.developer_uid
    with state.registry.read() as registry:
        some = registry.submissions.newest(ROWS_A_PAGE, (), whose, (page - 1) * ROWS_A_PAGE)
        found, total = records(state.installation, registry, some), sum(registry.submissions.counts(whose).values())
        found = list(map(Viewer(registry, state.settings, who).record, found))
    return rendering.page(
        "submissions.html",
        visitor,
        rows=list(zip(some, found, strict=True)),
        settings_of=settings_of,
        condition=condition,
        page=page,
        pages=math.ceil(total / ROWS_A_PAGE),
    )


@router.get("/submissions/{submission_id}")
def show(submission_id: str, state: State, visitor: Visiting) -> Response:
    return _page(state, visitor, submission_id)


@router.get("/submissions/{submission_id}/replies")
def replies(submission_id: str, state: State, visitor: Visiting, page: PageNumber = 1) -> Response:
    who = visitor.require_sign_in(f"/submissions/{submission_id}/replies")
    with state.registry.read() as registry:
        submission = own(registry, who, submission_id)
        rows = reply_rows(registry, submission.id, sample_shown(registry, state.settings, submission.id))
    return rendering.page(
        "replies.html",
        visitor,
        submission=submission,
        rows=rows[(page - 1) * ROWS_A_PAGE :][:ROWS_A_PAGE],
        total=len(rows),
        page=page,
        pages=math.ceil(len(rows) / ROWS_A_PAGE),
    )


@router.post("/submissions/{submission_id}/chat")
async def chat(submission_id: str, request: Request, state: State, visitor: Visiting, form: Form) -> Response:
    who = visitor.require_sign_in(f"/submissions/{submission_id}")
    submission_id = (await require_own(state, who, submission_id)).id
    history, character = history_in(form), _partner()
    try:
        said = (*history, message_in(form))
        exchange = await unless_client_leaves(
            request, state.relay.exchange(submission_id, character.conversation(said))
        )
    except faults.EXPECTED as error:
        fault = faults.explain(error)
        shown: dict[str, Any] = {"history": history, "draft": form.get("message", ""), "fault_in_chat": True}
        return await run_in_threadpool(_page, state, visitor, submission_id, fault, **shown)
    history = (*said, Message(sender=character.name, message=exchange.reply.shown))
    return await run_in_threadpool(_page, state, visitor, submission_id, history=history, prompt=exchange.model_input)


@router.post("/submissions/{submission_id}/{action}")
def steer(submission_id: str, action: steering.Action, state: State, visitor: Visiting, _: Form) -> Response:
    who = visitor.require_sign_in(f"/submissions/{submission_id}")
    try:
        steered = steering.steer(state, who, submission_id, action)
    except RefusedError as refusal:
        return _page(state, visitor, submission_id, faults.explain(refusal))
    return RedirectResponse(f"/submissions/{steered}", 303)


def _partner() -> Character:
    return next(iter(characters().values()))


def _page(
    state: ServerState, visitor: Visitor, submission_id: str, fault: faults.Fault | None = None, **chatting: Any
) -> Response:
    state.board.catch_up()
    with state.registry.read() as registry:
        if not (submission := submission_named(registry, visitor.who, submission_id)):
            visitor.require_sign_in(f"/submissions/{submission_id}")
            raise no_such_submission(submission_id)
        submission_id, mine = submission.id, owns(visitor.who, submission)
        viewer = Viewer(registry, state.settings, visitor.who)
        [record] = records(state.installation, registry, [submission])
        log = viewer.log(registry.logs.of(submission_id)) if mine else []
        thumbs, attended = registry.feedback.thumbs(submission_id, of_apps_too=mine), daemon_is_running(registry)
        tally = registry.battles.tallies([submission_id]).get(submission_id, Tally())
        sampled = mine and bool(sample_shown(registry, state.settings, submission_id))
        wrong = wrong_answers(registry, state.settings, submission_id) if mine and record.correctness else []
    shown = viewer.record(record)
    return rendering.page(
        "submission.html",
        visitor,
        fault,
        record=shown,
        mine=mine,
        note=viewer.note,
        from_a_folder=record.source is not None,
        evaluate_only=submission.evaluate_only,
        condition=condition(record),
        explanation=explanation(record, shown, evaluate_only=submission.evaluate_only, mine=mine),
        on_the_counts=on_the_counts(shown, state.settings.voter_cap),
        stages=timeline(shown, cancelled=condition(record) == "cancelled"),
        tally=tally,
        sampled=sampled,
        wrong=wrong,
        settings_and_sample=" ".join(filter(None, [settings_in_words(shown), sample_in_words(shown.sample_replies)])),
        latency_scales=latency_scales,
        wording=wording,
        drawing=drawing,
        grids=grids,
        log=[log_line(entry) for entry in log[-_LOG_LINES:]],
        earlier_lines=max(len(log) - _LOG_LINES, 0),
        thumbs=thumbs,
        no_daemon=None if attended or not shown.stage else steering.NO_DAEMON,
        character=_partner(),
        **{"history": _partner().opening, "draft": "", "prompt": None, "fault_in_chat": False, **chatting},
    )
