"""Holds a model's stored replies to the conversations' expected answers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, stored_answers
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.views.words import correctness_lines
from guanaco_assets.measurement.replies.conversations import ConversationSet, current_set
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.registry import evaluations
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Ending, Reply
from guanaco_assets.submission.results import SCORE, Cases, Correctness, Scored
from guanaco_assets.submission.setup import EXPECTED

NO_EXPECTED = (
    "No conversation has `expected`, so correctness is not scored. "
    'Give each case its answer, as in "expected": "Oslo", in your conversations file.'
)
_MOST_CATEGORIES = 50
_OTHER = "(all others)"


def score_answers(conversations: ConversationSet, answers: Sequence[Answer]) -> tuple[Correctness, Cases]:
    """A conversation is one case. If the file repeats it, the case's score is the share of its lines that are right."""
    replies: dict[int, Reply] = {}  # By line. A small set is asked more than once.
    for position, given, _ in answers:
        if given and given.ending not in (Ending.FAILED, Ending.FILTERED):  # Those say nothing of the model.
            replies.setdefault(position % len(conversations.entries), given)
    lines: dict[str, list[bool]] = defaultdict(list)
    notes, categories, cut_off = {}, {}, set()
    for place, entry in enumerate(conversations.entries):
        if not (entry.expected and (reply := replies.get(place))):
            continue
        try:
            miss = entry.expected.miss(reply)
        except ValueError as fault:
            raise RefusedError(f"The case {entry.id} cannot be scored: {fault}.") from None
        lines[entry.id].append(miss is None)
        if entry.category:
            categories[entry.id] = entry.category
        if miss:
            notes[entry.id] = {"note": miss}
            if reply.ending is Ending.CUT_OFF:
                cut_off.add(entry.id)
    unanswered = {entry.id for entry in conversations.entries if entry.expected} - lines.keys()
    if not lines:
        raise RefusedError(f"None of the {len(unanswered):,} cases that have an expected answer got a reply.")
    scores = {key: fmean(right) if right[1:] else int(right[0]) for key, right in lines.items()}
    found = Correctness(
        **vars(_scored(list(scores.values()))),
        unanswered=len(unanswered),
        cut_off=len(cut_off),
        categories=_by_category(scores, categories),
    )
    return found, Cases({SCORE: scores}, notes)


def _scored(scores: Sequence[float]) -> Scored:
    from guanaco_assets.arena.paired import mean_of  # Brings SciPy.

    return Scored(**mean_of(scores)._asdict())


def _by_category(scores: Mapping[str, float], categories: Mapping[str, str]) -> dict[str, Scored]:
    """The smallest share one row if there are many, so that the record stays small."""
    largest = dict(Counter(categories.values()).most_common(_MOST_CATEGORIES))
    groups = defaultdict(list)
    for key, name in categories.items():
        groups[name if name in largest else _OTHER].append(scores[key])
    return {name: _scored(groups[name]) for name in sorted(groups)}


def _measure(step: Step) -> Outcome:
    conversations, sample = ensure_replies(step)
    if not conversations.expected_version:
        raise RefusedError(NO_EXPECTED)
    step.begin("scoring its answers")
    found, cases = score_answers(conversations, stored_answers(step, conversations))
    step.log(f"Correctness: {' '.join(correctness_lines(found))}")
    return Outcome(found.model_dump(), {}, {**sample.setup, EXPECTED: conversations.expected_version}, cases)


def _why_not(settings: Settings) -> str | None:
    with suppress(RefusedError, OSError):  # The asset itself then names the file's fault.
        return None if current_set(settings.conversations_file).expected_version else NO_EXPECTED
    return None if settings.conversations_file else NO_EXPECTED


def require_expected(settings: Settings) -> None:
    """A requirement on an asset that is never made would keep every model waiting."""
    if any(one.source == evaluations.CORRECTNESS for one in settings.requirements) and _why_not(settings):
        raise RefusedError(
            "GUANACO_REQUIRE asks for correctness, but no conversation has `expected`. "
            "Name a file that has some in GUANACO_CONVERSATIONS_FILE."
        )


CORRECTNESS = Evaluation(
    evaluations.CORRECTNESS,
    "The share of the model's stored replies that meet their conversation's `expected`. It needs no judge and no GPU.",
    _measure,
    job="score",
    reads_replies=True,
    for_hosted=True,
    why_not=_why_not,
)
