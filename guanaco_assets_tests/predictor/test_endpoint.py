"""The engines' contract: the predict worker, on each real engine and the real model."""

import asyncio
import http.client
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.latency.disturbance import interference
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.reply import BACKGROUND, Ending
from guanaco_assets.submission.results import Workload
from guanaco_assets_tests.predictor.endpoints import (
    ID,
    PREDICT,
    SERVICE,
    openai_client,
    running,
    stored_plan,
    wait_until,
)
from guanaco_assets_tests.predictor.engines import ENGINES, LLAMA_SERVER, VLLM_BLOCK

pytestmark = [
    # The openai package calls its own route for raw completions deprecated.
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),
    pytest.mark.xdist_group("endpoint"),
]

WINDOW, OUTPUT = 2 * VLLM_BLOCK + 1, 512
FRANCE, QUESTION = "The capital of France is", "What is the capital of France?"
CHAT = [{"role": "system", "content": "You answer briefly."}, {"role": "user", "content": QUESTION}]
COMPLETIONS, CHATS = "/v1/completions", "/v1/chat/completions"
# The likeliest next tokens, with log-probabilities from transformers on the unquantized model.
AFTER_FRANCE = {" Paris": -0.76, " the": -1.33, " located": -2.49, " called": -4.04, " Le": -4.2, " a": -4.77}


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def endpoint(engine, model_folder, tmp_path_factory):
    work = tmp_path_factory.mktemp("endpoint")
    sizes = {"max_input_tokens": WINDOW, "max_output_tokens": OUTPUT, "best_of": 2}
    with running(stored_plan(model_folder, work, "chatml", engine=engine, temperature=0, **sizes), work) as endpoint:
        yield endpoint
    shutil.rmtree(work)


@pytest.fixture(scope="module")
def client(endpoint):
    with openai_client(endpoint.url) as client:
        yield client


def texts(answer):
    return [choice["text"] for choice in answer["choices"]]


def test_the_openai_package_gets_sensible_replies(client):
    assert [model.id for model in client.models.list()] == [ID]
    (choice,) = client.chat.completions.create(model=ID, messages=CHAT, max_completion_tokens=10).choices
    assert "Paris" in choice.message.content
    assert choice.message.content == choice.message.content.strip()
    assert client.completions.create(model=ID, prompt=[FRANCE], max_tokens=1).choices[0].text == " Paris"


def test_the_profiler_learns_the_slots_and_sees_requests_that_are_not_its_own(endpoint, client):
    profiler = CompletionsClient(endpoint.url, Workload(input_tokens=1, output_tokens=1, best_of=1), None)
    before = asyncio.run(profiler.load())
    client.completions.create(model=ID, prompt=[FRANCE], max_tokens=1)
    client.chat.completions.create(model=ID, messages=CHAT, max_completion_tokens=1)
    assert before.slots == 4
    assert interference(before, asyncio.run(profiler.load())) == "the endpoint answered 1 other request"


def test_requests_that_wait_for_slots_are_answered_in_turn(endpoint):
    answered = []

    def keep_asking(client):
        while len(answered) < 32:
            endpoint.complete(prompt=FRANCE, n=4, max_tokens=2, top_k=2)  # Older builds fail on a stray byte.
            answered.append(client)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(keep_asking, range(8)))
    assert min(map(answered.count, range(8))) >= 3


def test_kserve_answers_conversations_and_texts_in_order(endpoint):
    conversation = {"memory": "You answer briefly.", "chat_history": [{"sender": "me", "message": QUESTION}]}
    body = {"instances": [conversation, "Paris, France\nRome, Italy\nBerlin,"]}
    first, second = endpoint.call("POST", "/v1/models/GPT-J-6B-lit-v2:predict", json=body).json()["predictions"]
    assert "Paris" in first
    assert second == "Germany"
    assert endpoint.call("GET", f"/v1/models/{SERVICE}").json() == {"name": SERVICE, "ready": True}


def test_the_client_that_chats_go_through(endpoint):
    conversation = Conversation(chat_history=[Message(sender="me", message=QUESTION)])
    with EndpointClient(endpoint.url, SERVICE) as right, EndpointClient(endpoint.url, "other") as wrong:
        assert right.healthy(300)
        assert "Paris" in right.reply(conversation, 300).text
        with pytest.raises(TransientError, match=f"404: No such model.*{SERVICE}"):
            wrong.reply(conversation, 300)


