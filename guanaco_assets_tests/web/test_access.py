"""Every route, with every kind of key."""

import re

import pytest
from fastapi.routing import APIRoute

from guanaco_assets.lifecycle.admin.sign_in import admin_link
from guanaco_assets.submission.status import Status
from guanaco_assets.web.app import ROUTERS
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.front_door import HELLO

ANYONE, DEVELOPER, OWNER, ADMIN = "anyone", "developer", "owner", "admin"
STEERING = ("deactivate", "teardown", "redeploy")
API = {
    **dict.fromkeys(["GET /leaderboard", "GET /latest_leaderboard", "GET /standings", "GET /feedback/{}"], ANYONE),
    **dict.fromkeys(["GET /judged_standings", "GET /head_to_head"], ANYONE),
    **dict.fromkeys(["GET /health", "HEAD /health", "GET /metrics", "POST /arena/pair", "POST /arena/vote"], ANYONE),
    **dict.fromkeys(["POST /models/submit", "POST /models/check", "GET /models/", "GET /records"], DEVELOPER),
    "GET /v1/models": DEVELOPER,
    **dict.fromkeys(["GET /models/{}", "POST /models/{}/chat", "POST /models/{}/resubmit"], OWNER),
    **dict.fromkeys(["POST /feedback/{}", "POST /v1/chat/completions", "POST /v1/completions"], OWNER),
    **{f"{method} /models/{{}}/{action}": OWNER for method in ("GET", "POST") for action in STEERING},
    **dict.fromkeys(["POST /battles", "GET /battles", "GET /battles/summary", "GET /battles/export"], ADMIN),
    **dict.fromkeys(["POST /battles/void", "GET /aliases", "GET /aliases/{}"], ADMIN),
    **{f"POST /aliases/{{}}/{action}": ADMIN for action in ("set", "rollback", "remove", "follow")},
}
PAGES = {
    **dict.fromkeys(["GET /", "GET /docs", "GET /submissions/{}", "GET /signin", "POST /signin"], ANYONE),
    **dict.fromkeys(["GET /arena", "POST /arena/say", "POST /arena/choose", "POST /signout"], ANYONE),
    **dict.fromkeys(["GET /submissions", "GET /submit", "POST /submit", "POST /submit/preview"], DEVELOPER),
    **dict.fromkeys(["POST /submissions/{}/chat", "GET /submissions/{}/replies", "POST /submissions/{}/{}"], OWNER),
    **dict.fromkeys(["GET /judged", "GET /compare"], ANYONE),
    **{f"{method} /admin/{name}": ADMIN for method in ("GET", "POST") for name in ("aliases", "keys", "votes")},
}
LET_IN = {
    ANYONE: {None, "revoked", "other", "owner", "admin"},
    DEVELOPER: {"other", "owner", "admin"},
    OWNER: {"owner", "admin"},
    ADMIN: {"admin"},
}


def test_the_tables_here_hold_every_route():
    routes = [route for router in ROUTERS for route in router.routes]
    assert all(isinstance(route, APIRoute) for route in routes)
    found = {f"{method} {re.sub(r'{.*?}', '{}', route.path)}" for route in routes for method in route.methods}
    assert found == API.keys() | PAGES.keys()


def test_each_api_route_lets_in_only_whom_it_should(door, hub):
    for route, rule in API.items():
        method, path = route.split()
        model = add_submission(door.registry, status=Status.DEPLOYED).id
        for who in (None, "revoked", "other", "owner", "admin"):
            body = {"json": {**HELLO, "model": model}} if method == "POST" else {}
            response = door.call(method, path.format(model), who, **body)
            if who in LET_IN[rule]:
                assert response.status_code in (200, 400, 409, 503) or "no alias" in response.text, (route, who)
            else:
                assert response.status_code == (403 if who in ("other", "owner") else 401), (route, who)
                assert door.site.statuses(model) == ["pending", "deployed"]


def test_an_aliass_key_opens_no_other_route_even_under_a_developers_name(sqlite_door):
    door, model = sqlite_door, add_submission(sqlite_door.registry, status=Status.DEPLOYED).id
    with door.registry.write() as registry:
        door.keys["app"] = registry.keys.create("dev-1", is_admin=False, alias="production")[1]
    for route, rule in API.items():
        method, path = route.split()
        if rule != ANYONE and route != "GET /v1/models":
            response = door.call(method, path.format(model), "app", json={**HELLO, "model": model})
            assert (response.status_code, "can only chat" in response.text) == (403, True), route
    door.json("POST", f"/feedback/{model}", "owner", json={"thumbs_up": True})
    assert door.json("GET", f"/feedback/{model}", "app")["feedback"] == {}
    assert door.json("GET", "/v1/models", "app")["data"] == []
    assert door.browser().post("/signin", key=door.keys["app"]).status_code == 403


