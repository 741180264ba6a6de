"""Every model that one submission can involve, through Dagster: its own at four bits, a reward model and a judge."""

import dagster as dg
import pytest

from guanaco_assets.figures import rounded
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_guard import write_guard

pytestmark = pytest.mark.services


def test_a_run_is_verified_rewarded_and_guarded(tmp_path):
    model, reward = (cases.write_case(name, tmp_path / name) for name in ("mistral-window", "qwen3-reward"))
    guard = str(write_guard(tmp_path / "guard"))
    patient = {"stress_timeout_seconds": 120, "reply_timeout_seconds": 120}
    # A random model has no clear favourite for the next token.
    fidelity = {"fidelity_tokens": 512, "fidelity_q4_min_agreement": 0.4}
    with Site(tmp_path, preset="full", guard_model=guard, **fidelity, **patient) as site:
        file = site.submission_file(model, quantization="q4", reward_repo=str(reward))
        record = site.json("run", file)
        assert site.processes() == site.leases() == []
        assert record["measurement_errors"] == {}
        assert [record["weights"][role]["profile"] for role in ("model", "reward")] == ["q4", "q8"]
        assert (record["reward_model"], record["family_friendly_judge"][:18]) == (
            "local/qwen3-reward",
            "guard (local/guard",
        )
        assert [row["batch_size"] for row in record["latencies"]][:1] == [1]
        with dg.DagsterInstance.from_config(str(site.home / "dagster")) as instance:
            events = instance.all_logs(instance.get_runs()[-1].run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        shown = events[0].dagster_event.event_specific_data.metadata
        assert shown["top1_agreement"].value == rounded(record["weights"]["model"]["top1_agreement"])

        strict = {"GUANACO_FIDELITY_Q4_MAX_KL": "1e-9"}
        blocked = site.json("run", file, env=strict, status=1)
        assert site.statuses(blocked["submission_id"]) == ["pending", "failed"]
        assert "changes the model too much" in blocked["failure_reason"]