def test_an_exchange_shows_the_prompt_as_it_was_cut(endpoint):
    history = [Message(sender="me", message=text) for text in ("Forgotten. " + "So it goes. " * 50, QUESTION)]
    with EndpointClient(endpoint.url, SERVICE) as right, EndpointClient(endpoint.url, "other") as wrong:
        exchange = asyncio.run(right.exchange(Conversation(chat_history=history), 300))
        with pytest.raises(RefusedError, match="404: No such model"):
            asyncio.run(wrong.exchange(Conversation(chat_history=history), 300))
    assert f"{QUESTION}<|im_end|>" in exchange.model_input
    assert "Forgotten" not in exchange.model_input
    assert exchange.reward_input == exchange.model_input
    assert "Paris" in exchange.reply.text
    assert exchange.reply.ending in (Ending.FINISHED, Ending.CUT_OFF)
    assert exchange.reply.tokens.prompt > exchange.reply.tokens.completion > 0


def test_a_streamed_chat_adds_up_to_the_whole_one(client):
    asked = {"model": ID, "messages": CHAT, "extra_body": {"best_of": 1}, "max_tokens": 6}
    whole = client.chat.completions.create(**asked)
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta" and event.delta]
        streamed = stream.current_completion_snapshot
    assert len(deltas) > 1
    assert "".join(deltas) == whole.choices[0].message.content
    assert streamed.choices[0].message.role == "assistant"
    assert streamed.usage == whole.usage


@pytest.mark.parametrize(("n", "best_of"), [(1, 1), (3, 3), (2, 4)])
def test_a_stream_ends_each_choice_once_and_counts_all_candidates(client, n, best_of):
    *chunks, last = client.completions.create(
        model=ID,
        prompt="1, 2, 3,",
        n=n,
        best_of=best_of,
        max_tokens=3,
        stream=True,
        stream_options={"include_usage": True},
    )
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert {choice.index for choice in choices} == set(range(n))
    for index in range(n):
        mine = [choice for choice in choices if choice.index == index]
        assert "".join(choice.text for choice in mine) == " 4,"
        assert [choice.finish_reason for choice in mine] == [None] * (len(mine) - 1) + ["length"]
        assert (len(mine) > 1) == (n == best_of)
    assert (last.choices, last.usage.completion_tokens) == ([], 3 * best_of)


def test_usage_and_metrics_count_the_prompt_once_and_every_candidate(endpoint):
    def counted():
        kinds = [endpoint.metric("guanaco_tokens_total", kind=kind) for kind in ("prompt", "completion")]
        return [*kinds, endpoint.metric("guanaco_request_seconds_count", route="completions", status="200")]

    before = counted()
    answer = endpoint.complete(prompt=FRANCE, best_of=3, max_tokens=2)
    assert len(answer["choices"]) == 1
    assert answer["usage"] == {"prompt_tokens": 5, "completion_tokens": 6, "total_tokens": 11}
    assert [now - then for now, then in zip(counted(), before, strict=True)] == [5, 6, 1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("prompt", "stop", "expected"),
    [
        ("1, 2, 3,", ["never", ", 5"], (" 4", "stop")),
        ("1, 2, 3,", [*"abcde", "5"], (" 4, ", "stop")),
        ("1, 2, 3,", [" 5, x"], (" 4, 5,", "length")),
        ("<|im_start|>user\nSay hi<|im_end|>\n", "<|im_start|>", ("", "stop")),
        ("<|im_start|>user\nSay hi<|im_end|>\n", "<|im_start|>assistant", ("", "stop")),
        ("<|im_start|>user\nSay hi<|im_end|>\n", ["<|im_start|>user", "\n"], ("assistant", "stop")),
    ],
)
def test_stopping_words(client, prompt, stop, expected, stream):
    answer = client.completions.create(model=ID, prompt=prompt, stop=stop, best_of=1, max_tokens=6, stream=stream)
    choices = [chunk.choices[0] for chunk in (answer if stream else [answer])]
    assert ("".join(choice.text for choice in choices), choices[-1].finish_reason) == expected


def test_a_reply_that_reaches_its_limit_inside_a_possible_stopping_word_keeps_its_text(endpoint):
    asked = {"prompt": "😀 日本語 😀 日本語 😀 日本語 😀", "max_tokens": 3, "best_of": 1}
    assert texts(endpoint.complete(**asked, stop=[" 日本x"])) == [" 日"]


