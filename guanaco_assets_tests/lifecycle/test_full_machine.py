"""The latency table of a model whose second copy does not fit beside its live one."""

import pytest

from guanaco_assets.errors import NoRoomError
from guanaco_assets.lifecycle.chat import find_endpoint, note_timeout
from guanaco_assets.lifecycle.evaluations.evaluation import evaluate
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.reconcile.health import TIMEOUTS_IN_A_ROW, restart_unhealthy
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.serving.local import LocalServing
from guanaco_assets.settings import Settings


@pytest.fixture
def fills_the_machine(deployed, monkeypatch):
    monkeypatch.setattr(LocalServing, "free_memory", lambda _: 1000)
    return deployed


def test_it_is_measured_on_its_live_endpoint_which_serves_on(site, fills_the_machine, new_attempt):
    before = site.record(fills_the_machine)["endpoint_url"]
    # Filed under the name that the machine had at the deployment, the table would stay due for ever.
    renamed = Installation(Settings(**site.settings, hardware="workstation"))
    evaluate(new_attempt(renamed), LATENCY, fills_the_machine)
    record = site.record(fills_the_machine)
    assert (record["status"], record["endpoint_url"]) == ("deployed", before)
    assert list(record["latency_by_hardware"]) == ["workstation"]
    assert "its live endpoint is measured" in site.log(fills_the_machine)
    assert [row["stage"] for row in site.json("usage", "--by", "stage") if row["stage"] == "profile"] == []
    site.command("chat", fills_the_machine, "Hello")


def test_an_endpoint_that_an_app_relies_on_is_not_put_under_load(site, fills_the_machine, new_attempt):
    site.command("alias", "set", "production", fills_the_machine)
    with pytest.raises(NoRoomError, match=r"answers for production.*Tear down another model"):
        evaluate(new_attempt(site.installation), LATENCY, fills_the_machine)


def test_with_no_live_endpoint_the_lack_of_room_is_the_fault(site, fills_the_machine, new_attempt):
    teardown.tear_down(new_attempt(site.installation), fills_the_machine, "asked")
    with pytest.raises(NoRoomError, match="GB is free"):
        evaluate(new_attempt(site.installation), LATENCY, fills_the_machine)


def test_chats_that_time_out_behind_the_profiler_restart_nothing(site, deployed, new_attempt):
    submission, endpoint = find_endpoint(site.installation, deployed)

    def restarts_after_timeouts():
        for _ in range(TIMEOUTS_IN_A_ROW):
            note_timeout(site.installation, endpoint)
        return restart_unhealthy(site.installation)

    step = new_attempt(site.installation).claim(submission, Purpose.PROFILE)
    with temporary_place(step, Purpose.PROFILE, own_hardware=True):
        assert not restarts_after_timeouts()
    assert restarts_after_timeouts()
