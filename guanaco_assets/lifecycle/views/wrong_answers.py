"""A few of the cases that a model got wrong, for its owner."""

from itertools import islice
from typing import NamedTuple

from guanaco_assets.lifecycle.setups import current_setup, settings_for
from guanaco_assets.lifecycle.views.comparison.differences import fitted_turns, on_a_page
from guanaco_assets.registry.evaluations import CORRECTNESS
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.results import SCORE
from guanaco_assets.submission.setup import CONVERSATIONS

_SHOWN = 10


class WrongAnswer(NamedTuple):
    id: str
    messages: list[dict[str, str]]
    reply: str
    note: str


def wrong_answers(registry: Transaction, settings: Settings, submission_id: str) -> list[WrongAnswer]:
    settings = settings_for(registry, settings, registry.submissions.among([submission_id]), CORRECTNESS)
    setup = current_setup(registry, settings, CORRECTNESS)
    if not (cases := registry.measurements.cases(submission_id, CORRECTNESS, setup)):
        return []
    ids = list(islice((key for key, score in cases.scores[SCORE].items() if score < 1), _SHOWN))
    version = setup.get(CONVERSATIONS, "")
    asked, replies = registry.replies.conversations(version, ids), registry.replies.shown(submission_id, version, ids)
    return [
        WrongAnswer(
            key,
            fitted_turns(as_messages(Conversation.model_validate(asked[key])), on_a_page),
            on_a_page(replies[key]),
            on_a_page(cases.texts[key]["note"]),
        )
        for key in ids
        if key in replies
    ]
