"""An engine in a container of its own. The image holds a llama-server for CPUs, laid out like the one for CUDA."""

import os

import pytest
import requests

from guanaco_assets.errors import TransientError
from guanaco_assets_tests.cluster.model import downloaded_model
from guanaco_assets_tests.cluster.sites import profile
from guanaco_assets_tests.serving.workers import Workers

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def model_folder():
    """A real model: older builds of the engine fail on a tiny one's noise, which is not UTF-8."""
    return downloaded_model()


@pytest.fixture
def new_workers(new_site, hub, model_folder):
    if not (image := os.environ.get("TEST_ENGINE_IMAGE")):
        pytest.skip("Name an image of llama.cpp's server in TEST_ENGINE_IMAGE.")

    def start(**settings):
        workers = Workers(new_site({"cpu": profile(llama_cpp_image=image)}, **settings), hub, model_folder)
        workers.store_weights()
        workers.start_endpoint()
        return workers

    return start


def test_the_predictor_answers_through_it(new_workers):
    workers = new_workers()
    endpoint = workers.wait(workers.endpoint)
    assert endpoint["engine"].startswith("llama.cpp b")
    asked = {"prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}
    with requests.Session() as direct:
        direct.trust_env = False
        answer = direct.post(f"{endpoint['url']}/v1/completions", json=asked, timeout=300).json()
    assert answer["choices"][0]["text"] == " Paris"
    assert workers.serving.running(workers.endpoint)
    workers.remove(workers.endpoint)


@pytest.mark.soak
def test_its_failure_is_named(new_workers):
    workers = new_workers(llama_cpp_options="--no-such-option")
    with pytest.raises(TransientError, match=r"container engine crashed.*--no-such-option"):
        workers.wait(workers.endpoint)
