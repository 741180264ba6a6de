"""Dagster's UI in a real browser. Screenshots are left in the test's folder."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from guanaco_assets_tests.harness import eventually

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("one daemon")]

FLEET = """{ assetOrError(assetKey: {path: ["fleet"]}) { ... on Asset { assetMaterializations(limit: 1) {
    metadataEntries { ... on TableMetadataEntry { table { records } } } } } } }"""


def test_old_models_are_measured_again_and_a_waiting_one_is_seen_and_torn_down(
    site, own_runs, page, tmp_path, tiny_model
):
    file = site.submission_file(tiny_model)
    first, second = site.old[0], site.json("run", file, "--keep")["submission_id"]
    waiting = site.submit(tiny_model)
    # The page shows the table as it is on loading.
    eventually(lambda: "waiting for a live place" in str(site.graphql(FLEET)), "the reaper to refresh `fleet`", every=1)
    ui = f"http://127.0.0.1:{site.dagster_port}"
    read_the_status_table(page, ui, first, second, waiting)
    page.screenshot(path=tmp_path / "fleet.png")
    tear_down(page, ui, waiting)
    assert site.wait_for_status(waiting, "failed")["failure_reason"] == "cancelled: torn down from Dagster"
    see_the_latency_curve(page, ui, first)
    page.screenshot(path=tmp_path / "latency_table.png")

    before = site.record(first)
    materialize_all(page, ui, first)
    again = site.wait_for(first, lambda record: measured_again(before, record, "family_friendly"))
    assert measured_again(before, again, "latency_profile")

    site.command("teardown", second, process=True)  # Playwright has this thread's event loop.
    jobs = Counter(run["jobName"] for run in site.runs(second))
    once = Counter(["deploy", "profile", "run_evaluations", "teardown"], score=4)  # A run for each of its assets.
    assert jobs == once, "The daemon repeated one."
    before = {model: site.record(model) for model in (first, second)}
    backfill_the_score(page, ui, first, second)
    for model, record in before.items():
        site.wait_for(model, lambda now, then=record: measured_again(then, now, "family_friendly"))

    eventually(lambda: {run["status"] for run in own_runs()} == {"SUCCESS"}, own_runs, every=1)
    page.goto(f"{ui}/runs")
    expect(page.get_by_text("teardown").first).to_be_visible()
    page.screenshot(path=tmp_path / "runs.png")

    assert [site.record(model)["status"] for model in before] == ["torndown"] * 2
    assert site.workers() == []


def measured_again(before, now, result):
    return now[result]["timestamp"] > before[result]["timestamp"]


def read_the_status_table(page, ui, torn_down, deployed, waiting):
    page.goto(f"{ui}/assets/fleet")
    for cells in (
        [deployed, "deployed", "", "the stress check passed"],
        [waiting, "pending", f"waiting for a live place, held by {deployed}", "submitted"],
        [torn_down, "torndown", "", "`guanaco run` finished"],
    ):
        row = page.locator(f'tr:has(> td:first-child:text-is("{cells[0]}"))').first
        expect(row.locator("td")).to_have_text([*cells, ""])
    expect(page.get_by_text("live_endpoints").first).to_be_visible()


def tear_down(page, ui, model):
    page.goto(f"{ui}/locations/guanaco/jobs/teardown/playground")
    page.get_by_placeholder("Partition").click()
    page.get_by_role("menuitem", name=model).click()
    expect(page.get_by_text(f"partition: {model}")).to_be_visible()
    page.get_by_role("button", name="Launch Run").click()


def see_the_latency_curve(page, ui, model):
    page.goto(f"{ui}/assets/latency_table?view=partitions&partition={model}")
    curve = page.get_by_alt_text("Latency and throughput by batch size")
    page.get_by_text("Show Markdown").or_(curve).first.click()
    expect(curve).to_be_visible()
    assert curve.evaluate("image => image.naturalWidth") > 0


def choose_partitions(page, *models):
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Select a partition or create one").click()
    for model in models:
        page.get_by_role("menuitem", name=model).click()
    dialog.get_by_text("Launch runs to materialize").click()  # Closes the menu.


def materialize_all(page, ui, model):
    page.goto(f"{ui}/locations/guanaco/asset-groups/lifecycle")
    page.get_by_role("button", name="Materialize all").click()
    choose_partitions(page, model)
    page.get_by_role("button", name="Launch 1 run").click()


def backfill_the_score(page, ui, *models):
    page.goto(f"{ui}/assets/family_friendly_score?view=partitions")
    page.get_by_role("button", name="Materialize").first.click()
    choose_partitions(page, *models)
    page.get_by_role("button", name=re.compile("Launch.*backfill")).click()
