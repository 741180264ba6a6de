import pytest

from guanaco_assets.serving.backend import DisruptedError
from guanaco_assets_tests.cluster.sites import marked_as_of
from guanaco_assets_tests.serving.test_contract import ServingContract
from guanaco_assets_tests.serving.workers import Workers

pytestmark = pytest.mark.services


class ClusterContract(ServingContract):
    @pytest.fixture
    def workers(self, new_site, hub, tiny_model):
        return Workers(new_site(serving=self.serving), hub, tiny_model)

    @pytest.fixture
    def kill(self, namespace, workers):
        mine = marked_as_of(workers.site)
        return lambda name: namespace.kubectl(
            "delete", "pods", f"--selector={mine},guanaco/worker={name}", "--wait=false"
        )

    def test_an_evicted_endpoint_comes_back_at_its_address(self, workers, namespace):
        name, serving = workers.endpoint, workers.serving
        workers.store_weights()
        workers.start_endpoint()
        url = workers.wait(name)["url"]
        namespace.evict(marked_as_of(workers.site))
        seen = []
        assert workers.wait(name, check=lambda: seen.extend(serving.troubles([name]).values()))["url"] == url
        assert {type(trouble) for trouble in seen} == {DisruptedError}
        assert serving.running(name)


class TestKubernetes(ClusterContract):
    serving = "kubernetes"


@pytest.mark.soak
class TestKServe(ClusterContract):
    serving = "kserve"


def test_an_inference_service_replies_until_it_is_removed(new_site, hub, tiny_model):
    """The one case of TestKServe that runs outside the soak."""
    workers = Workers(new_site(serving="kserve"), hub, tiny_model)
    ServingContract().test_an_endpoint_replies_until_it_is_removed(workers)
