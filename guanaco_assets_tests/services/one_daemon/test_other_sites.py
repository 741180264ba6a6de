"""A page on another origin, in a real browser, tries each way to steer Dagster's webserver."""

from functools import partial
from http.server import SimpleHTTPRequestHandler
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect

from guanaco_assets_tests.loopback import serve

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("one daemon")]

# Each takes an address, and ends once the server has dealt with it.
WAYS = {
    "img": "url => new Promise(done => Object.assign(new Image(), {onload: done, onerror: done, src: url}))",
    "fetch": "url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(() => {})",
    "form": """url => new Promise(done => {
        document.body.innerHTML = '<iframe name="out"></iframe><form method="post" target="out"></form>';
        document.querySelector('iframe').onload = done;
        Object.assign(document.forms[0], {action: url}).submit();
    })""",
}
# Dagster's socket runs only subscriptions, which read runs' logs. So what counts is whether it opens.
SOCKET_OPENS = """url => new Promise(done => Object.assign(
    new WebSocket(url.replace('http', 'ws'), 'graphql-ws'), {onopen: () => done(true), onclose: () => done(false)}))"""


@pytest.fixture
def elsewhere(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    with serve(partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        yield server.url


def launch(way):
    return f"""mutation {{ launchRun(executionParams: {{
        selector: {{repositoryLocationName: "guanaco", repositoryName: "__repository__", jobName: "__ASSET_JOB",
                    assetSelection: [{{path: ["fleet"]}}]}},
        executionMetadata: {{tags: [{{key: "way", value: "{way}"}}]}} }}) {{ __typename }} }}"""


def ways_that_launched(site):
    runs = site.graphql("{ runsOrError { ... on Runs { results { tags { key value } } } } }")["runsOrError"]["results"]
    return {tag["value"] for run in runs for tag in run["tags"] if tag["key"] == "way"}


def test_only_dagsters_own_pages_and_plain_clients_launch_runs(site, page, elsewhere):
    ui = f"http://127.0.0.1:{site.dagster_port}"

    def attempt(way, name):
        page.evaluate(WAYS[way], f"{ui}/graphql?{urlencode({'query': launch(name)})}")

    page.goto(elsewhere)
    for way in WAYS:
        attempt(way, way)
    page.evaluate(WAYS["fetch"], f"{ui}/report_asset_materialization/planted")
    for host in ("other.test", "dagster.test"):
        requests.post(f"{ui}/graphql", json={"query": launch(host)}, headers={"Host": host}, timeout=120)
    planted = "planted" in str(site.graphql("{ assetsOrError { ... on AssetConnection { nodes { id } } } }"))
    opened = page.evaluate(SOCKET_OPENS, f"{ui}/graphql")
    assert (ways_that_launched(site), planted, opened) == ({"dagster.test"}, False, False)

    page.set_content(f'<iframe src="{ui}/assets"></iframe>')
    assert "Dagster" not in page.frames[1].title()

    page.set_content(f'<a href="{ui}/assets">Dagster</a>')
    page.get_by_role("link").click()
    expect(page.get_by_text("latency_table").first).to_be_visible()
    for way in ("img", "fetch"):
        attempt(way, f"own {way}")
    assert ways_that_launched(site) == {"dagster.test", "own img", "own fetch"}
    assert page.evaluate(SOCKET_OPENS, f"{ui}/graphql")
