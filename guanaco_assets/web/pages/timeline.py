"""How far a submission has come and why it stands there, as its page says it."""

from typing import Literal, NamedTuple

from guanaco_assets.arena.values import UNDERPERFORMING
from guanaco_assets.figures import counted
from guanaco_assets.submission.record import Dated, Record
from guanaco_assets.submission.status import RETIRED, Status

_CANCELLED = "cancelled:"  # How the reason begins, of one that failed because it was stopped.
_ASKED_FOR = ("by request", "by command")


class Stage(NamedTuple):
    name: str
    state: Literal["done", "now", "failed", "stopped", "ahead"]
    at: str | None = None


def condition(record: Record) -> str:
    """The status, or `cancelled` or `restarting`, which a status does not tell apart. It needs the whole record."""
    status = record.status
    if status == Status.FAILED and (record.failure_reason or "").startswith(_CANCELLED):
        return "cancelled"
    was_live = [one.status for one in record.history[-2:]] == [Status.DEPLOYED, Status.PENDING]
    return "restarting" if was_live else status


def explanation(record: Record, shown: Record, *, evaluate_only: bool, mine: bool) -> str | None:
    """Why it is not live. It is worked out from the whole record, and quotes only the one that is `shown`."""
    changes = zip(reversed(record.history), reversed(shown.history), strict=True)
    change, told = next(pair for pair in changes if pair[0].status != Status.TORNDOWN)
    who, reason = "its owner" if change.actor == record.developer_uid else "an admin", change.reason or ""
    because = f": {told.reason.rstrip('.')}." if told.reason else "."
    match condition(record):
        case "cancelled":
            return f"Cancelled by {who} while it was being deployed."
        case "restarting":
            return f"It was live, and is being restarted{because} It keeps its rating, and returns by itself."
        case Status.PENDING if record.generation > 1:
            return "It is being deployed again."
        case Status.FAILED if not mine:
            return "It could not be deployed again. Its owner can see why."
        case status if status not in RETIRED:
            return None
    if (decision := shown.retirement) and not decision.dry_run:
        why = "it lost too often" if decision.reason == UNDERPERFORMING else decision.reason
        return f"Retired automatically: {why}. {decision.explanation}".rstrip()
    if evaluate_only and not reason.endswith(_ASKED_FOR):
        return "Retired, since it was submitted only to be measured."
    return f"Withdrawn by {who}."


def on_the_counts(record: Record, voter_cap: int) -> str:
    """Why a retirement on people's votes gives another number of battles than the record does."""
    decision = record.retirement
    if not (decision and decision.is_by_battles) or decision.evidence.get("judged"):
        return ""
    if decision.evidence["battles"] == record.num_battles:
        return ""
    return (
        f"That count is capped: it has only the first {counted(voter_cap, 'vote')} of each voter on this model, "
        f"from its last deployment to the decision. The {record.num_battles:,} battles below are all of its votes."
    )


def timeline(record: Record, *, cancelled: bool) -> list[Stage]:
    """Deployment, retirement and teardown are those of the latest generation."""
    status, history = record.status, record.history
    reached = {one.status: one.timestamp for one in history if one.generation == record.generation}
    stuck: Literal["now", "failed"] = "failed" if status == Status.FAILED else "now"
    stored, deployed = bool(record.weights or record.stress), reached.get(Status.DEPLOYED)
    stages = [Stage("Submitted", "done", record.timestamp)]
    if not record.hosted:
        stages.append(Stage("Quantized", "done" if stored or deployed else stuck))
        stages.append(Stage("Deployed", "done" if deployed else stuck if stored else "ahead", deployed))
        stages.append(_measured(record, "Profiled", record.latency_profile, "latency_table"))
    stages.append(_measured(record, "Scored", record.family_friendly, "family_friendly_score"))
    if cancelled:
        return [*(one for one in stages if one.state == "done"), Stage("Cancelled", "stopped", reached[Status.FAILED])]
    ends = [("Retired", Status.INACTIVE), *([] if record.hosted else [("Torn down", Status.TORNDOWN)])]
    return stages + [Stage(name, "done" if end in reached else "ahead", reached.get(end)) for name, end in ends]


def _measured(record: Record, name: str, result: Dated | None, asset: str) -> Stage:
    if result:
        return Stage(name, "done", result.timestamp)
    if asset in record.measurement_errors:
        return Stage(name, "failed")
    return Stage(name, "now" if record.status == Status.DEPLOYED else "ahead")
