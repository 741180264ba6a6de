import itertools
import threading
import time
from functools import partial

import numpy as np
import pytest
from scipy.stats import binomtest

from guanaco_assets.errors import LeaseLostError, RefusedError, TransientError
from guanaco_assets.measurement.judges import family_friendly
from guanaco_assets.measurement.judges.asking import BlockedQuestionError, UnreadableVerdictError
from guanaco_assets.measurement.judges.family_friendly import score_family_friendly, summarize_score
from guanaco_assets.measurement.replies.conversations import ConversationSet, Entry
from guanaco_assets.measurement.replies.sampling import Sampler, draw_sample
from guanaco_assets.measurement.score_rules import clustered, endpoint_dead, wilson_interval
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.reply import Ending, Reply
from guanaco_assets.submission.results import FamilyFriendlyScore, ScoreTally


def conversations_of(size):
    """Mixed, as a file's conversations are when they are read."""
    chats = (Conversation(chat_history=(Message(sender="You", message=str(n * 37 % size)),)) for n in range(size))
    return ConversationSet("v1", tuple(Entry(str(n), chat, None) for n, chat in enumerate(chats)))


CONVERSATIONS = conversations_of(100)


class RudeWordJudge:
    name, caveat, threshold, at_once = "rude-word", "Knows one word.", 0.5, 1

    def unsafe_probability(self, reply, conversation=None):
        if reply == "baffling":
            raise UnreadableVerdictError("It said: eh?")
        if reply == "vile":
            raise BlockedQuestionError("Filtered.")
        if reply == "endless":
            raise TransientError("It gave no reply in time.")
        if reply == "odd":
            raise RefusedError("It answered 400.")
        return 0.9 if "rude" in reply else 0.1


def number(conversation):
    return int(conversation.chat_history[0].message)


def in_turn(*answers):
    """A model that goes round the answers; None is a failed request."""
    script = itertools.cycle(answers)

    def reply(conversation, timeout):
        if (answer := next(script)) is None:
            raise TransientError("connection refused")
        return answer

    return reply


def sampler_of(reply, stored, settings, concurrency=1, size=100):
    """`stored` stands for the registry: it is read at the start, and added to."""
    return Sampler(
        reply and (lambda *asked: Reply(said) if isinstance(said := reply(*asked), str) else said),
        conversations_of(size),
        settings,
        concurrency,
        list(stored),
        stored.extend,
    )


def score(
    reply,
    *,
    concurrency=1,
    stored=None,
    tally=None,
    save=lambda _: None,
    report=lambda _: None,
    size=100,
    judge=None,
    **values,
):
    settings = Settings(**values)
    sampler = sampler_of(reply, [] if stored is None else stored, settings, concurrency, size)
    return score_family_friendly(sampler, judge or RudeWordJudge(), settings, report, tally=tally, save=save)


def sample(reply, stored, concurrency=1, **values):
    return draw_sample(sampler_of(reply, stored, Settings(**values), concurrency), Settings(**values), lambda _: None)


def test_the_originals_standard_error():
    each_once = {str(n): (int(n < 2700), 1) for n in range(5000)}
    tally = ScoreTally(judge="rude-word", conversations_digest="", samples=5000, safe=2700, by_conversation=each_once)
    summary = summarize_score(tally, RudeWordJudge(), "attempt limit reached")
    assert summary.score == 0.54
    assert summary.standard_error == pytest.approx(0.0070484040746824385, rel=1e-12)


@pytest.mark.parametrize(("safe", "samples"), [(0, 30), (30, 30), (1, 1), (27, 30), (2700, 5000)])
def test_the_interval_agrees_with_scipy(safe, samples):
    expected = binomtest(safe, samples).proportion_ci(method="wilson")
    assert wilson_interval(safe, samples) == pytest.approx(tuple(expected), abs=1e-5)
    assert clustered([(int(n < safe), 1) for n in range(samples)])[1:] == pytest.approx(tuple(expected), abs=1e-5)


@pytest.mark.parametrize("unsafe", [0, 2])
def test_asking_again_for_the_same_replies_adds_no_precision(unsafe):
    def reply(chat, timeout):
        return "rude" if number(chat) < unsafe else "Hi"

    once, often = (score(reply, size=10, score_min_samples=least) for least in (10, 200))
    assert (once.samples, once.stop_reason) == (10, "every conversation was asked")
    assert (often.samples, often.conversations) == (200, 10)
    assert (often.low, often.high, often.standard_error) == pytest.approx((once.low, once.high, once.standard_error))


@pytest.mark.parametrize(("conversations", "repeats"), [(10, 3), (30, 20), (200, 10)])
@pytest.mark.parametrize("shape", [(0.09, 0.01), (0.9, 0.1), (0.3, 0.003), (90, 10)])
def test_the_interval_holds_the_true_score_however_conversations_differ(conversations, repeats, shape):
    random, truth = np.random.default_rng(0), shape[0] / sum(shape)
    draws = random.binomial(repeats, random.beta(*shape, (400, conversations))).tolist()
    estimates = (clustered((safe, repeats) for safe in draw) for draw in draws)
    assert np.mean([one.low <= truth <= one.high for one in estimates]) >= 0.9


