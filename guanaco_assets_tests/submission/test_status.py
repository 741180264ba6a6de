from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.submission.status import Status


def test_the_allowed_changes():
    assert {f"{old} {new}" for old in Status for new in Status if old.may_become(new)} == {
        "pending deployed",
        "pending failed",
        "pending inactive",
        "deployed pending",
        "deployed inactive",
        "inactive deployed",
        "inactive torndown",
        "inactive pending",
        "failed pending",
        "torndown pending",
    }


@given(st.lists(st.sampled_from(Status), min_size=20, max_size=60))
def test_no_order_of_commands_skips_the_stress_check_or_the_retirement(wanted):
    history = [Status.PENDING]
    for status in wanted:
        # A deployment that was called off has no endpoint, so nothing can take that retirement back.
        called_off = history[-2:] == [Status.PENDING, Status.INACTIVE]
        if history[-1].may_become(status) and not (called_off and status is Status.DEPLOYED):
            history.append(status)
    for life in " ".join(history).split("pending")[1:]:
        # A model whose retirement is taken back goes on with the endpoint that passed the check.
        assert life.replace(" inactive deployed", "").split() in (
            ["failed"],
            *(["inactive", "torndown"][:steps] for steps in (1, 2)),
            *(["deployed", "inactive", "torndown"][:steps] for steps in range(4)),
        )
    assert history[-1] is Status.PENDING or history[-1].may_become(Status.PENDING)
