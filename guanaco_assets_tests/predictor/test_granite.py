"""An app's use of tools and JSON: the openai package, an alias, and granite-4.0-350m with no settings."""

import json
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from huggingface_hub import snapshot_download

from guanaco_assets_tests.predictor.endpoints import openai_client, wait_until
from guanaco_assets_tests.predictor.engines import VLLM
from guanaco_assets_tests.web.front_door import FrontDoor

pytestmark = pytest.mark.xdist_group("granite")

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": CITY}}
    for name, description in [("get_weather", "Current weather in a city"), ("get_time", "Time in a city")]
]
ASKED = [{"role": "user", "content": "What is the weather in Paris and in Rome?"}]
ON_VLLM = {"engine": "vllm", "vllm_program": VLLM.program, "vllm_options": " ".join(VLLM.options)}


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    population: int


@pytest.fixture(
    scope="module",
    params=[
        pytest.param({}, id="llama.cpp", marks=pytest.mark.services),
        pytest.param(ON_VLLM, id="vllm", marks=pytest.mark.vllm),
    ],
)
def chats(request, tmp_path_factory):
    model = Path(
        snapshot_download("ibm-granite/granite-4.0-350m", allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    )
    with FrontDoor(tmp_path_factory.mktemp("granite"), stress_requests=1, **request.param) as door:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GUANACO_HOME", str(door.site.home))
            profile = "f16" if request.param else "q8"  # Most CPUs only emulate FP8.
            # The stress check's reply stays short, and requests ask for more.
            member = door.deploy(model, quantization=profile, generation_params={"max_output_tokens": 4})
        door.json("POST", "/aliases/production/set", "admin", json={"members": {member: 1}})
        with openai_client(door.url, door.keys["admin"]) as client:
            yield client.chat.completions
        serving = door.site.installation.serving
        wait_until(lambda: all(map(serving.remove, serving.names())))  # vLLM's children would outlive a kill.


def answer(chats, messages, stream=False, **fields):
    asked = {"model": "production", "messages": messages, "temperature": 0, "max_tokens": 100, **fields}
    if not stream:
        return chats.create(**asked).choices[0]
    with chats.stream(**asked) as events:
        return events.until_done().current_completion_snapshot.choices[0]


def calls_in(choice):
    return [(one.function.name, json.loads(one.function.arguments)["city"]) for one in choice.message.tool_calls]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_and_its_follow_up(chats, stream):
    called = answer(chats, ASKED, stream, tools=TOOLS)
    assert (calls_in(called), called.finish_reason) == (
        [("get_weather", "Paris"), ("get_weather", "Rome")],
        "tool_calls",
    )
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": json.dumps({"celsius": celsius})}
        for call, celsius in zip(called.message.tool_calls, (17, 29), strict=True)
    ]
    told = answer(chats, [*ASKED, called.message, *results], stream, tools=TOOLS)
    assert (told.finish_reason, told.message.content.index("17") < told.message.content.index("29")) == ("stop", True)


def test_the_choice_of_tools_is_honoured(chats):
    assert calls_in(answer(chats, ASKED, tools=TOOLS, parallel_tool_calls=False)) == [("get_weather", "Paris")]
    named = {"type": "function", "function": {"name": "get_time"}}
    assert calls_in(answer(chats, ASKED, tools=TOOLS, tool_choice=named)) == [("get_time", "Paris")]


def test_json_fits_a_schema(chats):
    asked = [{"role": "user", "content": "Give the capital of Italy and its population, as JSON."}]
    parsed = chats.parse(model="production", messages=asked, response_format=Place, temperature=0, max_tokens=60)
    assert parsed.choices[0].message.parsed.city == "Rome"
