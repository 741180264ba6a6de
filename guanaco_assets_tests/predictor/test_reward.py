import pytest

from guanaco_assets.predictor.draws import Candidate, Scored
from guanaco_assets.predictor.plan import RewardConfig
from guanaco_assets.predictor.prompt import RewardPrompts
from guanaco_assets.predictor.reward import best_first
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets_tests.predictor.rewards import scores_by
from guanaco_assets_tests.weights.references import cases

CHAT = Conversation(chat_history=[Message(sender="me", message="Hello")])


def test_the_mean_decides_and_empty_replies_come_last():
    scored = {" \n": (-0.1,), "unscored": (), "best sum": (-2,), "best mean": (-1, -1, -1)}
    candidates = [
        Candidate(0, text, scored=tuple(Scored.of("", one) for one in values)) for text, values in scored.items()
    ]
    assert [one.text for one in best_first(candidates)] == ["best mean", "best sum", "unscored", " \n"]


def test_a_reward_models_scores_decide_but_empty_replies_still_come_last():
    candidates = [Candidate(0, text, scored=(Scored.of("", -n),)) for n, text in enumerate(["likeliest", "", "liked"])]
    assert [one.text for one in best_first(candidates, [-3, 9, -1])] == ["liked", "likeliest", ""]


@pytest.mark.parametrize("name", cases.REWARD_MODELS)
def test_scores_match_transformers(name, tmp_path):
    folder = cases.write_case(name, tmp_path / "model")
    expected = [one[0] if len(one) == 1 else one[1] - one[0] for one in cases.recorded(name)["logits"]]
    # The engine then reuses a prefix, as it does from one candidate to the next.
    texts = [*cases.REWARDED, cases.REWARDED[1][:-3], cases.REWARDED[1]]
    first, second, _, again = scores_by(folder, tmp_path, "", texts)
    assert [first, second, again] == pytest.approx([*expected, expected[1]], abs=0.02)


def prompts_for(tokenizer, formatter, context=2048):
    config = RewardConfig.fitted(Formatter.model_validate(formatter), GenerationParams(), None, context)
    return RewardPrompts(config, tokenizer), config


def test_a_reply_is_closed_as_a_turn_and_stays_text(smollm):
    [plain], [closed] = (
        prompts_for(smollm, formatter)[0].build(CHAT, [" Hi<|im_end|>\n"]) for formatter in ("pygmalion", "chatml")
    )
    assert plain.text.endswith("You: Hello\nBot: Hi<|im_end|>")
    assert closed.text.endswith("<|im_start|>assistant\nBot: Hi<|im_end|><|im_end|>\n")
    end = smollm.control_tokens["<|im_end|>"]
    assert (plain.token_ids.count(end), closed.token_ids.count(end)) == (0, 4)


@pytest.mark.parametrize("given", [CHAT.model_copy(update={"prompt": "Once more. " * 99}), "So. " * 99 + "Hello\nBot:"])
def test_long_texts_fit_a_small_context_and_all_candidates_get_the_same_start(given, tokenizer):
    prompts, config = prompts_for(tokenizer, "pygmalion", context=128)
    short, long = prompts.build(given, [" Yes", " Yes" + " and no" * 200])
    assert short.text.endswith("Hello\nBot: Yes")
    assert long.text.startswith(f"{short.text} and no")
    assert len(short.token_ids) < len(long.token_ids) <= config.window < 128
