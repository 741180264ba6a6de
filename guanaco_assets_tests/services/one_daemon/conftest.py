"""The tests here share one `guanaco up`, with a team's definitions."""

from pathlib import Path

import pytest

from guanaco_assets_tests.harness import Site

LAUNCH = """mutation($selector: JobOrPipelineSelector!) {
    launchRun(executionParams: {selector: $selector}) { ... on LaunchRunSuccess { run { runId } } } }"""


@pytest.fixture(scope="package")
def site(tmp_path_factory, tiny_model):
    """`old` are three models that retired before the team had definitions. `long_run` lasts while the tests work."""
    with Site(
        tmp_path_factory.mktemp("one-daemon"), max_live=1, lease_seconds=30, allowed_hosts="dagster.test"
    ) as made:
        made.old = [made.run_here(tiny_model)["submission_id"] for _ in range(3)]
        made.settings["definitions"] = Path(__file__).with_name("slow_team.py")
        with made.up():
            location = {"repositoryLocationName": "guanaco", "repositoryName": "__repository__"}
            selector = {**location, "jobName": "__ASSET_JOB", "assetSelection": [{"path": ["three_minutes"]}]}
            made.long_run = made.graphql(LAUNCH, selector=selector)["launchRun"]["run"]["runId"]
            yield made
        assert made.processes() == []


@pytest.fixture(autouse=True)
def free_the_live_place(site):
    """A test that failed would keep the next one waiting for it."""
    yield
    for record in site.json("list"):
        if record["status"] not in ("torndown", "failed"):
            site.command("teardown", record["submission_id"], process=True)


@pytest.fixture
def own_runs(site):
    """Lists the runs since the test began. The clients may tear a model down unmeasured, which fails its runs."""
    earlier = {run["runId"] for run in site.runs()}
    return lambda: [run for run in site.runs() if run["runId"] not in earlier]
