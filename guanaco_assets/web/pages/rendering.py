"""Fills in templates. Everything is escaped, and a name that a template misspells is an error."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from guanaco_assets.figures import counted, figure, model_size
from guanaco_assets.lifecycle.views.coherence import coherence_figures, coherence_verdict
from guanaco_assets.measurement.results import score_scope, with_scope
from guanaco_assets.web.faults import EXPECTED, Fault
from guanaco_assets.web.pages import words
from guanaco_assets.web.pages.visitors import Visitor, visitor_of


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
_TEMPLATES.filters.update(number=_number, as_json=_as_json, figure=figure, model_size=model_size)
_TEMPLATES.filters.update(coherence_verdict=coherence_verdict, coherence_figures=coherence_figures)
_TEMPLATES.filters.update(score_scope=score_scope, with_scope=with_scope)
_TEMPLATES.filters.update(moment=words.moment, prose=words.prose, counted=counted)
_TEMPLATES.filters.update(status_word=words.status_word, asset_words=words.asset_words, stage_words=words.stage_words)


def page(
    template: str, visitor: Visitor, fault: Fault | None = None, *, holds_typing: bool = False, **values: Any
) -> HTMLResponse:
    """A page with a fault shows it in place, and has its status.

    The browser may not keep a signed-in page for its Back button, unless the page is the only copy of what was typed.
    """
    html = _TEMPLATES.get_template(template).render(visitor=visitor, fault=fault, **values)
    response = HTMLResponse(html, fault.status, fault.headers) if fault else HTMLResponse(html)
    if visitor.who and not holds_typing:
        response.headers["Cache-Control"] = "no-store"
    return response


def error_page(request: Request, fault: Fault) -> HTMLResponse:
    if fault.status in (404, 405):  # No route has asked who it is.
        with suppress(*EXPECTED):
            visitor_of(request, request.app.state.guanaco)
    return page("error.html", getattr(request.state, "visitor", None) or Visitor(request.url.path), fault)
