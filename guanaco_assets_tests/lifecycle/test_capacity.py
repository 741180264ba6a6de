from dataclasses import replace

from guanaco_assets.lifecycle.leases.capacity import Priority, blockers, live_claims
from guanaco_assets.registry.leases import Kind, Lease, Purpose


def task(name, priority=Priority.BACKFILL, asked=0, running=False, key=None):
    return Lease(
        name,
        Kind.TASK,
        Purpose.QUANTIZE if key else Purpose.PROFILE,
        priority=priority,
        exclusive=key is None,
        weights_key=key,
        requested_at=asked,
        granted_at=asked if running else None,
    )


def free_to_start(leases, places):
    waiting = [one for one in leases if one.kind is Kind.TASK and one.granted_at is None]
    return [one.id for one in waiting if not blockers(one, leases, places)]


def test_deployments_go_first_then_first_evaluations_then_backfills():
    leases = [
        task("backfill", asked=1),
        task("later evaluation", Priority.FIRST_EVALUATION, asked=3),
        task("evaluation", Priority.FIRST_EVALUATION, asked=2),
        task("deployment", Priority.DEPLOYMENT, asked=4, key="k"),
    ]
    for expected in ("deployment", "evaluation", "later evaluation", "backfill"):
        assert free_to_start(leases, 1) == [expected]
        leases = [one for one in leases if one.id != expected]


def test_quantize_jobs_share_the_places():
    leases = [task("a", running=True, key="a"), task("b", key="b")]
    assert (free_to_start(leases, 1), free_to_start(leases, 2)) == ([], ["b"])


def test_the_same_weights_are_not_made_twice_at_once_and_the_twin_holds_nobody_up():
    leases = [task("first", running=True, key="k"), task("twin", asked=1, key="k"), task("other", asked=2, key="o")]
    assert free_to_start(leases, 5) == ["other"]


def test_a_measurement_has_the_machine_to_itself():
    assert free_to_start([task("job", running=True, key="k"), task("profile")], 5) == []
    assert free_to_start([task("profile", running=True), task("job", key="k")], 5) == []


def test_a_place_is_free_only_once_its_hardware_is_confirmed_gone():
    assert free_to_start([replace(task("dying", running=True), ended_at=1), task("next")], 1) == []


def test_a_backfill_does_not_slip_in_between_the_steps_of_a_deployment():
    deploying = Lease("step", Kind.STEP, Purpose.DEPLOY)
    assert free_to_start([deploying, task("backfill")], 1) == []
    assert free_to_start([deploying, task("stress", Priority.DEPLOYMENT)], 1) == ["stress"]


def test_a_submission_being_deployed_claims_one_live_place():
    leases = [
        Lease("1", Kind.STEP, Purpose.DEPLOY, submission_id="starting"),
        Lease("2", Kind.ENDPOINT, Purpose.LIVE, submission_id="starting"),
        Lease("3", Kind.STEP, Purpose.FOREGROUND, submission_id="by hand"),
        Lease("4", Kind.STEP, Purpose.PROFILE, submission_id="retired"),
    ]
    assert live_claims(leases) == {"starting", "by hand"}
