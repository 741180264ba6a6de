"""`guanaco up` with GUANACO_DEFINITIONS."""

from collections import Counter

import pytest

from guanaco_assets_tests.harness import eventually

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("one daemon")]

BACKFILL = """mutation($parameters: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $parameters) { ... on LaunchBackfillSuccess { backfillId } } }"""


def test_their_evaluation_runs_by_itself_and_in_a_backfill_and_their_long_run_is_left_alone(site, own_runs, tiny_model):
    old = site.old[1:]
    assert [site.record(model)["evaluations"] for model in old] == [{}, {}]
    new = site.submit(tiny_model, "--evaluate-only")
    record = site.wait_for(new, lambda one: one["status"] == "torndown", seconds=400)
    assert record["family_friendly"]
    assert 0 <= record["evaluations"]["echo_rate"]["share"] <= 1
    assert Counter(run["jobName"] for run in site.runs(new)) == Counter(
        ["deploy", "profile", "score", "run_evaluations", "teardown"]
    )

    usage = site.json("usage")
    site.graphql(BACKFILL, parameters={"partitionNames": old, "assetSelection": [{"path": ["echo_rate"]}]})
    eventually(lambda: all(site.record(model)["evaluations"] for model in old), site.runs, every=1)
    assert site.json("usage") == usage  # No endpoint was started.

    eventually(lambda: all(run["endTime"] for run in site.runs()), site.runs, seconds=300, every=2)
    [long_run] = [run for run in site.runs() if run["runId"] == site.long_run]
    assert {run["status"] for run in (long_run, *own_runs())} == {"SUCCESS"}
    assert long_run["endTime"] - long_run["startTime"] >= 180
