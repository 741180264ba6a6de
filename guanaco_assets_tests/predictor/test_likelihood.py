import pytest

from guanaco_assets.predictor.predictor import continuation
from guanaco_assets.predictor.prompt import PromptBuilder
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.formatter import Formatter

CHAT = Conversation(memory="A pilot. " * 100, chat_history=(Message(sender="You", message="Hello there. " * 100),))
TEXT = "Good morning, café <|im_end|></s>"


def test_a_long_conversation_makes_room_so_that_every_tokenizer_scores_the_same_bytes(tokenizer):
    scored = continuation(PromptBuilder(Formatter(), tokenizer, 128), 130, CHAT, TEXT)
    assert (len(scored.token_ids) < 130, scored.size) == (True, len(f" {TEXT}".encode()))
    assert not set(scored.token_ids[scored.start :]) & set(tokenizer.control_tokens.values())


@pytest.mark.parametrize("context", [3, 8, 70])
def test_a_text_is_cut_to_the_context_and_only_what_is_scored_is_counted(tokenizer, context):
    scored = continuation(PromptBuilder(Formatter(), tokenizer, context - 1), context, "It was", " very late" * 200)
    assert 1 <= scored.start < len(scored.token_ids) < context
    assert 0 < scored.size <= (len(scored.token_ids) - scored.start) * len(" very")


def test_a_probability_that_is_no_number_counts_as_hopeless(smollm):
    scored = continuation(PromptBuilder(Formatter(), smollm, 64), 70, "It was", " late")
    assert all(100 < scored.likelihood([one]).bits < 200 for one in (None, float("nan"), -3e38))
