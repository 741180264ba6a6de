import pytest

from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.lifecycle.stages.stress import stress_check
from guanaco_assets.lifecycle.stages.submit import submit
from guanaco_assets.submission.sources import read_source
from guanaco_assets_tests.samples import DEVELOPER


@pytest.fixture
def site(site, monkeypatch):
    """Workers started from this process carry the site's home, by which it finds them."""
    monkeypatch.setenv("GUANACO_HOME", str(site.home))
    return site


@pytest.fixture
def new_attempt():
    """Each has a holder of its own, as if it were another run."""
    holders = []

    def make(installation, **options):
        holders.append(Holder(installation, "test"))
        return Attempt(holders[-1], **options)

    yield make
    for holder in holders:
        holder.close()


@pytest.fixture
def pending(site, tiny_model):
    intake = check_request(read_source(str(site.submission_file(tiny_model))), site.installation.settings)
    with site.installation.registry.write() as registry:
        return submit(registry, intake, DEVELOPER, evaluate_only=False).id


@pytest.fixture
def deployed(site, pending, new_attempt):
    """On the real engine."""
    attempt = new_attempt(site.installation)
    for step in (store_weights, deploy_endpoint, stress_check):
        step(attempt, pending)
    attempt.holder.close()
    return pending
