"""What Dagster shows of a model agrees with the registry."""

import dagster as dg

from guanaco_assets.defs import assets
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets.lifecycle.leases.failures import Work, file_failure
from guanaco_assets.lifecycle.leases.teardown import deactivate
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.setup import CONVERSATIONS
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import failure_of, run_job, tick
from guanaco_assets_tests.defs.test_sensors import fill_live_places
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.samples import BUILT_IN_SET, add_submission, sample_of


def fail(site, model, kind, reason):
    with site.installation.registry.write() as registry:
        file_failure(registry, site.installation.settings, Work(model, kind, "local", "test"), reason, final=True)


def add_replies(site, model):
    with site.installation.registry.write() as registry:
        registry.measurements.add(model, REPLIES, "local", {}, sample_of(), {CONVERSATIONS: BUILT_IN_SET})


def test_deploy_fails_for_a_model_that_it_leaves_waiting_or_retired(site, instance, tiny_model):
    fill_live_places(site)
    model = submitted(site, tiny_model).id
    waiting = run_job(instance, "deploy", model)
    assert f"This run did not deploy {model}: No live place is free" in failure_of(waiting)
    # That is no fault of the model or of the installation, so the sensor launches it when there is a place.
    assert (site.record(model)["status"], OwnRuns(instance).breakdown(waiting.run_id)) == ("pending", None)

    with site.installation.registry.write() as registry:
        registry.submissions.change_status(registry.submissions.get(model), Status.DEPLOYED, "test", "a sample")
    deactivate(site.installation, model, "ada", "resting")
    assert f"did not deploy {model}: {model} is inactive" in failure_of(run_job(instance, "deploy", model))


def test_fleet_names_failed_evaluations_until_they_succeed(site, instance):
    def shown():
        [made] = tick(site, instance, "reaper").asset_events
        [row] = made.metadata["models"].records
        return row.data["failed_evaluations"], made.metadata["models_with_failed_evaluations"].value

    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    tick(site, instance, "evaluations_due")
    assert shown() == ("", 0)
    fail(site, model, REPLIES, "every request timed out")
    assert shown() == ("sample_replies, family_friendly_score: every request timed out", 1)
    add_replies(site, model)
    assert shown() == ("family_friendly_score: every request timed out", 1)


def test_live_endpoint_shows_each_status_whoever_changed_it(site, instance):
    model, cursor = add_submission(site.installation.registry, status=Status.DEPLOYED).id, None

    def shown():
        nonlocal cursor
        cursor = tick(site, instance, "new_submissions", cursor=cursor).cursor
        wanted = dg.AssetRecordsFilter(assets.live_endpoint.key, asset_partitions=[model])
        seen = [one.asset_observation.metadata for one in instance.fetch_observations(wanted, 9).records]
        return [(one["status"].value, one["reason"].value) for one in seen]

    deactivate(site.installation, model, "ada", "resting")
    assert shown() == shown() == [("inactive", "resting")]
    with site.installation.registry.write() as registry:
        registry.submissions.change_status(registry.submissions.get(model), Status.DEPLOYED, "ada", "votes were voided")
    assert shown()[0] == ("deployed", "votes were voided")


def test_an_evaluation_that_only_lacked_replies_runs_once_they_are_there(site, instance):
    def launched():
        runs = tick(site, instance, "evaluations_due").run_requests
        return [key.to_user_string() for run in runs if run.job_name == "score" for key in run.asset_selection or ()]

    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    launched()
    fail(site, model, "coherence", "every request timed out")
    fail(site, model, REPLIES, "every request timed out")
    assert [run.job_name for run in tick(site, instance, "evaluations_due").run_requests] == ["profile"]
    add_replies(site, model)
    assert [run.job_name for run in tick(site, instance, "evaluations_due").run_requests] == ["profile", "score"]

    fail(site, model, Purpose.SCORE, "the judge refused")  # Its own failure stands, however often replies are filed.
    add_replies(site, model)
    assert launched() == ["coherence"]
