"""Fills in templates, with times and names as a person reads them.

Everything is escaped, and a name that a template misspells is an error.
"""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from guanaco_assets.figures import counted, model_size, named_figures
from guanaco_assets.lifecycle.views.words import coherence_figures, coherence_verdict, correctness_lines
from guanaco_assets.submission.results import score_scope, with_scope
from guanaco_assets.web.faults import EXPECTED, Fault
from guanaco_assets.web.pages.visitors import Visitor, visitor_of

ROWS_A_PAGE = 50
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
_STATUSES = {"deployed": "live", "inactive": "retired", "torndown": "retired"}
_ASSETS = {
    "stress_report": "the stress check",
    "latency_table": "the latency table",
    "sample_replies": "sample replies",
    "coherence": "the check of coherence",
    "correctness": "the check of its answers",
    "family_friendly_score": "the family-friendly score",
    "judged_battles": "the judge's battles",
}
_TASKS = {
    "quantize": "quantizing",
    "profile": "measuring latency",
    "score": "sampling replies",
    "judge": "judging",
    "evaluate": "an evaluation",
    "loan": "an evaluation",
}
_TIMESTAMP = re.compile(r"\d{4}-(?:0\d|1[0-2])-[0-3]\dT[0-2]\d:[0-5]\d:[0-5]\d\+00:00")
_CODE = re.compile(r"`([^`\n]+)`")


def moment(when: str | float, *, seconds: bool = False) -> str:
    at = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    return f"{at.day} {at:%b}, {at:%H:%M:%S}" if seconds else f"{at.day} {at:%b %Y, %H:%M} UTC"


def status_word(status: str) -> str:
    return _STATUSES.get(status, status)


def asset_words(asset: str) -> str:
    return _ASSETS.get(asset, f"the evaluation {asset}")


def stage_words(stage: str) -> str:
    """A record's `stage`, without the names of assets, leases and sensors."""
    stage = re.sub(r"(?<=^queued for )[^,]+", lambda due: ", ".join(map(asset_words, due[0].split(" and "))), stage)
    stage = re.sub(r"\((\w+)\)", lambda task: f"({_TASKS.get(task[1], task[1])})", stage)
    return stage.replace("waiting for the reaper", "the server will see to it shortly")


def prose(message: str) -> Markup:
    """A message that was written for a terminal: its times become readable, and its `commands` code."""
    parts = _CODE.split(_TIMESTAMP.sub(_readable, message))
    return Markup().join(Markup("<code>{}</code>").format(one) if n % 2 else escape(one) for n, one in enumerate(parts))


def _readable(found: re.Match[str]) -> str:
    try:
        return moment(found[0])
    except ValueError:  # A message may quote a user's text.
        return found[0]


def _number(value: float | None, form: str = ",") -> str:
    return "\N{EN DASH}" if value is None else format(value, form)


def _as_json(value: Any) -> str:
    """Unlike Jinja's `tojson`, the result is plain text, and is escaped like any other."""
    return json.dumps(value, ensure_ascii=False)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(number=_number, as_json=_as_json, model_size=model_size)
_TEMPLATES.filters.update(coherence_verdict=coherence_verdict, coherence_figures=coherence_figures)
_TEMPLATES.filters.update(correctness_lines=correctness_lines, score_scope=score_scope, with_scope=with_scope)
_TEMPLATES.filters.update(moment=moment, prose=prose, counted=counted, named_figures=named_figures)
_TEMPLATES.filters.update(status_word=status_word, asset_words=asset_words, stage_words=stage_words)


def page(
    template: str, visitor: Visitor, fault: Fault | None = None, *, holds_typing: bool = False, **values: Any
) -> HTMLResponse:
    """A page with a fault shows it in place, and has its status.

    Someone else may press Back, so the browser may keep neither a signed-in page nor one that holds typing.
    """
    html = _TEMPLATES.get_template(template).render(visitor=visitor, fault=fault, **values)
    response = HTMLResponse(html, fault.status, fault.headers) if fault else HTMLResponse(html)
    if visitor.who or holds_typing:
        response.headers["Cache-Control"] = "no-store"
    return response


def error_page(request: Request, fault: Fault) -> HTMLResponse:
    if fault.status in (404, 405):  # No route has asked who it is.
        with suppress(*EXPECTED):
            visitor_of(request, request.app.state.guanaco)
    return page("error.html", getattr(request.state, "visitor", None) or Visitor(request.url.path), fault)
