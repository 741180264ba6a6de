"""`guanaco up` with GUANACO_DEFINITIONS."""

from pathlib import Path

import pytest

from guanaco_assets_tests.harness import Site, eventually

pytestmark = pytest.mark.services

TEAM = str(Path(__file__).with_name("slow_team.py"))
LAUNCH = """mutation($selector: JobOrPipelineSelector!) {
    launchRun(executionParams: {selector: $selector}) { ... on LaunchRunSuccess { run { runId } } } }"""
BACKFILL = """mutation($parameters: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $parameters) { ... on LaunchBackfillSuccess { backfillId } } }"""


def test_their_evaluation_runs_by_itself_and_in_a_backfill_and_their_long_run_is_left_alone(tmp_path, tiny_model):
    with Site(tmp_path, lease_seconds=30) as site:
        old = [site.json("run", site.submission_file(tiny_model))["submission_id"] for _ in range(2)]
        assert [site.record(model)["evaluations"] for model in old] == [{}, {}]
        site.settings["definitions"] = TEAM
        with site.up():
            location = {"repositoryLocationName": "guanaco", "repositoryName": "__repository__"}
            selector = {**location, "jobName": "__ASSET_JOB", "assetSelection": [{"path": ["three_minutes"]}]}
            long_run = site.graphql(LAUNCH, selector=selector)["launchRun"]["run"]["runId"]

            new = site.submit(tiny_model, "--evaluate-only")
            assert (
                0
                <= site.wait_for(new, lambda one: one["status"] == "torndown", seconds=400)["evaluations"]["echo_rate"][
                    "share"
                ]
                <= 1
            )

            usage = site.json("usage")
            site.graphql(BACKFILL, parameters={"partitionNames": old, "assetSelection": [{"path": ["echo_rate"]}]})
            eventually(lambda: all(site.record(model)["evaluations"] for model in old), site.runs, every=1)
            assert site.json("usage") == usage  # No endpoint was started.

            eventually(lambda: all(run["endTime"] for run in site.runs()), site.runs, seconds=300, every=5)
            runs = {run["runId"]: run for run in site.runs()}
            assert {run["status"] for run in runs.values()} == {"SUCCESS"}
            assert runs[long_run]["endTime"] - runs[long_run]["startTime"] >= 180
