"""A developer's loop, as a browser without scripts goes through it: look, change one setting, submit again."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from guanaco_assets.submission.formatter import PRESETS
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.reading import form_in, text_of

FIRST, SECOND = "org-tiny_v1", "org-tiny_v2"


@pytest.fixture
def door(sqlite_door, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    return sqlite_door


def errors(page):
    return {name: text_of(text) for name, text in re.findall(r'id="(\w+)-note" class="error">(.*?)</small', page.text)}


def stored(door, submission_id):
    with door.registry.read() as registry:
        return registry.submissions.get(submission_id)


@pytest.mark.parametrize(
    "formatter", ["chatml", "auto", {"bot_template": "\t{message}\r\n\\n", "truncate_by_message": True}]
)
def test_resubmit_fills_the_form_in_and_an_admins_copy_stays_its_developers(door, monkeypatch, formatter):
    monkeypatch.setattr(
        "guanaco_assets.weights.tokenizer.reading.chat_template", lambda *_: "{{ messages[-1].content }}"
    )
    params = {"temperature": 0.7, "max_input_tokens": 200, "stopping_words": ["\n\n", "You:", "\\"]}
    values = {"model_name": "A & B", "formatter": formatter, "reward_formatter": {"bot_template": "!"}}
    add_submission(door.registry, "org/tiny", Status.TORNDOWN, True, generation_params=params, **values)
    admin = door.browser("admin")
    [link] = re.findall(r'href="([^"]+)">Resubmit', admin.get(f"/submissions/{FIRST}").text)
    assert (door.browser("other").get(link).status_code, door.browser().get(link).status_code) == (404, 303)
    form = form_in(admin.get(link), "submit")
    assert form["formatter"] == (formatter if isinstance(formatter, str) else "custom")
    as_another = {**form, "form_token": None, "author": None, "key": door.keys["other"]}
    assert door.browser("other").post("/submit", **as_another).status_code == 404

    assert admin.post("/submit", **{**form, "top_k": "7"}).headers["Location"] == f"/submissions/{SECOND}"
    copy, wanted = stored(door, SECOND), stored(door, FIRST).spec.model_dump()
    wanted["generation_params"]["top_k"] = 7
    assert (copy.spec.model_dump(), copy.evaluate_only) == (wanted, True)
    by_the_api = stored(door, door.json("POST", f"/models/{FIRST}/resubmit", "admin")["submission_id"])
    assert [(one.developer_uid, one.by_admin) for one in (copy, by_the_api)] == [("dev-1", False)] * 2

    rows = [text_of(row) for row in admin.get("/submissions").text.split("<tr>")[2:]]
    assert [("top_k 7" in row, "only to be measured" in row) for row in rows] == [(0, 0), (1, 1), (0, 1)]
    assert [re.search(r"A & B \((\S+)\)", row)[1] for row in rows] == ["org-tiny_v3", SECOND, FIRST]


def test_a_double_click_makes_one_submission_and_a_change_or_a_new_form_another(door):
    browser = door.browser("owner")

    def blank():
        return {**form_in(browser.get("/submit"), "submit"), "model_repo": "org/tiny"}

    def submit(form):
        return browser.post("/submit", **form).headers["Location"].removeprefix("/submissions/org-tiny_")

    form = blank()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(submit, [form, form])) == ["v1", "v1"]
    assert [submit({**form, "top_k": "7"}), submit({**form, "evaluate_only": "on"})] == ["v2", "v3"]
    assert submit(blank()) == "v4"


def test_the_form_outlives_its_session_but_is_shown_to_nobody_else(door):
    browser = door.browser("owner")
    form = {**form_in(browser.get("/submit"), "submit"), "model_repo": "org/tiny", "model_name": "Kept"}
    elsewhere = door.browser("owner").post("/submit", **form)
    with door.registry.write() as registry:
        registry.sessions.close(*browser.session.cookies.values())
    ended, wrong = browser.post("/submit", **form), browser.post("/submit", **form, key=door.keys["revoked"])
    for page, status in ((elsewhere, 403), (ended, 401), (wrong, 401)):
        assert (page.status_code, form_in(page, "submit")["model_name"]) == (status, "Kept")
    for next_person in (door.browser("other"), door.browser()):  # Back sends the form again.
        page = next_person.post("/submit", **form, key=door.keys["owner"])
        assert (page.status_code, "Kept" in page.text, "Set-Cookie" in page.headers) == (403, False, False)
    page = door.browser().post("/arena/say", author=form["author"], character="cook", message="Kept")
    assert (page.status_code, "Kept" in page.text) == (403, False)
    assert (form_in(wrong, "submit")["key"], door.json("GET", "/models/", "owner")) == ("", {})
    done = browser.post("/submit", **{**form_in(ended, "submit"), "key": door.keys["owner"]})
    assert "Kept" in browser.get(done.headers["Location"]).text


def test_a_preset_is_the_start_of_a_custom_formatter(door):
    browser = door.browser("owner")
    for preset in PRESETS:
        shown = browser.post("/submit", formatter=preset, truncate_by_message="on", customize="yes")
        custom = form_in(shown, "submit")
        assert browser.post("/submit/preview", **custom).text == browser.post("/submit/preview", formatter=preset).text
        assert (custom["formatter"], "truncate_by_message" in custom) == (
            "custom",
            "truncate_by_message" in PRESETS[preset],
        )


def test_the_forms_errors_stand_beside_their_fields(door):
    browser = door.browser("owner")
    for form, expected in [
        ({"model_repo": ""}, {"model_repo": "Is required"}),
        ({"model_repo": "org/missing", "revision": "main"}, {"model_repo": "org/missing"}),
        ({"model_repo": "formatter/missing"}, {"model_repo": "not found"}),
        ({"revision": "nope"}, {"revision": "no revision 'nope'"}),
        ({"subfolder": "nope/"}, {"subfolder": "org/tiny/nope has no"}),
        ({"reward_repo": "org/tiny"}, {"reward_repo": "reward"}),
        ({"max_input_tokens": "8000"}, {"max_input_tokens": "context"}),
        ({"max_input_tokens": "1"}, {"max_input_tokens": "raise max_input_tokens"}),
        ({"min_p": "0,5", "top_k": "1.5"}, {"min_p": "Should be a number, like 0.5.", "top_k": "a whole number."}),
        (
            {"model_repo": "/etc", "top_p": "2", "formatter": "chatmel"},
            {"model_repo": "not a Hugging Face", "top_p": "not 2", "formatter": "chatml?"},
        ),
    ]:
        page = browser.post("/submit", **{"model_repo": "org/tiny", "model_name": "Kept", **form})
        assert (page.status_code, errors(page).keys()) == (400, expected.keys()), errors(page)
        assert [words for name, words in expected.items() if words not in errors(page)[name]] == [], errors(page)
        assert 'value="Kept"' in page.text


def test_a_refused_resubmit_or_redeploy_stays_on_its_page(door, monkeypatch):
    gone, browser = add_submission(door.registry, "org/gone", Status.TORNDOWN).id, door.browser("owner")
    page = browser.post("/submit", **form_in(browser.get("/submit", like=gone), "submit"))
    assert (list(errors(page)), form_in(page, "submit")["like"]) == (["model_repo"], gone)
    monkeypatch.setitem(vars(door.site.installation.settings), "max_pending", 0)
    page = browser.post(f"/submissions/{gone}/redeploy")
    assert (page.status_code, "the limit is 0" in page.text, "<h2>Log" in page.text) == (429, True, True)


def test_the_form_submits_what_its_preview_showed(door):
    browser = door.browser("owner")
    templates = {"user_template": "Q {message}\\n", "response_template": "A\\\\n"}
    form = {
        "model_repo": " org/tiny ",
        "formatter": "custom",
        "stopping_words": "\\n\r\nYou:\r\n",
        "top_k": " 7",
        **templates,
    }
    assert browser.post("/submit/preview", **form).text == "Q My boat sprang a leak.\nA\\n"
    assert "It can be submitted" in browser.post("/submit", **form, check="yes").text
    assert browser.post("/submit", **form, best_of="").headers["Location"] == "/submissions/org-tiny_v1"
    record = door.site.record("org-tiny_v1")
    assert [record["generation_params"][name] for name in ("stopping_words", "top_k", "best_of")] == [
        ["\n", "You:"],
        7,
        8,
    ]
    assert (record["formatter"]["user_template"], record["formatter"]["bot_template"]) == ("Q {message}\n", "")
