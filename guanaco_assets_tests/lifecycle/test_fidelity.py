import pytest

from guanaco_assets.errors import SkippedError
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import InvalidWeightsError, store_weights
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.submitting import submitted


@pytest.mark.slow
def test_weights_are_reused_only_if_they_pass_the_check_as_it_is_now(tmp_path, tiny_model, new_attempt):
    def store(site):
        attempt, submission = new_attempt(site.installation), submitted(site, tiny_model)
        return store_weights(attempt, submission.id), site.record(submission.id)["weights"]["model"]

    with Site(tmp_path) as site:
        _, unchecked = store(site)
    with Site(tmp_path, preset="full", fidelity_tokens=256) as site:
        (first, checked), (second, _) = store(site), store(site)
    assert (first.reused, second.reused) == (False, True)
    assert (unchecked["top1_agreement"], checked["fidelity_tokens"]) == (None, 256)

    with Site(tmp_path, preset="full", fidelity_q8_max_kl=checked["kl_divergence"] / 2) as site:
        attempt, submission = new_attempt(site.installation), submitted(site, tiny_model)
        with pytest.raises(InvalidWeightsError, match="changes the model too much"):
            store_weights(attempt, submission.id)
        with pytest.raises(SkippedError, match="has no weights"):
            deploy_endpoint(attempt, submission.id)