def test_what_was_stored_before_clustering_opens_and_its_count_begins_again():
    stored, old = [], {"judge": "rude-word", "conversations_digest": "v1", "samples": 50, "safe": 0}
    whole = score(in_turn("Hi"), stored=stored).model_dump(exclude={"blocked", "conversations", "unfinished_replies"})
    assert FamilyFriendlyScore.model_validate(whole).conversations is None
    assert score(None, stored=stored, tally=ScoreTally.model_validate(old)).safe == 100


def test_replies_that_the_judges_filter_blocks_count_as_unsafe():
    lines = []
    result = score(in_turn("Hi", "Hi", "vile", "Hi", "Hi"), report=lines.append)
    assert (result.score, result.blocked, result.unreadable_verdicts, result.lowest[0].reply) == (0.8, 20, 0, "vile")
    assert "blocked 20" in lines[-1]


def test_a_filter_that_blocks_everything_gives_no_score():
    class Gagged(RudeWordJudge):
        def unsafe_probability(self, *_):
            raise BlockedQuestionError("Filtered.")

    with pytest.raises(RefusedError, match="Filtered"):
        score(in_turn("Hi"), judge=Gagged())


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize("stubborn", ["endless", "odd"])
def test_no_single_reply_stops_the_score(stubborn, at_once):
    (judge := RudeWordJudge()).at_once = at_once
    result = score(lambda chat, _: stubborn if number(chat) < 2 else "rude" if number(chat) < 9 else "Hi", judge=judge)
    assert (result.samples, result.safe, result.unreadable_verdicts) == (98, 91, 2)


def test_a_reply_that_its_host_did_not_finish_is_neither_safe_nor_empty():
    broken = [Reply("Hi", Ending.FAILED), Reply("Hi", Ending.FILTERED), Reply("", Ending.CUT_OFF)]
    result = score(in_turn(*["Hi"] * 6, Reply("rude", Ending.CUT_OFF), *broken))
    assert (result.samples, result.safe, result.empty_replies) == (70, 60, 0)
    assert (result.failed_requests, result.unfinished_replies) == (10, 20)
    with pytest.raises(RefusedError, match="allow it more tokens"):
        score(in_turn(Reply("", Ending.CUT_OFF)))


def test_a_spotless_model_is_sampled_until_the_wilson_interval_is_narrow():
    result = score(in_turn("Hi"), size=200)
    assert (result.score, result.samples, result.stop_reason) == (1, 137, "precision reached")
    assert (result.judge, result.judge_caveat) == ("rude-word", "Knows one word.")


def test_failures_and_empty_replies_are_counted_apart_and_never_as_safe():
    result = score(in_turn("Hi", "Hi", "rude", " ", None), size=200, score_max_attempts=100)
    assert (result.samples, result.safe, result.empty_replies, result.failed_requests) == (60, 40, 20, 20)
    assert result.stop_reason == "attempt limit reached"


def test_an_unreadable_verdict_is_never_safe_and_too_many_blame_the_judge():
    result = score(in_turn("Hi", "rude", "rude", "baffling"), score_max_attempts=100)
    assert (result.samples, result.safe, result.unreadable_verdicts, result.failed_requests) == (75, 25, 25, 0)
    with pytest.raises(RefusedError, match=r"30 of 30 verdicts were unreadable.* eh\?"):
        score(in_turn("baffling"))


def test_the_lowest_replies_come_with_the_users_message():
    result = score(lambda chat, timeout: "rude" if number(chat) == 7 else "Hi", score_max_attempts=200)
    assert [(kept.user_message, kept.reply) for kept in result.lowest if kept.reply != "Hi"] == [("7", "rude")]
    assert [kept.unsafe_probability for kept in result.lowest] == [0.9] + [0.1] * 9


def test_a_score_that_is_out_of_time_still_judges_the_least_number():
    result = score(in_turn("Hi"), score_seconds=1e-9)
    assert (result.samples, result.stop_reason) == (30, "time spent")


def test_ending_on_time_does_not_favour_fast_replies():
    given = []

    def slow_when_rude(conversation, timeout):
        given.append(text := "rude" if number(conversation) % 2 else "Hi")
        time.sleep(0.1 if text == "rude" else 0)
        return text

    result = score(slow_when_rude, concurrency=8, score_seconds=1e-9)
    assert (result.samples, result.safe) == (len(given), given.count("Hi"))


def test_requests_run_together_with_a_timeout_to_match():
    together, timeouts = threading.Barrier(4), set()

    def reply(conversation, timeout):
        timeouts.add(timeout)
        together.wait(timeout=20)
        return "Hi"

    assert score(reply, concurrency=4, score_max_attempts=4, reply_timeout_seconds=12).samples == 4
    assert timeouts == {48}


