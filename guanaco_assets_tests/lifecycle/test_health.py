import pytest

from guanaco_assets.lifecycle.aliases.routing import chat
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reaper import reap
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.measurement.openai_client import ReplyTimeoutError
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.samples import add_submission


def reap_until_restarted(site, installation, submission_id):
    eventually(lambda: [reap(installation, trust_expiry=True)] and not site.leases(), "the endpoint to be removed")
    assert site.workers() == []
    record = site.record(submission_id)
    assert (record["status"], record["generation"], record["endpoint_url"]) == ("pending", 2, None)
    return record["history"][-1]["reason"]


def test_a_dead_engine_restarts_its_endpoint(site, deployed):
    site.processes("workers.engine")[0].kill()
    site.wait_for(deployed, lambda record: "has died" in record["stage"])
    assert "The engine ended with status -9" in reap_until_restarted(site, site.installation, deployed)


def test_a_hung_engine_restarts_its_endpoint(site, deployed):
    site.processes("workers.engine")[0].suspend()
    impatient = Installation(Settings(**site.settings, reply_timeout_seconds=0.5))
    assert reap_until_restarted(site, impatient, deployed) == "its endpoint has not answered for 0.5 s"


def test_three_timeouts_in_a_row_restart_an_endpoint(site, deployed):
    impatient, hello = Installation(Settings(**site.settings, reply_timeout_seconds=0.1)), Conversation(chat_history=())
    [engine] = site.processes("workers.engine")

    def time_out(times):
        engine.suspend()
        for _ in range(times):
            with pytest.raises(ReplyTimeoutError):
                chat(impatient, deployed, hello)
        engine.resume()

    time_out(2)
    chat(site.installation, deployed, hello)
    time_out(2)
    assert reap(site.installation, trust_expiry=True) == []
    time_out(1)
    assert "3 replies in a row" in reap_until_restarted(site, site.installation, deployed)


def test_a_model_fails_after_three_restarts(installation):
    submission, seen = add_submission(installation.registry), []
    for _ in range(4):
        with installation.registry.write() as registry:
            registry.submissions.change_status(registry.submissions.get(submission.id), Status.DEPLOYED, "test", "up")
        reap(installation, trust_expiry=True)
        seen.append(read_record(installation, submission.id).model_dump(mode="json"))
    assert [record["status"] for record in seen] == ["pending", "pending", "pending", "failed"]
    assert seen[-1]["failure_reason"] == "restarted 3 times, and again its endpoint is missing"