def test_each_page_lets_in_only_whom_it_should(sqlite_door, hub):
    door = sqlite_door
    with door.registry.write() as registry:
        door.keys["revoked"] = registry.keys.create("dev-1", is_admin=False)[1]
    browsers = {who: door.browser(who) for who in (None, "revoked", "other", "owner", "admin")}
    with door.registry.write() as registry:
        registry.keys.revoke(door.keys["revoked"])
    for route, rule in PAGES.items():
        method, path = route.split()
        model = add_submission(door.registry, status=Status.DEPLOYED).id
        for who, browser in browsers.items() if path not in ("/signin", "/signout") else ():
            response = getattr(browser, method.lower())(path.format(model, "deactivate"))
            sent_away = response.headers.get("Location", "").startswith("/signin")
            assert (sent_away or response.status_code in (401, 403)) == (who not in LET_IN[rule]), (route, who)
            assert response.status_code < 500
            if who not in LET_IN[rule]:
                assert door.site.statuses(model) == ["pending", "deployed"]


def test_the_api_takes_either_header_and_never_a_cookie(sqlite_door):
    door, model = sqlite_door, add_submission(sqlite_door.registry, status=Status.DEPLOYED).id
    assert door.browser("owner").get(f"/models/{model}/deactivate").status_code == 401
    assert door.json("GET", "/models/", headers={"developer_key": door.keys["owner"]}) == {model: "deployed"}
    assert door.json("GET", "/models/", "other") == {}


@pytest.mark.parametrize(
    "forgery",
    [
        {"form_token": ""},
        {"form_token": "é" * 64},
        {"headers": {"Sec-Fetch-Site": "cross-site"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"Origin": "http://127.0.0.1:1"}},
        {"headers": {"Origin": "null"}},
    ],
)
def test_a_form_from_another_site_changes_nothing(sqlite_door, forgery):
    door, model = sqlite_door, add_submission(sqlite_door.registry, status=Status.DEPLOYED).id
    browser, path = door.browser("owner"), f"/submissions/{model}/deactivate"
    assert browser.post(path, **forgery).status_code == 403
    assert door.site.record(model)["status"] == "deployed"
    admin = door.browser("admin")
    for other in ("/submit", "/admin/aliases", "/admin/keys", "/admin/votes"):
        assert admin.post(other, name="mallory", **forgery).status_code == 403
    assert browser.post(path, headers={"Origin": door.url}).status_code == 303
    assert door.site.record(model)["status"] == "inactive"


def test_no_secret_is_stored(sqlite_door):
    door = sqlite_door
    [cookie] = door.browser("owner").session.cookies
    secrets = [*door.keys.values(), cookie.value, admin_link(door.site.installation, "boss")]
    stored = b"".join(file.read_bytes() for file in door.site.home.glob("registry.db*"))
    assert b"dev-2" in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []
    assert cookie.has_nonstandard_attr("HttpOnly")


def test_the_admins_link_works_once_and_is_offered_again_only_when_needed(door):
    link, browser = admin_link(door.site.installation, "root"), door.browser()
    assert browser.get("/signin", link=link).status_code == 200  # Looking does not use it up.
    assert browser.post("/signin", link=link, then="//elsewhere.test").headers["Location"] == "/submissions"
    assert "root (admin)" in browser.get("/").text
    assert door.browser().post("/signin", link=link).status_code == 401
    assert door.browser().post("/signin", key=door.keys["revoked"]).status_code == 401
    assert admin_link(door.site.installation, "root") is None
    with door.registry.write() as registry:
        registry.keys.revoke("boss")
        registry.keys.revoke("root")
    assert "Sign in" in browser.get("/").text
    assert admin_link(door.site.installation, "root")


def test_signing_out_ends_the_session_on_the_server(sqlite_door):
    browser = sqlite_door.browser("owner")
    cookies = browser.session.cookies.copy()
    browser.post("/signout")
    browser.session.cookies = cookies
    assert browser.get("/submit").status_code == 303
