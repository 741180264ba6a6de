"""What visitors and owners read on a site that has something of everything. No test here changes it."""

import re

import pytest
from pydantic import TypeAdapter

from guanaco_assets.web.app import ROUTERS
from guanaco_assets.web.pages.rendering import prose, stage_words
from guanaco_assets_tests.web import full_site
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.full_site import BEST, CANCELLED, FAILED, HOSTED, OUTSIDERS, RESTARTING, SECOND, WITHDRAWN
from guanaco_assets_tests.web.reading import text_of

pytestmark = pytest.mark.xdist_group("full site")

MARKUP = "\"'><img src=x>`<img src=x>`{{ 7*7 }}"


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    with FrontDoor(tmp_path_factory.mktemp("full"), price_per_hour=2) as opened:
        full_site.fill(opened, MARKUP)
        opened.json("POST", f"/feedback/{BEST}", "owner", json={"thumbs_up": True, "public": True})
        yield opened


def rows_of(page):
    return re.findall(r"<tr.*?</tr>", page.text.partition("<tbody>")[2].partition("</tbody>")[0], re.S)


def test_no_page_has_raw_wording_or_a_users_markup_and_none_is_kept_for_back(door):
    admin = door.browser("admin")
    raw = r"\d{4}-\d\d-\d\d|latency_table|family_friendly_score|torndown|reaper|\bNone\b|<=|Not Allowed|unable to parse"
    for path in [*full_site.PAGES, "/arena/say", "/?page=x", "/?reverse=x", "/nowhere"]:
        page = admin.get(path)
        assert page.ok == (path in full_site.PAGES), path
        assert (page.text.count("<img"), "49" in re.findall(r"`(\d+)", page.text)) == (1, False), path
        assert path == "/docs" or re.findall(raw, text_of(page)) == [], path
        assert page.headers["Cache-Control"] == "no-store", path
        assert "boss (admin)" in page.text


def test_a_stage_is_put_into_words():
    stage = "queued for latency_table and echo_rate, behind a_v1 (profile)"
    assert (
        stage_words(stage) == "queued for the latency table, the evaluation echo_rate, behind a_v1 (measuring latency)"
    )
    assert prose("at 2026-03-01T09:05:00+00:00, `a <b>`") == "at 1 Mar 2026, 09:05 UTC, <code>a &lt;b&gt;</code>"
    assert prose("2026-02-31T09:05:00+00:00") == "2026-02-31T09:05:00+00:00"


def test_the_leaderboard_keeps_one_scale_and_explains_itself(door):
    browser = door.browser()
    pages = [browser.get("/", **query) for query in ({"page": 2}, {"status": "deployed"}, {"q": SECOND})]
    bars = {re.search(r"<svg.*</svg>", row, re.S)[0] for page in pages for row in rows_of(page) if SECOND in row}
    assert len(bars) == 1
    assert all(f"/submissions/{SECOND}" in page.text and "within its bar" in page.text for page in pages)
    assert "All 66 Live 3 Retired 1 Outside 61" in text_of(pages[0])
    assert [" live " in text_of(row) for row in rows_of(pages[1])] == [True] * 3
    assert [WITHDRAWN in row for row in rows_of(browser.get("/", status="retired"))] == [True]
    record = door.site.record(SECOND)
    assert f"could rank {record['rank_best']} to {record['rank_worst']}" in text_of(pages[2])
    [island] = map(text_of, rows_of(browser.get("/", q="Island")))
    assert re.search("outside: known only from imported votes.*unlinked: no chain of battles", island)


def test_a_models_page_says_why_it_is_not_live_and_counts_its_ties(door):
    anyone, owner = door.browser(), door.browser("owner")

    def read(browser, model):
        return text_of(browser.get(f"/submissions/{model}"))

    assert "Withdrawn by its owner." in read(anyone, WITHDRAWN)
    assert ("Cancelled by its owner" in read(owner, CANCELLED), "Quantized" in read(owner, CANCELLED)) == (True, False)
    assert "Quantized failed" in read(owner, FAILED)
    assert "Storyteller restarting" in read(anyone, RESTARTING)
    assert "is being restarted. It keeps" in read(anyone, RESTARTING)
    assert "is being restarted: its endpoint died." in read(owner, RESTARTING)
    *counts, share = re.search(r"(\d+) won, (\d+) lost, (\d+) tied: ([\d.]+)%", read(anyone, BEST)).groups()
    won, lost, tied = map(int, counts)
    assert (won + lost + tied, tied > 0) == (door.site.record(BEST)["num_battles"], True)
    assert share == f"{100 * (won + tied / 2) / (won + lost + tied):.1f}"