def test_the_submissions_stopping_words_apply_unless_a_request_has_its_own(endpoint):
    asked = {"prompt": "a\nb\nc\nd\ne", "best_of": 1, "max_tokens": 2}
    assert texts(endpoint.complete(**asked)) == [""]
    assert texts(endpoint.complete(**asked, stop=[])) == ["\nf"]


def test_ignore_eos_lifts_the_submissions_stopping_words(endpoint):
    answer = endpoint.complete(prompt="a\nb\nc\nd\ne", best_of=1, max_tokens=4, ignore_eos=True, stop=None)
    assert (texts(answer), answer["usage"]["completion_tokens"]) == (["\nf\ng"], 4)


def test_a_seed_of_minus_one_is_none_and_a_top_k_of_zero_is_off(endpoint):
    def drawn(seed):
        asked = {"prompt": FRANCE, "n": 4, "max_tokens": 1, "temperature": 2, "top_k": 0, "stop": []}
        return sorted(texts(endpoint.complete(**asked, seed=seed)))

    assert drawn(7) == drawn(7)
    assert len({tuple(drawn(-1)) for _ in range(3)}) > 1


def test_a_last_message_goes_on_where_it_ended(client):
    begun = [{"role": "user", "content": "Count to ten."}, {"role": "assistant", "content": "One, two, three, four,"}]
    more = {"continue_final_message": True, "best_of": 1}
    asked = {"model": ID, "messages": begun, "max_tokens": 3, "extra_body": more}
    streamed = "".join(one.choices[0].delta.content for one in client.chat.completions.create(**asked, stream=True))
    assert client.chat.completions.create(**asked).choices[0].message.content == streamed == " five, six"


def test_echo_scores_each_of_several_prompts_as_lm_eval_asks(endpoint):
    words = [" Paris", " located", " Le"]
    answer = endpoint.complete(
        prompt=[FRANCE + word for word in words], echo=True, logprobs=1, max_tokens=1, stop=[" ", ","]
    )
    assert [(one["index"], one["text"][: len(FRANCE)]) for one in answer["choices"]] == [(n, FRANCE) for n in range(3)]
    for word, choice in zip(words, answer["choices"], strict=True):
        scored = choice["logprobs"]
        # The last is the one written, even if it is a stopping word.
        assert "".join(scored["tokens"][:-1]) == FRANCE + word
        assert (scored["token_logprobs"][0], scored["text_offset"][:2]) == (None, [0, 3])
        assert scored["token_logprobs"][-2] == pytest.approx(AFTER_FRANCE[word], abs=0.3)
        assert max(scored["top_logprobs"][-2], key=scored["top_logprobs"][-2].get) == " Paris"
    only = endpoint.complete(prompt="In 日本語", echo=True, logprobs=0, max_tokens=0)
    assert (texts(only), only["usage"]["completion_tokens"]) == (["In 日本語"], 0)
    assert all(-40 < one <= 0 for one in only["choices"][0]["logprobs"]["token_logprobs"][1:])


def test_json_fits_its_schema_though_the_submission_stops_at_a_line_break(client):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema | {"additionalProperties": False}}}
    answer = client.chat.completions.create(model=ID, messages=CHAT, response_format=form, max_tokens=40)
    assert json.loads(answer.choices[0].message.content) == {"city": "Paris"}


def test_best_of_picks_what_the_model_finds_likeliest(endpoint):
    gaps = []
    for seed in (0, 10, 20):
        asked = {"prompt": FRANCE, "max_tokens": 1, "temperature": 3, "top_k": 5, "seed": seed, "stop": []}
        drawn = {text: AFTER_FRANCE[text] for text in texts(endpoint.complete(**asked, n=4))}
        (best,) = texts(endpoint.complete(**asked, best_of=4))
        assert drawn[best] > max(drawn.values()) - 0.3  # Quantizing moves a log-probability by less.
        gaps.append(drawn[best] - min(drawn.values()))
    assert max(gaps) > 1


def test_a_full_window_is_read_once_and_every_candidate_gets_all_its_tokens(endpoint, engine):
    before = endpoint.tokens_read()
    answer = endpoint.complete(prompt=list(range(1000, 1000 + WINDOW)), n=3, max_tokens=4, ignore_eos=True, stop=[])
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (WINDOW, 3 * 4)
    # Older builds of llama.cpp add the one prefill to their metric for every candidate.
    if engine != LLAMA_SERVER:
        # In vLLM each candidate reads what follows the last whole block: here, one token.
        assert WINDOW <= endpoint.tokens_read() - before <= WINDOW + 2


