"""What every serving backend must do, with the real workers. The cluster's backends inherit it in cluster/."""

import psutil
import pytest
import requests

from guanaco_assets.errors import LeaseLostError, RefusedError, TransientError
from guanaco_assets_tests.harness import eventually


class ServingContract:
    """Takes the fixtures `workers`, and `kill`, which ends a worker behind the backend's back."""

    def test_a_job_reports_its_progress_its_hardware_and_its_result(self, workers):
        lines, places = [], []
        workers.start_job()
        assert workers.wait(workers.job, lines.append, placed=places.append)["manifest"]["key"] == workers.key
        assert sum("Converting" in line for line in lines) == 1
        assert [(place.name, place.gpu_counts) for place in places] == [(workers.installation.settings.hardware, {})]
        assert workers.installation.store.manifest(workers.key)
        eventually(lambda: not workers.serving.running(workers.job), "the job to end")
        assert workers.serving.names() == [workers.job]

    def test_a_refusal_stays_a_refusal(self, workers):
        workers.start_job(token=None)
        with pytest.raises(RefusedError, match="org/tiny"):
            workers.wait(workers.job)

    def test_a_killed_job_is_a_passing_fault(self, workers, kill):
        workers.start_held_up_job()
        kill(workers.job)
        with pytest.raises(TransientError, match=r"killed|deleted"):
            workers.wait(workers.job)
        assert not workers.serving.running(workers.job)

    def test_a_job_outlasts_a_wait_that_is_ended_and_a_second_start(self, workers):
        def check():
            raise LeaseLostError("cancelled")

        workers.start_held_up_job()
        with pytest.raises(LeaseLostError):
            workers.wait(workers.job, check=check)
        assert workers.serving.running(workers.job)
        workers.start_job()
        workers.hub.stalled.clear()
        assert workers.wait(workers.job)["manifest"]["key"] == workers.key
        assert [one.name for one in workers.hub.transfers].count("model.safetensors") == 1

    def test_an_endpoint_replies_until_it_is_removed(self, workers):
        # Too long for KServe, and no valid name of a Service.
        name = f"01-ai-a-model-with-a-very-long-name-v1-{workers.endpoint}"
        workers.store_weights()
        workers.start_endpoint(name)
        notes = []
        url = f"{workers.wait(name, notes.append)['url']}/v1/models/org-tiny-v1:predict"
        assert len(requests.post(url, json={"instances": ["Hello"]}, timeout=120).json()["predictions"]) == 1
        assert workers.serving.running(name)
        assert workers.serving.troubles([name]) == {}
        assert "… loading the model" in notes
        assert workers.serving.names() == [name]

        workers.remove(name)
        assert workers.serving.remove(name)
        assert not workers.serving.running(name)
        assert workers.serving.names() == []
        with pytest.raises(requests.ConnectionError):
            requests.post(url, json={"instances": ["Hello"]}, timeout=(3, 120))

    def test_missing_weights_are_named(self, workers):
        workers.start_endpoint()
        with pytest.raises(RefusedError, match=f"There are no weights at .*{workers.key}"):
            workers.wait(workers.endpoint)
        # The log may tell of it before the worker has ended.
        eventually(lambda: "There are no weights" in str(workers.serving.troubles([workers.endpoint])), "its end")
        assert not workers.serving.running(workers.endpoint)


def process_of(site, name):
    return psutil.Process(int((site.home / "workers" / name / "pid").read_text()))


class TestLocal(ServingContract):
    @pytest.fixture
    def kill(self, site):
        return lambda name: process_of(site, name).kill()