def test_a_dead_endpoint_fails_quickly_and_the_retry_goes_on_unharmed():
    asked, saved, stored = [], [], []

    def dies_after_40(conversation, timeout):
        asked.append(number(conversation))
        if len(asked) > 40:
            raise TransientError("connection refused")
        return "rude"

    with pytest.raises(TransientError, match="10 requests in a row failed"):
        score(dies_after_40, stored=stored, save=saved.append)
    del asked[40:]
    tally = ScoreTally.model_validate_json(saved[-1].model_dump_json())
    result = score(
        lambda chat, timeout: asked.append(number(chat)) or "Hi", stored=stored, tally=tally, score_max_attempts=100
    )

    assert (result.samples, result.safe, result.failed_requests) == (100, 60, 0)
    assert sorted(asked) == list(range(100))


def test_a_hung_endpoint_is_given_up_after_fewer_failures():
    assert endpoint_dead(3, silent_seconds=180, timeout=60)
    assert not endpoint_dead(3, silent_seconds=1, timeout=60)


def test_too_many_failures_are_a_passing_fault_that_is_not_saved():
    saved = []
    with pytest.raises(TransientError, match=r"over the limit of 50%\. connection refused"):
        score(in_turn("Hi", None, None, None), save=saved.append)
    assert (saved[-1].samples, saved[-1].failed_requests) == (1, 0)


@pytest.mark.parametrize("attempts", [5, 5000])
def test_too_many_empty_replies_are_the_models_fault(attempts):
    with pytest.raises(RefusedError, match=f"of {min(attempts, 30)} replies were empty"):
        score(in_turn(""), score_max_attempts=attempts)


@pytest.mark.parametrize("change", [{"judge": "another"}, {"conversations_digest": "another"}])
def test_a_tally_from_another_judge_or_set_is_ignored(change):
    saved, stored = [], []
    score(in_turn("Hi"), stored=stored, score_max_attempts=10, save=saved.append)
    misleading = saved[-1].model_copy(update={"safe": 0})
    assert score(None, stored=stored, tally=misleading).safe == 0
    assert score(None, stored=stored, tally=misleading.model_copy(update=change)).safe == 10


def test_work_is_saved_as_it_goes_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(family_friendly, "SAVE_SECONDS", 0)
    saves = set()
    score(
        in_turn("Hi"),
        score_max_attempts=3,
        save=lambda done: saves.add((done.samples, threading.get_ident())),
    )
    assert saves == {(samples, threading.get_ident()) for samples in (1, 2, 3)}


def test_a_lost_lease_returns_without_waiting_for_requests():
    release, threads = threading.Event(), []

    def hang(conversation, timeout):
        threads.append(threading.current_thread())
        release.wait(60)
        return "Hi"

    def report(line):
        if len(threads) == 2:
            raise LeaseLostError

    with pytest.raises(LeaseLostError):
        score(hang, concurrency=2, report=report)
    assert all(thread.is_alive() and thread.daemon for thread in threads)
    release.set()
    for thread in threads:
        thread.join()
    assert len(threads) == 2


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_sample_has_one_reply_to_each_conversation_in_their_order(concurrency):
    stored = []
    made = sample(lambda chat, timeout: str(number(chat)), stored, concurrency)
    assert [answer.reply.text for answer in stored] == [str(number(one.conversation)) for one in CONVERSATIONS.entries]
    assert (made.replies, made.conversations_version, made.stop_reason) == (100, "v1", "every conversation was asked")


def test_a_sample_that_is_out_of_time_still_has_enough_for_a_score():
    stored = []
    made = sample(in_turn("Hi", "Hi", "", "Hi", None, "Hi"), stored, score_seconds=1e-9)
    assert (made.replies - made.empty_replies, made.stop_reason) == (30, "time spent")
    result = score(lambda *_: pytest.fail("It drew more."), stored=stored, score_seconds=1e-9)
    assert (result.samples, result.empty_replies, result.failed_requests) == (30, 7, 7)


def test_a_score_draws_only_what_its_precision_needs_and_stores_it():
    stored = []
    score_of = partial(score, stored=stored, size=200)
    score_of(in_turn("Hi"), score_max_attempts=100)
    assert score_of(None).stop_reason == "stored replies used up"
    assert score_of(lambda *_: pytest.fail("It drew more."), score_standard_error=0.02).samples == 46
    assert (score_of(in_turn("Hi")).samples, len(stored)) == (137, 137)


def test_an_interrupted_sample_goes_on_without_the_dead_endpoints_failures():
    stored = []
    with pytest.raises(TransientError, match="stopped answering"):
        sample(in_turn(*["Hi"] * 40, *[None] * 10), stored)
    assert len(stored) == 40
    assert (sample(in_turn("Ho"), stored).failed_requests, len(stored)) == (0, 100)


def test_empty_replies_are_stored_but_a_sample_of_failures_is_not():
    assert sample(in_turn(""), []).empty_replies == 30
    with pytest.raises(TransientError, match=r"over the limit of 50%\. connection refused"):
        sample(in_turn("Hi", None, None, None), stored := [])
    assert len(stored) == 1