def test_a_conversations_next_turn_reuses_the_prefix(endpoint):
    opening = list(range(2000, 2000 + VLLM_BLOCK))
    endpoint.complete(prompt=[*opening, 5], max_tokens=1)
    before = endpoint.tokens_read()
    endpoint.complete(prompt=[*opening, 6, 7, 8], max_tokens=1)
    assert 3 <= endpoint.tokens_read() - before <= 2 * 3


def test_the_temperature_comes_before_top_p_and_min_p(endpoint):
    asked = {"prompt": FRANCE, "max_tokens": 1, "n": 4, "top_k": 5, "temperature": 2, "stop": []}
    for cut in ({"top_p": 0.25}, {"min_p": 0.95}):
        assert set(texts(endpoint.complete(**asked, **cut))) == {" Paris"}
    # Untempered, " Paris" alone would be more than 0.45 of the five, and " located" under 0.3 of it.
    for cut, other in (({"top_p": 0.45}, " the"), ({"min_p": 0.3}, " located")):
        assert other in {
            text for seed in range(0, 32, 4) for text in texts(endpoint.complete(**asked, **cut, seed=seed))
        }


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_decoding(endpoint, stream):
    def running():
        return endpoint.metric("llamacpp:requests_processing") + endpoint.metric("vllm:num_requests_running")

    before, left = endpoint.steps(), endpoint.metric("guanaco_request_seconds_count", status="499")
    body = {"prompt": "a", "n": 4, "ignore_eos": True, "stop": [], "stream": stream}
    with closing(http.client.HTTPConnection(endpoint.url.removeprefix("http://"))) as connection:
        connection.request("POST", COMPLETIONS, json.dumps(body))
        wait_until(running)
    wait_until(lambda: not running())  # As under load, the engine has something to answer every second.
    assert 0 < endpoint.steps() - before < OUTPUT
    assert endpoint.metric("guanaco_request_seconds_count", status="499") == left + 1
    assert endpoint.metric("guanaco_requests_running") == 0


def test_the_endpoint_says_that_its_engine_works_on_a_reply_that_it_cannot_show_yet(endpoint):
    def progress():
        return asyncio.run(EndpointClient(endpoint.url, SERVICE).progress(300))

    body = {"prompt": "a", "best_of": 4, "ignore_eos": True, "stream": True}
    with closing(endpoint.call("POST", COMPLETIONS, json=body, stream=True)) as response:
        lines = response.iter_lines(chunk_size=1)  # Dropping it would close the connection.
        assert next(lines) == b":"
        before = wait_until(progress)
        wait_until(lambda: progress() != before)


def test_the_frequency_penalty_counts_the_reply_and_not_the_prompt(endpoint):
    asked = {"prompt": "1, 2, 3, 4, 5, 6,", "best_of": 1, "max_tokens": 18, "stop": [], "frequency_penalty": 2}
    (text,) = texts(endpoint.complete(**asked))
    assert text.startswith(" 7,")
    assert not text.startswith(" 7, 8, 9, 10, 11, 1")


