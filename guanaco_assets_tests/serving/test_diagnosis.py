import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.outages import OutageError
from guanaco_assets.serving.backend import DisruptedError
from guanaco_assets.serving.cluster import diagnosis
from guanaco_assets.serving.cluster.api import is_lasting_refusal
from guanaco_assets_tests.serving.statuses import ended, on_a_lost_node, pod, starting


@pytest.mark.parametrize(
    ("current", "trouble"),
    [
        (pod(), type(None)),
        (None, DisruptedError),
        (starting(), DisruptedError),
        (starting(reason="ImagePullBackOff"), DisruptedError),
        (on_a_lost_node(), DisruptedError),
        (pod(phase="Failed", conditions=["DisruptionTarget"], container=ended(), reason="Evicted"), DisruptedError),
        (pod(phase="Failed", conditions=[], reason="UnexpectedAdmissionError"), DisruptedError),
        (pod(conditions=[], container=ended("Unknown")), DisruptedError),  # Its node was rebooted.
        (pod(container={"lastState": ended("Unknown")["state"]}), type(None)),
        # It outgrew its own disk.
        (pod(phase="Failed", conditions=[], container=ended(), reason="Evicted"), TransientError),
        (pod(conditions=[], container=ended()), TransientError),
        (pod(conditions=[], container=ended("OOMKilled")), RefusedError),
        # An eviction that was called off.
        (pod(conditions=["Ready", "DisruptionTarget"]), type(None)),
    ],
)
def test_what_the_cluster_did_to_an_endpoint_is_told_from_what_it_did_itself(current, trouble):
    assert type(diagnosis.endpoint_trouble(current)) is trouble


def test_a_pull_is_waited_for_while_it_is_under_way_and_until_its_fourth_failure():
    def events(pulling, pulled=0, failed=0):
        counts = {'Pulling image "big"': pulling, "Successfully pulled": pulled, 'Failed to pull image "big"': failed}
        return [{"message": message, "count": count} for message, count in counts.items()]

    assert diagnosis.waiting_for(starting(), events(2, pulled=1)) == "waiting for its image to be pulled"
    assert diagnosis.waiting_for(starting(), events(2, pulled=2)) == "its Pod is starting"
    failing = starting(reason="ErrImagePull")
    assert diagnosis.pod_fault(failing) is diagnosis.pull_fault(failing, events(4, failed=3)) is None
    assert isinstance(diagnosis.pull_fault(failing, events(4, failed=4)), OutageError)


@pytest.mark.parametrize(
    ("message", "lasts"),
    [
        ('Internal error occurred: failed calling webhook "a": context deadline exceeded', False),
        ('Operation cannot be fulfilled on resourcequotas "a": the object has been modified', False),
        ('pods "a" is forbidden: status unknown for quota: team, resources: pods', False),
        ('pods "a" is forbidden: failed quota: team: must specify limits.cpu', True),
        ('admission webhook "a" denied the request: no', True),
    ],
)
def test_only_a_verdict_on_a_pod_is_a_refusal(message, lasts):
    assert is_lasting_refusal(message) == lasts
