import asyncio
import time

import pytest
import requests

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.prune import prune
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.quantize import InvalidWeightsError, confirm_source, store_weights
from guanaco_assets.lifecycle.stages.submit import request_again
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets_tests.harness import SMALL, eventually
from guanaco_assets_tests.lifecycle.submitting import intake_of, submitted
from guanaco_assets_tests.predictor.rewards import scores_by
from guanaco_assets_tests.weights.references import cases

CHAT = Conversation(bot_name="Assistant", user_name="User", chat_history=[Message(sender="User", message="Hello")])


@pytest.fixture
def scorer(tmp_path):
    return cases.write_case("gpt2-reward", tmp_path / "scorer")


@pytest.mark.slow
def test_a_private_reward_model_is_stored_served_and_decides(site, hub, tiny_model, scorer, new_attempt, tmp_path):
    commit = hub.add("org/scorer", scorer, token="hf_private")
    fields = {"reward_repo": f"org/scorer@{commit}", "reward_formatter": "vicuna", "hf_token": "hf_private"}
    params = SMALL | {"best_of": 6}
    submission = submitted(site, tiny_model, quantization="f16", generation_params=params, **fields)
    attempt = new_attempt(site.installation)
    for step in (confirm_source, store_weights):
        step(attempt, submission.id)
    url = deploy_endpoint(attempt, submission.id).url
    weights = site.record(submission.id)["weights"]
    assert (weights.keys(), weights["reward"]["key"][:14]) == ({"model", "reward"}, "org-scorer-f16")

    with requests.Session() as session:
        session.trust_env = False
        asked = {"messages": [{"role": "user", "content": "Hello"}], "n": 6, "seed": 1, "ignore_eos": True}
        choices = session.post(f"{url}/v1/chat/completions", json=asked, timeout=300).json()["choices"]
        by_ids = session.post(f"{url}/v1/completions", json={"prompt": [70, 71], "n": 2}, timeout=300)
    assert len(by_ids.json()["choices"]) == 2
    replies = [text for choice in choices if (text := choice["message"]["content"])]
    scores = scores_by(scorer, tmp_path, CHAT, replies, "vicuna")
    assert scores == pytest.approx(sorted(scores, reverse=True), abs=0.01)
    assert len(scores) >= 4
    assert scores[0] - scores[-1] > 0.1

    with EndpointClient(url, submission.service_name) as client:
        exchange = asyncio.run(client.exchange(CHAT, 300))
        assert exchange.reward_input.endswith(f"### Response:\nAssistant: {exchange.reply.text}")
        assert "###" not in exchange.model_input.replace("####", "")
    max(site.processes("workers.engine"), key=lambda engine: engine.create_time()).kill()
    eventually(lambda: not site.workers(), "the endpoint to end with its reward model")


def test_a_shared_reward_model_outlives_a_pruned_submission(site, tiny_model, scorer, new_attempt):
    ids = [submitted(site, tiny_model, reward_repo=str(scorer), quantization=one).id for one in ("q8", "q4")]
    for submission_id in ids:
        attempt = new_attempt(site.installation)
        store_weights(attempt, submission_id)
        attempt.holder.close()
    first, second = (site.record(one)["weights"] for one in ids)
    assert first["reward"] == second["reward"]
    teardown.tear_down(new_attempt(site.installation), ids[0], "asked")
    pruned = prune(site.installation, retired_before=time.time() + 86400, delete=True)
    assert [entry.key for entry in pruned] == [first["model"]["key"]]
    assert [site.record(one)["weights"] for one in ids] == [None, second]
    again = request_again(new_attempt(site.installation).submission(ids[0]), None)
    assert check_request(again, site.installation.settings).facts.reward.ref.folder == scorer


def test_a_fault_of_the_reward_model_is_said_to_be_its_own(site, tiny_model, scorer, new_attempt):
    with pytest.raises(RefusedError, match=r"^reward_repo: .* cannot score replies"):
        intake_of(site, tiny_model, reward_repo=str(tiny_model))
    with pytest.raises(RefusedError, match=r"^reward_repo: The formatter's templates"):
        intake_of(site, tiny_model, reward_repo=str(scorer), reward_formatter={"response_template": "x" * 300})
    cases.write_case("gpt2-reward", scorer, edit=lambda tensors: tensors["transformer.ln_f.bias"].fill(float("nan")))
    submission = submitted(site, tiny_model, reward_repo=str(scorer))
    with pytest.raises(InvalidWeightsError, match=r"^The reward model local/scorer: .* non-finite"):
        store_weights(new_attempt(site.installation), submission.id)
    assert site.record(submission.id)["weights"] is None
