import pytest

from guanaco_assets.errors import LeaseLostError, SkippedError
from guanaco_assets.lifecycle.reaper import reap, reap_now
from guanaco_assets.lifecycle.reconcile import due
from guanaco_assets.lifecycle.reconcile.daemon import SILENCE_SECONDS, note_tick
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.tables import leases
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.lifecycle.outage import registry_outage
from guanaco_assets_tests.samples import add_submission


def fall_silent(attempt):
    """As if its process had been killed, or paused, a lease period ago."""
    attempt.holder._closing.set()
    attempt.holder._heartbeat.join()
    with attempt.installation.registry.write() as registry:
        registry.leases.update(attempt.holder.lease, expires_at=registry.now - 1)


def test_a_worker_that_lost_its_lease_writes_nothing_and_another_resumes(installation, new_attempt):
    submission = add_submission(installation.registry)
    paused, successor = new_attempt(installation), new_attempt(installation)
    step = paused.claim(submission, Purpose.DEPLOY)
    with pytest.raises(SkippedError, match="Another run"):
        successor.claim(submission, Purpose.DEPLOY)
    fall_silent(paused)
    assert "gone silent" in read_record(installation, submission.id).stage

    reap(installation, trust_expiry=True)

    assert successor.claim(submission, Purpose.DEPLOY).lease.attempt == 2
    for write in (lambda: step.log("late"), lambda: paused.fail("late", final=True)):
        with pytest.raises(LeaseLostError):
            write()
    paused.holder.close("late", cancelled=True)
    assert read_record(installation, submission.id).status == "pending"


def test_a_submission_that_kills_three_workers_fails_with_the_reason(installation, new_attempt):
    submission, seen = add_submission(installation.registry), []
    for _ in range(3):
        attempt = new_attempt(installation)
        attempt.claim(submission, Purpose.DEPLOY)
        fall_silent(attempt)
        reap(installation, trust_expiry=True)
        seen.append(read_record(installation, submission.id).model_dump(mode="json"))
    assert [record["status"] for record in seen] == ["pending", "pending", "failed"]
    assert "killed or hung (try 3 of 3)" in seen[-1]["failure_reason"]


def test_workers_that_are_lost_while_the_registry_is_away_are_not_held_against_the_model(installation, new_attempt):
    submission = add_submission(installation.registry)
    for _ in range(4):
        attempt = new_attempt(installation)
        assert attempt.claim(submission, Purpose.DEPLOY).lease.attempt == 1
        fall_silent(attempt)
        with installation.registry.write() as registry:
            note_tick(registry, installation.settings)
        reap(installation, trust_expiry=True)
    assert read_record(installation, submission.id).status == "pending"


def test_after_a_start_or_a_clock_jump_the_reaper_waits_one_lease_period(installation):
    settings = installation.settings
    with installation.registry.write() as registry:
        assert not note_tick(registry, settings)
        assert registry.moments.get(Moment.REAPER_WAITS_UNTIL) == registry.now + settings.lease_seconds
        registry.moments.set(Moment.REAPER_WAITS_UNTIL, registry.now)
        assert note_tick(registry, settings)
        registry.moments.set(Moment.LAST_TICK, registry.now - SILENCE_SECONDS - 1)
        assert not note_tick(registry, settings)


@pytest.mark.slow
def test_a_command_lets_a_holder_that_has_just_woken_renew(tmp_path, new_attempt):
    with Site(tmp_path) as site:
        step = new_attempt(site.installation).claim(add_submission(site.installation.registry), Purpose.DEPLOY)
        with site.installation.registry.write() as registry:
            registry.leases.update(step.holder.lease, expires_at=registry.now - 3600)
        assert reap_now(site.installation) == []
        step.check()


def test_an_endpoint_whose_run_went_silent_is_removed_and_its_submission_is_due_again(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    store_weights(attempt, pending)
    deploy_endpoint(attempt, pending)
    fall_silent(attempt)
    reap(site.installation, trust_expiry=False)
    assert len(site.workers()) == 2

    eventually(lambda: [reap(site.installation, trust_expiry=True)] and not site.leases(), "the leases to go")

    assert site.workers() == []
    with site.installation.registry.read() as registry:
        assert [one.id for one in due.deployments_due(registry, site.installation.settings, [])] == [pending]


def test_only_this_homes_unleased_workers_are_deleted_and_none_if_the_registry_is_down(site, deployed, tmp_path):
    with Site(tmp_path / "neighbour") as neighbour:
        assert reap(neighbour.installation, trust_expiry=True) == []
    assert reap(site.installation, trust_expiry=True) == []
    with registry_outage(site.installation), pytest.raises(RegistryUnavailableError):
        reap(site.installation, trust_expiry=True)
    assert len(site.workers()) == 2

    with site.installation.registry.write() as registry:
        registry.connection.execute(leases.delete().where(leases.c.kind == Kind.ENDPOINT))
    assert any("it has no lease" in line for line in reap(site.installation, trust_expiry=True))
    eventually(lambda: not site.workers(), "the workers to go")


def test_downloads_stay_for_a_pending_submission_only(installation):
    waiting, failed = (add_submission(installation.registry, status=status) for status in ("pending", "failed"))
    for folder in (installation.downloads / waiting.id, installation.downloads / failed.id, installation.scratch / "x"):
        folder.mkdir(parents=True)
    reap(installation, trust_expiry=True)
    assert [folder.name for folder in installation.downloads.iterdir()] == [waiting.id]
    assert list(installation.scratch.iterdir()) == []
