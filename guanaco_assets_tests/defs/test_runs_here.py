import pytest

from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.errors import RefusedError, SkippedError
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission


def test_a_run_that_loses_a_race_is_made_again(site, instance, monkeypatch):
    model, tries = add_submission(site.installation.registry, status=Status.TORNDOWN), []

    def evaluate(attempt, *_):
        tries.append(attempt)
        if len(tries) > 1:
            raise RefusedError("It got its turn.")
        rival = Holder(site.installation, "rival")
        try:
            Attempt(rival).claim(model, Purpose.PROFILE)
            attempt.claim(model, Purpose.PROFILE)
        finally:
            rival.close("done")

    monkeypatch.setattr("guanaco_assets.defs.evaluations.evaluate", evaluate)
    assert RunsHere(site.installation, "test").in_turn("profile", model.id, {}, []) == "It got its turn."


@pytest.mark.parametrize("error", [RefusedError, SkippedError])
def test_a_fault_that_only_reads_like_a_race_is_returned(site, instance, monkeypatch, error):
    model, errors = add_submission(site.installation.registry, status=Status.TORNDOWN), [error]

    def evaluate(*_):
        raise errors.pop()("Another run is at work")

    monkeypatch.setattr("guanaco_assets.defs.evaluations.evaluate", evaluate)
    assert "Another run is at work" in RunsHere(site.installation, "test").in_turn("profile", model.id, {}, [])
