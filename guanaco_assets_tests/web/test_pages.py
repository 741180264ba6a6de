"""The pages, as a browser without scripts gets them."""

import html
import re

import pytest

from guanaco_assets.lifecycle.competition.battles import register
from guanaco_assets.submission.results import Capacity, Workload
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import add_capacity, add_results
from guanaco_assets_tests.web.reading import text_of

MARKUP = "\"'><img src=x onerror=alert(1)>{{ 7*7 }}"
A, B, C, NEW = (f"org-{name}_v1" for name in ("a", "b", "c", "new"))


def listed(browser, **query):
    page = browser.get("/", **query)
    assert page.status_code == 200
    cells = re.findall(r'<td class="name">\s*(?:<a href="/submissions/)?([^"\n]+)', page.text)
    return [html.unescape(cell) for cell in cells]


def test_a_models_page_shows_its_evaluations_to_its_owner_and_their_names_as_text(door):
    model = add_submission(door.registry, status=Status.DEPLOYED)
    with door.registry.write() as registry:
        registry.measurements.add(model, "evaluations.echo_rate", "local", {}, {"items": 0.123456, MARKUP: None})
    assert "echo_rate" not in door.browser().get(f"/submissions/{model.id}").text
    page = door.browser("owner").get(f"/submissions/{model.id}").text
    assert re.search(r"echo_rate</td>.*items</td>.*>0\.1235</td>", page)
    assert ("no value" in page, "<img src=x" in page) == (True, False)


def test_a_model_that_is_not_coherent_stands_out_and_only_its_owner_reads_its_reply(sqlite_door):
    door = sqlite_door
    sound, broken, unsampled = (add_submission(door.registry, f"org/{name}", Status.DEPLOYED) for name in "abc")
    with door.registry.write() as registry:
        for model, verdicts in ((sound, [False, True]), (broken, [True, False])):
            for coherent in verdicts:
                add_results(registry, model, text=MARKUP, coherent=coherent)
        registry.measurements.add_failure(unsampled, "sample_replies", "local", "every request failed", final=True)
    admin, anyone = door.browser("admin"), door.browser()
    assert re.findall(r">(\S+)</a> <span[^>]*>not coherent", anyone.get("/").text) == [B]
    assert re.findall("not coherent|coherence unknown", admin.get("/submissions").text) == [
        "coherence unknown",
        "not coherent",
    ]
    own, public = (one.get(f"/submissions/{B}").text for one in (admin, anyone))
    assert all("It needs 5.40 bits a byte." in page and "<img src=x" not in page for page in (own, public))
    assert ("A sample reply" in own, re.findall(r"\bworst", public)) == (True, [])
    assert "not coherent" not in anyone.get(f"/submissions/{A}").text

    rows = {
        line.split()[0]: line.split()[2]
        for line in door.site.command("list").stdout.splitlines()[2:]
        if line[:4] == "org-"
    }
    assert rows == {A: "passed", B: "failed", C: "error"}
    assert "It could not be measured" in door.site.command("show", C).stdout


def test_only_a_lexical_score_reads_profanity_only(door):
    model = add_submission(door.registry, status=Status.DEPLOYED)
    for judge in ("lexical", "guard (org/guard)"):
        with door.registry.write() as registry:
            add_results(registry, model, judge=judge)
        views = [door.browser().get(path).text for path in ("/", f"/submissions/{model.id}")]
        views += [door.site.command(*words).stdout for words in (["list"], ["show", model.id])]
        assert ["profanity only" in view for view in views] == [judge == "lexical"] * 4
        assert not any("standard error" in view for view in views)


@pytest.mark.parametrize(
    ("target", "order", "cells"),
    [
        ("mean<=3.7", [A, B, C], ["3.00", "too slow", "\N{EN DASH}"]),
        ("p90<=2", [C, B, A], ["0.50", "0.25", "\N{EN DASH}"]),
    ],
)
def test_the_leaderboard_gives_speeds_within_the_installations_target(door, monkeypatch, target, order, cells):
    monkeypatch.setitem(vars(door.site.installation.settings), "latency_target", target)
    for name, rates in {"a": {}, "b": {"mean<=3.7": 0, "p90<=2": 0.25}, "c": {"p90<=2": 0.5}}.items():
        submission = add_submission(door.registry, f"org/{name}", Status.DEPLOYED)
        capacities = [Capacity(target=one, requests_per_second=rate) for one, rate in rates.items()]
        with door.registry.write() as registry:
            for capacity in capacities or [None]:
                add_results(registry, submission, 3.0, capacity=capacity)
    browser = door.browser()
    assert listed(browser, sort="throughput") == order
    assert re.findall(r'<td class="number sorted">([^<]*)', browser.get("/?sort=throughput").text) == cells


