"""`guanaco run` on a model with its own template, which thinks and calls tools."""

import json

import pytest

from guanaco_assets.lifecycle.views.tables import replies_table
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.predictor.scripted import ANSWER, ARGUMENTS, THOUGHT, write_scripted

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


def line(name, text="Rain?", **more):
    return json.dumps({"id": name, "messages": [{"role": "user", "content": text}], **more})


@pytest.mark.slow
def test_the_report_is_of_the_models_own_replies(tmp_path):
    as_json = {"type": "json_schema", "json_schema": {"schema": WEATHER["parameters"]}}
    lines = [
        line("plain"),
        line("long", "Rain? " * 400),
        line("json", response_format=as_json),
        line("tool", tools=json.dumps([WEATHER]), tool_choice="required"),
    ]
    (chats := tmp_path / "chats.jsonl").write_text("\n".join(lines))
    settings = {"conversations_file": chats, "score_max_attempts": 4}
    with Site(tmp_path, **settings) as site:
        file = site.submission_file(write_scripted(tmp_path / "model"), generation_params={"temperature": 0})
        done = site.command("run", file, "--require", "sample_replies.cut_off<=0")
        record = site.record("local-model_v1")
        with site.installation.registry.read() as registry:
            version = record["sample_replies"]["conversations_version"]
            replies = replies_table(registry, "local-model_v1", version, ()).set_index("conversation_id")
            stored = registry.replies.of("local-model_v1", version)

    assert "Requirements met: 1 of 1" in done.stderr
    report = " ".join(done.stdout.split())
    assert "Formatter: auto (the model's own chat template). Sampling: temperature 0." in report
    assert "0% were cut off at the limit, and 25% had their prompt shortened" in report
    assert set(replies["reasoning_content"]) == {THOUGHT}
    assert (replies["reply"]["plain"], json.loads(replies["reply"]["json"])) == (ANSWER, ARGUMENTS)
    [call] = replies["tool_calls"]["tool"]
    assert (call["function"]["name"], record["coherence"]["empty"]) == ("weather", 0)
    workload, counts = record["latency_profile"]["workload"], [one.reply.tokens for one in stored]
    means = [round(sum(column) / 4) for column in zip(*counts, strict=True)]
    assert (workload["source"], [workload["input_tokens"], workload["output_tokens"]]) == ("sample replies", means)
    assert record["latencies"][0]["ttft_mean"] < record["latencies"][0]["latency_mean"]
