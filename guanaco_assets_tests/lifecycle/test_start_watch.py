from types import SimpleNamespace

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.stages import workers
from guanaco_assets.registry.leases import Purpose
from guanaco_assets_tests.samples import add_submission


def test_a_start_may_take_hours_while_it_moves_and_ten_minutes_when_it_does_not(site, new_attempt, monkeypatch):
    def spend(seconds, line):
        watch.report(f"… {line}")
        clock.now += seconds
        watch.check()

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(workers, "time", clock)
    step = new_attempt(site.installation).claim(add_submission(site.installation.registry), Purpose.DEPLOY)
    watch = workers.StartWatch(step)
    spend(9000, "waiting for a node: none has room")
    spend(900, "waiting for its image to be pulled")
    for gigabytes in range(20):
        spend(590, f"fetching the weights: {gigabytes} GB")
    spend(590, "loading the model")
    with pytest.raises(TransientError, match=r"600 s without progress \(loading the model\)"):
        spend(20, "loading the model")
