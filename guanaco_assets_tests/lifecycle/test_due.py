from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.reconcile import due
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission


def ids(installation, find, *arguments):
    with installation.registry.read() as registry:
        return [submission.id for submission in find(registry, *arguments)]


def lacking(installation, kind, launched, hardware="local", after=()):
    with installation.registry.read() as registry:
        return [submission.id for submission, _ in due.evaluations_due(registry, [kind], launched, hardware, after)]


def fill_live_places(installation, count):
    for _ in range(count):
        live = add_submission(installation.registry, "org/live", Status.DEPLOYED)
        with installation.registry.write() as registry:
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, live)


def test_only_as_many_deploy_as_there_are_places_and_the_rest_are_told_who_holds_them(installation):
    fill_live_places(installation, 2)
    first, second, third = (add_submission(installation.registry).id for _ in range(3))
    assert ids(installation, due.deployments_due, installation.settings, []) == [first, second]
    assert ids(installation, due.deployments_due, installation.settings, [first]) == [second]
    fill_live_places(installation, 2)
    assert ids(installation, due.deployments_due, installation.settings, []) == []
    holders = ", ".join(f"org-live_v{n}" for n in (1, 2, 3, 4))
    assert read_record(installation, third).stage == f"waiting for a live place, held by {holders}"


def test_the_sensors_leave_alone_what_guanaco_run_holds(installation, new_attempt):
    for status in (Status.PENDING, Status.DEPLOYED):
        new_attempt(installation).claim(add_submission(installation.registry, status=status), Purpose.FOREGROUND)
    assert ids(installation, due.deployments_due, installation.settings, []) == []
    assert lacking(installation, Purpose.PROFILE, []) == []


def test_an_evaluation_is_due_until_it_has_a_result_or_a_final_failure(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED, evaluate_only=True)
    with installation.registry.write() as registry:
        registry.measurements.add(model, Purpose.SCORE, "local", {}, {"score": 1})
        registry.measurements.add_failure(model, Purpose.PROFILE, "local", "interrupted", final=False)
    assert lacking(installation, Purpose.SCORE, []) == []
    assert lacking(installation, Purpose.PROFILE, []) == [model.id]
    assert lacking(installation, Purpose.PROFILE, [model.id]) == []
    assert ids(installation, due.teardowns_due, [], "local") == []
    with installation.registry.write() as registry:
        registry.measurements.add_failure(model, Purpose.PROFILE, "local", "broken", final=True)
    assert lacking(installation, Purpose.PROFILE, []) == []
    assert ids(installation, due.teardowns_due, [], "local") == [model.id]


def test_a_backfill_on_other_hardware_does_not_stand_in_for_the_first_profile(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED, evaluate_only=True)
    with installation.registry.write() as registry:
        for kind in (Purpose.PROFILE, Purpose.SCORE):
            registry.measurements.add(model, kind, "h100", {}, {"measured": True})
    assert lacking(installation, Purpose.PROFILE, [], "cpu") == [model.id]
    assert lacking(installation, Purpose.SCORE, [], "cpu") == []
    assert ids(installation, due.teardowns_due, [], "cpu") == []
    assert ids(installation, due.teardowns_due, [], "h100") == [model.id]


def test_a_teardown_waits_for_the_grace_period_and_for_running_evaluations(installation, new_attempt):
    model, scorer = add_submission(installation.registry, status=Status.DEPLOYED), new_attempt(installation)
    teardown.deactivate(installation, model.id, "ada", "resting")
    assert ids(installation, due.teardowns_due, [], "local") == []
    with installation.registry.write() as registry:
        registry.submissions.update(registry.submissions.get(model.id), teardown_at=registry.now - 1)
    scoring = scorer.claim(scorer.submission(model.id), Purpose.SCORE)
    assert ids(installation, due.teardowns_due, [], "local") == []
    scoring.finish()
    assert ids(installation, due.teardowns_due, [], "local") == [model.id]


def test_a_score_waits_while_the_replies_are_sampled_and_fails_with_them(installation, new_attempt):
    model, sampling = add_submission(installation.registry, status=Status.DEPLOYED), new_attempt(installation)
    sampling.claim(model, REPLIES)
    assert (lacking(installation, Purpose.SCORE, []), lacking(installation, Purpose.PROFILE, [])) == ([], [model.id])
    sampling.fail("every request timed out", final=True)
    assert lacking(installation, Purpose.SCORE, []) == []
    assert read_record(installation, model.id).measurement_errors == dict.fromkeys(
        ["sample_replies", "family_friendly_score"], "every request timed out"
    )
