import time

import pytest

from guanaco_assets.errors import RefusedError, SkippedError, TransientError
from guanaco_assets.lifecycle.admin.prune import prune
from guanaco_assets.lifecycle.evaluations.evaluation import evaluate
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets_tests.samples import add_submission


def test_weights_are_pruned_only_when_asked_and_can_be_made_again(site, deployed, new_attempt):
    installation, tomorrow = site.installation, time.time() + 86400
    assert prune(installation, retired_before=tomorrow, delete=True) == []
    teardown.tear_down(new_attempt(installation), deployed, "asked")
    for retired_before in (None, time.time() - 86400):
        assert prune(installation, retired_before=retired_before, delete=True) == []
    [entry] = prune(installation, retired_before=tomorrow, delete=False)
    assert installation.store.manifest(entry.key)

    assert prune(installation, retired_before=tomorrow, delete=True) == [entry]

    assert (installation.store.entries(), site.record(deployed)["weights"]) == ([], None)
    with pytest.raises(RefusedError, match="pruned"):
        evaluate(new_attempt(installation), LATENCY, deployed)
    assert not store_weights(new_attempt(installation), deployed).reused
    assert site.record(deployed)["status"] == "torndown"


def test_weights_that_a_pending_submission_is_about_to_reuse_are_not_pruned(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    key = store_weights(attempt, pending).manifest.key
    attempt.holder.close()
    with site.installation.registry.write() as registry:
        registry.weights.detach(key)
    assert prune(site.installation, retired_before=None, delete=True) == []


def test_damaged_weights_are_not_served_and_a_redeployment_makes_them_anew(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    key = store_weights(attempt, pending).manifest.key
    [file] = site.home.rglob("model.gguf")
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(RefusedError, match=r"damaged.*guanaco redeploy") as raised:
        deploy_endpoint(attempt, pending)
    attempt.fail(str(raised.value), final=True)

    site.installation.store.delete(key)
    teardown.redeploy(site.installation, pending, "ada")
    attempt = new_attempt(site.installation)
    assert not store_weights(attempt, pending).reused
    assert deploy_endpoint(attempt, pending).url


def test_no_endpoint_starts_beyond_the_capacity(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    store_weights(attempt, pending)
    for _ in range(site.installation.settings.max_live):
        other = add_submission(site.installation.registry)
        with site.installation.registry.write() as registry:
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, other)
    with pytest.raises(SkippedError, match=r"held by org-model_v1 \(live\)"):
        deploy_endpoint(attempt, pending)
    assert site.workers() == []


def test_a_model_that_does_not_fit_in_free_memory_is_not_started(site, pending, new_attempt, monkeypatch):
    attempt = new_attempt(site.installation)
    store_weights(attempt, pending)
    monkeypatch.setattr(site.installation.serving, "free_memory", lambda: 1000)
    with pytest.raises(TransientError, match="GUANACO_ENGINE_SLOTS"):
        deploy_endpoint(attempt, pending)
    assert site.workers() == []


def test_a_model_that_could_not_be_served_is_not_downloaded(site, pending, new_attempt, monkeypatch):
    monkeypatch.setattr(site.installation.serving, "free_memory", lambda: 1000)
    with pytest.raises(TransientError, match="GB of memory at q8"):
        store_weights(new_attempt(site.installation), pending)
    assert site.installation.store.entries() == []
