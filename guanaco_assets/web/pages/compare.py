"""Any two models side by side, from what is already known. Unlike `guanaco compare`, it starts no work."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.views.comparison.differences import losses_on_a_page, other_examples, paired_table
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.lifecycle.views.comparison.tables import (
    PAIR_HEADINGS,
    footnotes,
    model_rows,
    pair_rows,
    setup_lines,
)
from guanaco_assets.lifecycle.views.viewer import Viewer, model_named
from guanaco_assets.redaction import printable
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.status import Status
from guanaco_assets.web import faults
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
Name = Annotated[str, Query(max_length=200)]
_SUGGESTED = 100


@router.get("/compare")
async def show(state: State, visitor: Visiting, a: Name = "", b: Name = "") -> Response:
    return await to_thread.run_sync(_page, state, visitor, a.strip(), b.strip(), limiter=state.vote_reading_threads)


def _page(state: ServerState, visitor: Visitor, a: str, b: str) -> Response:
    state.board.catch_up()
    with state.registry.read() as registry:
        viewer = Viewer(registry, state.settings, visitor.who)
        form: dict[str, Any] = {"a": a, "b": b, "suggested": _suggested(registry, viewer), "found": None}
    if not (a and b):
        return page("compare.html", visitor, **form)
    try:
        return page("compare.html", visitor, **form | _compared(state, visitor.who, a, b))
    except faults.EXPECTED as error:
        return page("compare.html", visitor, faults.explain(error), **form)


def _compared(state: ServerState, who: Submitter | None, *given: str) -> dict[str, Any]:
    with state.registry.read() as registry:
        viewer = Viewer(registry, state.settings, who)
        names = [_model(registry, viewer, name) for name in given]
        if names[0] == names[1]:
            raise RefusedError("Name two different models.")
    found = read_comparison(state.installation, names, who)
    served = {one.submission_id: one.model_name for one in found.models}
    return {
        "found": True,
        "note": viewer.note,
        "names": found.names,
        "served": served,
        "conclusion": found.conclusion,
        "decided": found.better is not None,
        "pair_headings": PAIR_HEADINGS,
        "pairs": pair_rows(found),
        "rows": model_rows(found, list(found.names)),
        "notes": [*footnotes(found), *setup_lines(found)],
        "frontier": frontier_table(found),
        "paired": paired_table(found.paired, found.names),
        "losses": losses_on_a_page(found),
        "examples": other_examples(found),
        "can_be_measured": len(served) == len(names) and not (found.judged or found.paired) and viewer.is_admin,
    }


def _model(registry: Transaction, viewer: Viewer, given: str) -> str:
    """By its id, or by the name that the leaderboard shows. One that the visitor may not see is as good as none."""
    if kept := model_named(registry, viewer.who, given := printable(given)):
        return kept
    named = [one for one in registry.submissions.named(given, None) if one not in viewer.hidden]
    match sorted((one for one in named if viewer.listed(one, given).name == given), key=viewer.id_of):
        case []:
            raise HTTPException(404, f"No model is called “{given}”. Pick one from the list, or from the leaderboard.")
        case [only]:
            return only
        case several:
            listed = ", ".join(map(viewer.id_of, several[:10]))
            raise RefusedError(f"Several models are called “{given}”. Name one by its id: {listed}.")


def _suggested(registry: Transaction, viewer: Viewer) -> dict[str, str | None]:
    """Names by id: the visitor's own, the live ones and the best."""
    own = registry.submissions.newest(_SUGGESTED, (), viewer.who.developer_uid) if viewer.who else []
    best = registry.ranking.best(_SUGGESTED)
    known = [*own, *registry.submissions.newest(_SUGGESTED, [Status.DEPLOYED]), *registry.submissions.among(best)]
    names = {one.id: one.spec.model_name for one in known}
    names |= {name: None for name in best if name not in names}
    shown = (viewer.listed(name, given) for name, given in names.items() if name not in viewer.hidden)
    return {one.id: None if one.name == one.id else one.name for one in shown}
