"""What becomes of a cluster's quantize Job when its run is lost. A list that can fail stands in for it."""

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.lifecycle.reaper import reap
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.serving.backend import ClusterUnavailableError
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.test_reaper import fall_silent
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.serving.test_manifests import CLUSTER


class Jobs(list):
    away = False
    site = "kubernetes, in the namespace guanaco"

    def running(self, name):
        return name in self

    def troubles(self, _):
        return {}

    def names(self):
        if self.away:
            raise ClusterUnavailableError("The API is away.")
        return list(self)

    def remove(self, name):
        self[:] = set(self.names()) - {name}
        return True


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.store.weights_store.WeightsStore.discard", lambda *_: None)
    with Site(tmp_path, **CLUSTER, lease_seconds=600, max_attempts=2) as made:
        made.installation.serving = Jobs()
        yield made


def lose_sight_of_a_job(site, attempt, submission, error=None):
    """Returns the Job's lease."""
    error = error or ClusterUnavailableError("The API is away.")
    step = attempt.claim(submission, Purpose.DEPLOY)
    try:
        with temporary_place(step, Purpose.QUANTIZE, own_hardware=True, weights_key="key") as job:
            with step.write() as registry:
                registry.leases.update(job, needs_sweep=True)
            site.installation.serving[:] = [job.id]
            raise error
    except type(error):
        return job


@pytest.fixture
def orphan(site, new_attempt):
    attempt = new_attempt(site.installation)
    job = lose_sight_of_a_job(site, attempt, add_submission(site.installation.registry))
    fall_silent(attempt)
    reap(site.installation, trust_expiry=True)
    assert site.installation.serving == [job.id]
    return job


def test_a_retry_adopts_the_job_and_the_end_of_its_run_removes_it(site, new_attempt):
    attempt, submission = new_attempt(site.installation), add_submission(site.installation.registry)
    assert lose_sight_of_a_job(site, attempt, submission).id == lose_sight_of_a_job(site, attempt, submission).id
    attempt.holder.close()
    assert (site.installation.serving, site.leases()) == ([], [])


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_run_that_is_evicted_leaves_its_job_and_one_that_is_cancelled_does_not(site, new_attempt, cancelled):
    attempt, submission = new_attempt(site.installation), add_submission(site.installation.registry)
    job = lose_sight_of_a_job(site, attempt, submission, KeyboardInterrupt())
    attempt.holder.close(cancelled=cancelled)
    assert site.installation.serving == [one.id for one in site.leases()] == ([] if cancelled else [job.id])
    if not cancelled:
        assert lose_sight_of_a_job(site, new_attempt(site.installation), submission).id == job.id


@pytest.mark.parametrize("why", ["expired", "finished"])
def test_a_job_that_nobody_adopts_gives_up_its_place(site, orphan, why):
    if why == "finished":
        site.installation.serving.clear()
    else:
        with site.installation.registry.write() as registry:
            registry.leases.update(orphan, expires_at=registry.now - 1)
    reap(site.installation, trust_expiry=True)
    assert (site.installation.serving, site.leases()) == ([], [])


def test_the_job_of_the_last_try_goes_at_once(site, orphan, new_attempt):
    attempt = new_attempt(site.installation)
    assert lose_sight_of_a_job(site, attempt, attempt.submission(orphan.submission_id)).id == orphan.id
    fall_silent(attempt)
    reap(site.installation, trust_expiry=True)
    assert site.record(orphan.submission_id)["status"] == "failed"
    assert (site.installation.serving, site.leases()) == ([], [])


def test_a_place_stays_held_while_the_cluster_cannot_confirm_that_it_is_free(site, orphan):
    with site.installation.registry.write() as registry:
        registry.leases.end([orphan], "cancelled")
    site.installation.serving.away = True
    assert "Leftovers stay until the cluster can be reached" in reap(site.installation, trust_expiry=True)[-1]
    assert [one.id for one in of_kind(site.leases(), Kind.TASK)] == [orphan.id]


def test_a_command_with_other_serving_settings_releases_nothing(site, orphan):
    with (
        Site(site.folder) as local,
        pytest.raises(RefusedError, match="in the namespace guanaco, and these settings say local"),
    ):
        reap(local.installation, trust_expiry=True)
    assert [one.id for one in site.leases()] == [orphan.id]
