import pytest

from guanaco_assets.errors import LeaseLostError, SkippedError, TransientError
from guanaco_assets.lifecycle.evaluations.evaluation import evaluate, save_progress, saved_progress
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.reconcile import due
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.samples import add_submission


def test_a_teardown_that_raises_stays_inactive_shows_the_error_and_is_retried(site, deployed, new_attempt, monkeypatch):
    def refuse(name):
        raise TransientError("the delete was refused")

    attempt = new_attempt(site.installation)
    with monkeypatch.context() as faulty:
        faulty.setattr(site.installation.serving, "remove", refuse)
        with pytest.raises(TransientError) as raised:
            teardown.tear_down(attempt, deployed, "asked")
        attempt.fail(str(raised.value), final=False)
        attempt.holder.close()
    record = site.record(deployed)
    assert (record["status"], len(site.workers())) == ("inactive", 2)
    assert "the delete was refused" in record["teardown_error"]
    with site.installation.registry.read() as registry:
        assert [one.id for one in due.teardowns_due(registry, [], "local")] == [deployed]

    assert teardown.tear_down(new_attempt(site.installation), deployed, "again") is Status.TORNDOWN
    assert (site.workers(), site.record(deployed)["teardown_error"]) == ([], None)


def test_a_redeploy_keeps_a_running_endpoint_and_a_late_teardown_does_not_hit_it(site, deployed, new_attempt):
    teardown.deactivate(site.installation, deployed, "ada", "resting")
    workers = site.workers()
    assert [teardown.redeploy(site.installation, deployed, "ada") for _ in range(2)] == [True, False]

    with pytest.raises(SkippedError, match="redeployed"):
        teardown.tear_down(new_attempt(site.installation), deployed, "its grace period ended", generation=1)

    assert site.statuses(deployed) == ["pending", "deployed", "inactive", "pending", "deployed"]
    assert (len(workers), site.workers()) == (2, workers)
    site.command("chat", deployed, "Still there?")

    teardown.deactivate(site.installation, deployed, "ada", "resting")
    for worker in workers:
        worker.kill()
    eventually(lambda: not teardown.running_endpoints(site.installation), "the endpoint to die")
    assert site.json("redeploy", deployed)["status"] == "pending"


def test_tearing_down_a_pending_submission_cancels_it_and_stops_its_worker(site, pending, new_attempt):
    worker = new_attempt(site.installation)
    store_weights(worker, pending)
    deploy_endpoint(worker, pending)
    assert teardown.tear_down(new_attempt(site.installation), pending, "asked") is Status.FAILED
    assert (site.workers(), site.record(pending)["failure_reason"]) == ([], "cancelled: asked")
    with pytest.raises(LeaseLostError):
        worker.claim(worker.submission(pending), Purpose.DEPLOY)


def test_a_queued_evaluation_does_not_hold_up_a_teardown_that_was_asked_for(installation, new_attempt):
    submission = add_submission(installation.registry, status=Status.DEPLOYED)
    with installation.registry.write() as registry:
        teardown.ask_for_teardown(registry, submission.id, "ada", "asked")
    with pytest.raises(SkippedError, match="waited in the queue"):
        evaluate(new_attempt(installation, priority=Priority.FIRST_EVALUATION), LATENCY, submission.id)


def test_a_scheduled_teardown_lets_a_profile_finish_that_has_begun_since(installation, new_attempt):
    submission = add_submission(installation.registry, status=Status.INACTIVE)
    profile, late = new_attempt(installation).claim(submission, Purpose.PROFILE), new_attempt(installation)
    with pytest.raises(SkippedError, match=r"profile.*ends first"):
        teardown.tear_down(late, submission.id, "its grace period ended", submission.generation)
    late.skip()
    profile.check()
    assert teardown.tear_down(new_attempt(installation), submission.id, "by command") is Status.TORNDOWN


@pytest.mark.parametrize("end", ["interrupted", "failed", "redeployed"])
def test_saved_rows_serve_only_the_next_try_of_the_same_profile(installation, new_attempt, end):
    submission, first = add_submission(installation.registry, status=Status.INACTIVE), new_attempt(installation)
    save_progress(first.claim(submission, Purpose.PROFILE), {"name": "cpu"}, ["a row"])
    first.fail("a fault", final=end == "failed")
    first.holder.close()
    if end == "redeployed":
        teardown.redeploy(installation, submission.id, "ada")
    second = new_attempt(installation)
    step = second.claim(second.submission(submission.id), Purpose.PROFILE)
    assert saved_progress(step, {"name": "cpu"}) == (["a row"] if end == "interrupted" else None)


def test_repeating_a_command_is_harmless(installation, new_attempt):
    submission = add_submission(installation.registry, status=Status.DEPLOYED)
    for _ in range(2):
        teardown.deactivate(installation, submission.id, "ada", "resting")
    teardown.tear_down(new_attempt(installation), submission.id, "asked")
    with pytest.raises(SkippedError, match="already torndown"):
        teardown.tear_down(new_attempt(installation), submission.id, "asked")
    assert teardown.deactivate(installation, submission.id, "ada", "resting") is Status.TORNDOWN
    history = read_record(installation, submission.id).history
    assert [change.status for change in history] == ["pending", "deployed", "inactive", "torndown"]