@pytest.mark.parametrize(
    "extreme",
    [{"temperature": 1e-40}, {"repetition_penalty": 1e-300}, {"repetition_penalty": 1e300}, {"seed": -(2**63)}],
)
def test_values_beyond_the_engines_floats_still_work(endpoint, extreme):
    (text,) = texts(endpoint.complete(prompt=FRANCE, best_of=1, max_tokens=1, **extreme))
    assert text == " Paris" or (extreme == {"repetition_penalty": 1e-300} and text in f" {FRANCE}")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (COMPLETIONS, {"prompt": "a" * 1_000_000}, 413, "limit of 1 MB"),
        (COMPLETIONS, {"prompt": [5] * (WINDOW + 1)}, 400, f"max_input_tokens is {WINDOW}"),
        (PREDICT, {"instances": ["a " * 300]}, 400, f"max_input_tokens is {WINDOW}"),
        (COMPLETIONS, b"[" * 100_000, 400, "at most 32 deep"),
        (PREDICT, b'{"a":' * 33 + b"1" + b"}" * 33, 400, "at most 32 deep"),
        (COMPLETIONS, b"", 400, "not valid JSON"),
        (COMPLETIONS, b'{"prompt": "\xff"}', 400, "not valid JSON"),
        (COMPLETIONS, [], 400, "JSON object"),
        (COMPLETIONS, {"prompt": "a\ud800"}, 400, "lone surrogate"),
        (CHATS, {"messages": CHAT, "stop": "\udc00"}, 400, "lone surrogate"),
        (PREDICT, {"instances": [{"memory": "\ud800", "chat_history": []}]}, 400, "lone surrogate"),
        (COMPLETIONS, {}, 400, "prompt: is required"),
        (COMPLETIONS, {"prompt": ""}, 400, "prompt is empty"),
        (COMPLETIONS, {"prompt": ["a", 5]}, 400, "prompt: should be a text"),
        (COMPLETIONS, {"prompt": [True]}, 400, "prompt: should be a text"),
        (COMPLETIONS, {"prompt": [49152]}, 400, "from 0 to 49151"),
        (COMPLETIONS, {"prompt": "a", "temperature": float("nan")}, 400, "temperature: should be a finite"),
        (COMPLETIONS, {"prompt": "a", "n": True}, 400, "n: should not be true"),
        (COMPLETIONS, {"prompt": "a", "stop": 5}, 400, "stop: should be a list"),
        (COMPLETIONS, {"prompt": "a", "n": 3, "best_of": 2}, 400, "at least n"),
        (COMPLETIONS, {"prompt": "a", "n": 5, "stream": True}, 400, "at most 4 candidates"),
        (CHATS, {"messages": [{"role": "robot", "content": "a"}]}, 400, "messages.0.role"),
        (CHATS, {"messages": [{"role": "user", "content": None}]}, 400, "content: should be text"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}, 400, "suffix: is not supported"),
        (CHATS, {"messages": CHAT, "tools": [{"name": "f"}]}, 400, "tools: it needs the model's own chat template"),
        (PREDICT, {"instances": [5]}, 400, "should be a mapping"),
        (PREDICT, {"instances": []}, 400, "at least 1 item"),
        ("/v1/models/other:predict", {"instances": ["a"]}, 404, SERVICE),
        ("/v1/embeddings", {}, 404, "Not Found"),
    ],
    ids=lambda given: ascii(given)[:30],
)
def test_a_bad_body_gets_a_clear_refusal(endpoint, path, body, status, words):
    response = endpoint.call("POST", path, data=body if isinstance(body, bytes) else json.dumps(body))
    error = response.json()["error"]
    assert response.status_code == status
    assert words in (error if path.endswith(":predict") else error["message"])


def test_a_body_that_is_not_what_its_header_says_is_refused(endpoint):
    response = endpoint.call("POST", COMPLETIONS, data=b"not compressed", headers={"Content-Encoding": "gzip"})
    assert (response.status_code, "Content-Encoding" in response.text) == (400, True)


def test_the_likelihood_of_a_text_matches_transformers_and_covers_any_character(endpoint):
    with EndpointClient(endpoint.url, SERVICE) as client:
        for word in (" Paris", " located"):
            found = client.likelihood(FRANCE, word, 300)
            assert (-found.bits * math.log(2), found.bytes) == (pytest.approx(AFTER_FRANCE[word], abs=0.2), len(word))
        # Most of these tokens are parts of a character. One that went unscored would cost over 100 bits.
        found = client.likelihood("In Japanese it is", " 日本語", 300)
        assert (2 < found.bits < 40, found.bytes) == (True, 10)
        asked = Conversation(chat_history=(Message(sender="You", message=QUESTION),))
        right, wrong = (client.likelihood(asked, f"It is {city}.", 300) for city in ("Paris", "Tokyo"))
    assert (right.bits + 3 < wrong.bits, right.bytes) == (True, len(" It is Paris."))


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("likelihood", {"after": FRANCE, "text": " Paris"}),
        ("exchange", {"chat_history": [{"sender": "You", "message": QUESTION}]}),
    ],
)
def test_a_measurement_in_the_background_gives_way_to_a_chat(endpoint, verb, body):
    def ask():
        return endpoint.call("POST", f"/v1/models/{SERVICE}:{verb}", json=body, headers=BACKGROUND).status_code

    with closing(http.client.HTTPConnection(endpoint.url.removeprefix("http://"))) as chat:
        chat.request("POST", COMPLETIONS, json.dumps({"prompt": "a", "best_of": 1, "ignore_eos": True, "stop": []}))
        wait_until(lambda: endpoint.metric("guanaco_requests_running"))
        assert ask() == 429
    wait_until(lambda: ask() == 200)
