import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from guanaco_assets.errors import RefusedError, SkippedError
from guanaco_assets.lifecycle.evaluations.evaluation import evaluate
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.leases.capacity import Priority, of_kind
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.lifecycle.outage import registry_outage
from guanaco_assets_tests.samples import add_submission


def test_a_retry_does_not_wait_for_the_place_that_an_outage_kept_it_from_giving_back(site, new_attempt):
    step = new_attempt(site.installation).claim(add_submission(site.installation.registry), Purpose.DEPLOY)
    with ExitStack() as outage, temporary_place(step, Purpose.QUANTIZE, own_hardware=True) as first:
        outage.enter_context(registry_outage(site.installation))
    assert [lease.id for lease in of_kind(site.leases(), Kind.TASK)] == [first.id]
    with temporary_place(step, Purpose.QUANTIZE, own_hardware=True) as second:
        assert [lease.id for lease in of_kind(site.leases(), Kind.TASK)] == [second.id]


def test_a_run_that_ends_during_an_outage_still_removes_its_endpoint(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    store_weights(attempt, pending)
    deploy_endpoint(attempt, pending)
    with registry_outage(site.installation):
        attempt.holder.close()
    eventually(lambda: not site.workers(), "the endpoint to go", seconds=30)


def test_a_place_promised_to_guanaco_run_is_not_taken(site, pending, new_attempt):
    attempt = new_attempt(site.installation)
    store_weights(attempt, pending)
    for _ in range(site.installation.settings.max_live):
        new_attempt(site.installation).claim(add_submission(site.installation.registry), Purpose.FOREGROUND)
    with pytest.raises(SkippedError, match="No live place"):
        deploy_endpoint(attempt, pending)


@pytest.mark.parametrize("evaluation", [LATENCY, FAMILY_FRIENDLY])
def test_a_first_evaluation_that_was_still_queued_at_the_teardown_takes_no_hardware(site, new_attempt, evaluation):
    model = add_submission(site.installation.registry, status=Status.TORNDOWN)
    with pytest.raises(SkippedError, match="torn down"):
        evaluate(new_attempt(site.installation, priority=Priority.FIRST_EVALUATION), evaluation, model.id)


def test_of_two_who_each_hold_a_place_and_want_another_one_is_refused_and_one_gets_it(tmp_path, new_attempt):
    both_have_one = threading.Barrier(2)

    def place(purpose):
        step = new_attempt(site.installation).claim(add_submission(site.installation.registry), Purpose.LOAN)
        return temporary_place(step, purpose, own_hardware=True)

    def take_two(_):
        with place(Purpose.LOAN):
            both_have_one.wait(60)
            try:
                with place(Purpose.LOAN):
                    return "got it"
            except RefusedError:
                return "refused"

    with Site(tmp_path, max_temporary=2) as site, ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(take_two, range(2))) == ["got it", "refused"]
        with place(Purpose.EVALUATE) as alone, place(Purpose.LOAN) as its_loan:
            assert (alone.exclusive, site.leases()[-1].id, site.leases()[-1].granted_at > 0) == (
                True,
                its_loan.id,
                True,
            )