def test_sample_replies_are_for_the_owner_alone(door):
    paths = (f"/submissions/{BEST}/replies", f"/compare?a={BEST}&b={SECOND}")
    for who in (None, "other", "owner"):
        browser = door.browser(who)
        assert ["replies with" in browser.get(path).text for path in paths] == [who == "owner"] * 2
        assert (paths[0] in browser.get(f"/submissions/{BEST}").text) == (who == "owner")
    assert [browser.get(paths[0], page=page).text.count("replies with") for page in (1, 2, 3)] == [50, 10, 0]
    assert "60 in all" in text_of(browser.get(paths[0]))
    assert "It has none." in text_of(browser.get(f"/submissions/{FAILED}/replies"))


def test_the_judged_board_stands_apart_from_peoples(door):
    browser = door.browser()
    judged, people = (re.findall(r"/submissions/([\w-]+)", browser.get(path).text) for path in ("/judged", "/"))
    assert (judged, people[0]) == ([SECOND, BEST], BEST)
    assert re.search("No person voted here.*Judged by strong-model", text_of(browser.get("/judged")))
    assert re.search(f"By the battle judge.*{SECOND} 25%", text_of(browser.get(f"/submissions/{BEST}")))


@pytest.mark.parametrize(
    ("a", "b", "status", "words"),
    [
        (SECOND.upper(), BEST, 200, rf"Storyteller \({BEST}\) is better than Storyteller \({SECOND}\) by the votes"),
        (HOSTED, BEST, 200, r"Nothing is known.*private \(hosted\)"),
        (OUTSIDERS[0], OUTSIDERS[-1], 200, r"Imported model 0 \(13B\) is better than .* by people.*s ratings"),
        (MARKUP, "Island", 200, r"scored 0% of 1 battle|Several models"),
        ("Island", BEST, 200, r"Nothing is known.*\(unlinked\).*Quality against cost"),
        ("Storyteller", BEST, 400, f"by its id: {BEST}, {SECOND}"),
        (BEST, BEST, 400, "two different"),
        (FAILED, BEST, 404, "No model is called"),
        ("\0", BEST, 404, "No model is called"),
    ],
)
def test_anyone_compares_any_two_models_that_they_may_see(door, a, b, status, words):
    page = door.browser().get("/compare", a=a, b=b)
    assert (page.status_code, bool(re.search(words, text_of(page)))) == (status, True), text_of(page)
    assert (page.text.count("<img"), FAILED in page.text) == (1, a == FAILED)


def test_the_documented_replies_are_the_real_ones(door):
    """A new field of a reply that is built as a dictionary belongs in web/api/shapes.py."""
    routes = [route for router in ROUTERS for route in router.routes if "GET" in route.methods]
    shapes = {route.path: route.responses.get(200, {}).get("model", route.response_model) for route in routes}
    for path, shape in ((path, shape) for path, shape in shapes.items() if shape):
        asked = path.format(submission_id=BEST, name="next")
        reply = door.call(
            "GET", asked, "owner" if path == "/models/" else "admin", params={"model_a": BEST, "model_b": SECOND}
        )
        assert reply.json(), path
        TypeAdapter(shape).validate_json(reply.text, extra="forbid")


def test_every_route_is_described_with_its_body_and_its_reply(door):
    routes = {
        " ".join(text_of(one).split()[:2]): text_of(one)
        for one in door.browser().get("/docs").text.split('<details class="route">')[1:]
    }
    assert len(routes) == sum(map(len, door.json("GET", "/openapi.json")["paths"].values()))
    assert [name for name, text in routes.items() if not re.search(r"Reply (\[?\{|Text, as)", text)] == []
    assert re.search(
        r'formatter\?: "pygmalion" \|.*"auto" \| \{.*notice: string \| null', routes["POST /models/submit"]
    )
    assert re.search(r"content: string \|.*choices: \[\{.*text/event-stream", routes["POST /v1/chat/completions"])
    assert 'format?: "csv" | "jsonl" | "dpo" = "csv"' in routes["GET /battles/export"]