@pytest.mark.parametrize(("streamed", "drawn"), [(True, "Time to first token (seconds)"), (False, "Latency (seconds)")])
def test_a_page_draws_what_the_target_limits_if_the_table_has_it(door, monkeypatch, streamed, drawn):
    monkeypatch.setitem(vars(door.site.installation.settings), "latency_target", "ttft_p90<=0.5")
    model = add_submission(door.registry, status=Status.DEPLOYED)
    workload = Workload(input_tokens=60, output_tokens=300, best_of=1) if streamed else None
    add_capacity(door.registry, model.id, 2, target="ttft_p90<=0.5", workload=workload)
    page = door.browser().get(f"/submissions/{model.id}").text
    assert f"{drawn}, by batch size" in page
    assert ("<td>0.120</td><td>75.0</td>" in page, "First token" in page) == (streamed, streamed)


def test_the_leaderboard_sorts_filters_and_pages(door, monkeypatch):
    browser = door.browser()
    assert "No models yet" in browser.get("/").text
    for name, status, throughput, score, hardware in (
        ("a", Status.DEPLOYED, 1.0, 0.8, "local"),
        ("b", Status.TORNDOWN, 10.0, 0.7, "local"),
        ("c", Status.DEPLOYED, 99.0, 0.9, "other hardware"),
    ):
        submission = add_submission(
            door.registry, f"org/{name}", status, model_name=f"{name} 100%" if name == "b" else None
        )
        with door.registry.write() as registry:
            add_results(registry, submission, 500.0, 0.1)  # An earlier result, which no longer counts.
            add_results(registry, submission, throughput, score, "a NUL: \0, and none: \\u0000", hardware=hardware)
    add_submission(door.registry, "org/new", Status.DEPLOYED, generation_params={"stopping_words": ["\0"]})
    add_submission(door.registry, "org/secret")
    for name in ("Vendor", "Z"):
        register(door.site.installation, name, "test")
    wins = [(A, B)] * 3 + [(B, C)] * 4 + [("Vendor", "Z")] * 9
    door.json("POST", "/battles", "admin", json=[{"model_a": a, "model_b": b, "winner": a} for a, b in wins])

    assert listed(browser) == [A, B, C, "Vendor", "Z", NEW]
    assert listed(browser, reverse=True)[:3] == [C, B, A]
    assert listed(browser, sort="name") == [B, A, C, NEW, "Vendor", "Z"]
    assert listed(browser, sort="battles") == ["Vendor", "Z", B, C, A, NEW]
    assert listed(browser, sort="throughput")[:3] == [C, B, A]  # C's earlier result is its only one on this hardware.
    assert "99.00" not in browser.get("/").text
    assert listed(browser, sort="friendly")[:3] == [C, A, B]
    assert listed(browser, status="outside") == ["Vendor", "Z"]
    assert listed(browser, q="DEV-1 org/", status="deployed") == [A, C, NEW]
    assert [listed(browser, q=q) for q in ("%", "vend", "'; --\0")] == [[B], ["Vendor"], []]
    monkeypatch.setattr("guanaco_assets.web.pages.leaderboard.ROWS_A_PAGE", 4)
    assert [listed(browser, page=page) for page in (2, 3)] == [["Z", NEW], []]
    assert 'href="/?q=e&amp;sort=name&amp;page=2" rel="next"' in browser.get("/", q="e", sort="name").text


def test_the_leaderboards_memory_follows_new_results_changes_of_status_and_deletions(door):
    browser = door.browser()

    def measure(submission, figure):
        with door.registry.write() as registry:
            add_results(registry, submission, figure, figure)

    def order():
        assert listed(browser, sort="friendly") == listed(browser, sort="throughput")
        return listed(browser, sort="friendly")

    a, b, c = (add_submission(door.registry, f"org/{name}", Status.DEPLOYED) for name in "abc")
    for submission, figure in ((a, 0.5), (b, 0.6), (a, 0.7), (c, 0.1)):
        measure(submission, figure)
        assert order()[0] == (A if figure == 0.1 else submission.id)
    with door.registry.write() as registry:
        registry.submissions.delete(c, "test")
    measure(b, 0.8)  # On SQLite, under the numbers that the deleted results had.
    assert order() == [B, A]
    door.json("POST", f"/models/{B}/deactivate", "owner")
    assert order() == [A]


def test_a_field_too_large_to_fit_on_reading_says_how_far_behind_it_is(sqlite_door, monkeypatch):
    for repo in ("org/a", "org/b"):
        add_submission(sqlite_door.registry, repo, Status.DEPLOYED)
    for limit in (2, 1):
        monkeypatch.setattr("guanaco_assets.web.board._FITTED_ON_READING", limit)
        sqlite_door.json("POST", "/battles", "admin", json=[{"model_a": A, "model_b": B, "winner": "tie"}])
        assert ("not yet counted: 1" in sqlite_door.browser().get("/").text) == (limit == 1)


