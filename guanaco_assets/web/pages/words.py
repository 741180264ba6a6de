"""Turns the registry's times and names into what a person reads. Commands and the API keep the exact ones."""

import re
from datetime import UTC, datetime

from markupsafe import Markup, escape

_STATUSES = {"deployed": "live", "inactive": "retired", "torndown": "retired"}
_ASSETS = {
    "stress_report": "the stress check",
    "latency_table": "the latency table",
    "sample_replies": "sample replies",
    "coherence": "the check of coherence",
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
