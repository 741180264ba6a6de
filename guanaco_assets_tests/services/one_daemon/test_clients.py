"""Chaiverse's own client, the `openai` package, LangChain and LiteLLM, against `guanaco up` and the real model."""

import json
import os
import re
import subprocess
from pathlib import Path

import openai
import pytest
import requests

from guanaco_assets_tests.harness import eventually

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("one daemon")]

PYTHON = Path(__file__).parents[3] / ".services" / "chai" / "bin" / "python"
FRAMEWORKS_PYTHON = PYTHON.parents[2] / "clients" / "bin" / "python"
MODEL = "huggingfacetb-smollm2-1_47351_v1"


def verdict(user, thumbs_up):
    """The client's statistics drop outliers, and fail on a conversation of a few messages."""
    senders = [{"name": "Ada", "uid": "_bot_ada"}, {"name": "You", "uid": user}]
    messages = [
        {
            "sender": senders[turn % 2],
            "content": "word " * (turn + 1),
            "sent_date": f"2026-01-01T10:{turn:02}:{turn**2 % 60:02}Z",
        }
        for turn in range(20)
    ]
    return {"conversation_id": f"_bot_ada_{user}_1", "thumbs_up": thumbs_up, "text": "Fine", "messages": messages}


def frameworks_chat_and_stream(url, key):
    command = [FRAMEWORKS_PYTHON, "-P", Path(__file__).with_name("frameworks_client.py"), f"{url}/v1", key, MODEL]
    done = subprocess.run(command, env={"NO_PROXY": "*"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (len(found["replies"]), found["looked_up"]) == (2, [])
    for replies in found["replies"]:
        assert "Paris" in replies["whole"] == "".join(replies["streamed"])
        assert 1 < len(list(filter(None, replies["streamed"]))) <= replies["tokens"]
        assert "Paris" in replies["after_a_tool"]


def test_the_clients_take_the_real_model_from_submission_to_teardown(site, model_folder):
    assert PYTHON.is_file(), "The clients are not installed. Run: make services"
    others = {one["public_id"] for one in site.json("list") if one["status"] == "torndown"} - {None}
    key = site.command("keys", "create", "ada").stdout.strip()
    url = f"http://127.0.0.1:{site.port}"

    def client(*arguments):
        command = [PYTHON, "-P", Path(__file__).with_name("chai_client.py"), url, key, *arguments]
        env = {**os.environ, "GUANACO_DATA_DIR": str(site.folder / "client"), "NO_PROXY": "*"}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return re.sub(r"\x1b\[\d+m", "", done.stdout), json.loads(done.stdout.splitlines()[-1])

    printed, statuses = client("deploy_and_chat")
    assert statuses == {MODEL: "deployed"}
    assert printed.count("INFO:Status deployed: the stress check passed") == 1
    assert re.search(r"You: Who are you\?<\|im_end\|>.*<End model input>\n[^:\n]+: +\S", printed, re.DOTALL), printed

    ask = openai.OpenAI(base_url=f"{url}/v1", api_key=key).chat.completions.create
    question = [{"role": "user", "content": "What is the capital of France?"}]
    assert "Paris" in ask(model=MODEL, messages=question, temperature=0).choices[0].message.content
    frameworks_chat_and_stream(url, key)

    for user, thumbs_up in (("u1", True), ("u2", False)):
        body = {**verdict(user, thumbs_up), "public": True}
        assert requests.post(f"{url}/feedback/{MODEL}", json=body, headers={"developer_key": key}, timeout=120).ok
    _, found = client("read_and_retire", MODEL)
    assert [(row["user_id"], row["thumbs_up"]) for row in found["feedback"]] == [("u1", True), ("u2", False)]
    row = {"submission_id": MODEL, "model_name": "smol", "status": "deployed", "thumbs_up_ratio": 0.5}
    board = {one["submission_id"]: one for one in found["leaderboard"]}
    assert board.pop(MODEL) == row
    assert board.keys() == others
    assert [receipt["status"] for receipt in found["receipts"]] == ["inactive"] * 2
    site.wait_for_status(MODEL, "torndown")
    eventually(lambda: not site.workers(), site.workers)