def test_a_submissions_page_has_every_field_and_keeps_the_owners_part_from_others(door):
    model = add_submission(door.registry, status=Status.DEPLOYED)
    with door.registry.write() as registry:
        for hardware in ("h100", "local"):
            add_results(registry, model, text="for the owner", hardware=hardware)
        registry.logs.add(model.id, "a line for the owner")
    for who in (None, "other", "owner", "admin"):
        page = door.browser(who).get(f"/submissions/{model.id}").text
        assert re.findall(r"<dt>(\w+)</dt>", page) == list(door.site.record(model.id))
        assert (page.count("a mean latency of 3.7 s</text>"), "“h100”" in page) == (2, True)
        private = [words in page for words in ("for the owner", "worst for the owner", "a line for", ">Deactivate<")]
        assert private == [who in ("owner", "admin")] * 4
    assert "for the owner" not in door.call("GET", "/leaderboard").text

    path = f"/submissions/{add_submission(door.registry, 'org/secret').id}"
    feedback = [door.call("GET", "/feedback/org-secret_v1", who).status_code for who in (None, "other", "owner")]
    assert feedback == [404, 404, 200]
    assert [door.browser(who).get(path).status_code for who in (None, "other", "owner")] == [303, 404, 200]


def test_a_model_that_the_platform_retired_says_why(sqlite_door):
    field, browser = Field(sqlite_door.site.installation), sqlite_door.browser()
    field.configure(retire_keep_best=0)
    loser, trial = field.deploy("a"), field.deploy("b", evaluate_only=True)
    field.play(loser, wins=24, losses=88, ties=23)
    field.move(trial, Status.INACTIVE, Status.TORNDOWN)
    assert field.apply_policy() == [loser]
    words = "lost too often. It won 24 and lost 88 of 135 .*24 won, 88 lost, 23 tied: 26.3%, with a tie as half a win"
    assert re.search(words, text_of(browser.get(f"/submissions/{loser}")))
    assert "submitted only to be measured" in sqlite_door.browser("owner").get(f"/submissions/{trial}").text


def test_names_replies_and_logs_stay_text(sqlite_door, hub):
    door = sqlite_door
    model = add_submission(door.registry, status=Status.DEPLOYED, model_name=MARKUP, formatter={"bot_template": MARKUP})
    failed = add_submission(door.registry)
    with door.registry.write() as registry:
        add_results(registry, model, text=MARKUP)
        registry.logs.add(model.id, MARKUP)
        registry.submissions.change_status(failed, Status.FAILED, MARKUP, MARKUP)
    register(door.site.installation, MARKUP, "test")
    door.json("POST", "/battles", "admin", json=[{"model_a": MARKUP, "model_b": model.id, "winner": "tie"}])
    browser, history = door.browser("owner"), '[{"sender": "<img ", "message": "<img "}]'
    pages = [
        browser.get("/"),
        browser.get("/", q=MARKUP),
        browser.get("/submissions"),
        browser.get(f"/submissions/{model.id}"),
        browser.get(f"/submissions/{failed.id}"),
        browser.get(f"/submissions/{MARKUP}"),
        browser.get("/signin", link=MARKUP, then=MARKUP),
        browser.post("/submit", model_repo=MARKUP, formatter="custom", bot_template=MARKUP, stopping_words=MARKUP),
        browser.post("/arena/say", character="cook", history=history, message=MARKUP),
    ]
    for page in pages:
        assert (page.text.count("<img"), "&lt;img" in page.text, "&gt;49" in page.text) == (1, True, False), page.url
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_no_page_names_another_host(sqlite_door):
    browser = sqlite_door.browser("owner")
    for path in (
        "/",
        "/arena",
        "/submit",
        "/submissions",
        "/docs",
        "/signin",
        "/static/style.css",
        "/static/enhance.js",
    ):
        page = browser.get(path)
        assert (page.status_code, re.findall(r"https?://|[\"'(]//", page.text)) == (200, []), path


def test_a_voter_with_no_two_models_to_meet_is_asked_only_to_come_back(sqlite_door):
    add_submission(sqlite_door.registry, status=Status.DEPLOYED)
    browser = sqlite_door.browser()
    said = browser.post("/arena/say", character="cook", message="eggs")
    for page in (browser.get("/arena"), browser.get("/arena", character="cook"), said):
        assert re.search(r"the arena has 1\. (Come back|Try again) later\.<", page.text)


def test_a_templates_variables_are_shown_to_their_owner_alone(door):
    private = {"formatter": "auto", "chat_template_kwargs": {"persona": "a secret"}}
    a, b = (add_submission(door.registry, status=Status.DEPLOYED, **private).id for _ in range(2))
    for path in (f"/compare?a={a}&b={b}", f"/submissions/{a}"):
        pages = [door.browser(who).get(path) for who in (None, "other", "owner")]
        assert [(page.status_code, "a secret" in page.text) for page in pages] == [(200, False)] * 2 + [(200, True)]
    assert "a secret" not in door.call("GET", "/leaderboard").text
