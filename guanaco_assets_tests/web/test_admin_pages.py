"""The admin's pages, without scripts."""

import re

from guanaco_assets.lifecycle.admin.sign_in import admin_link
from guanaco_assets.lifecycle.aliases.view import read_alias
from guanaco_assets.measurement.competitors import HostedClient
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets_tests.web.reading import text_of

SEEN = r'name="seen" value="([^"]+)"'


def add_hosted(door, *names):
    """They answer for an alias with no endpoint."""
    with door.registry.write() as registry:
        for name in names:
            registry.submissions.add_hosted(name, Hosted(url=door.url, model=name, arena=True), Submitter("boss", True))


def let_hosts_answer(monkeypatch):
    """A hosted model is asked for a reply before it joins an alias."""
    monkeypatch.setattr(HostedClient, "reply", lambda *_: None)


def secret_in(page):
    return re.search(r"gk_\w+", page.text)[0]


def test_an_admin_who_came_by_the_link_is_told_to_make_a_key_and_revokes_others(sqlite_door):
    door, browser = sqlite_door, sqlite_door.browser()
    assert "guanaco keys create NAME --admin" in browser.get("/signin").text
    with door.registry.write() as registry:
        registry.keys.revoke("boss")
    browser.post("/signin", link=admin_link(door.site.installation, "root"))
    page = browser.get("/admin/keys")
    browser.token = re.search(r'name="form_token" value="(\w+)"', page.text)[1]
    assert "Make yourself an admin's key now" in text_of(page)

    door.keys["root"] = secret_in(browser.post("/admin/keys", name="root", role="admin"))
    page = door.browser("root").get("/admin/keys")
    assert (page.status_code, "gk_" in page.text, "Make yourself" in page.text) == (200, False, False)
    add_hosted(door, "a")
    door.json("POST", "/aliases/production/set", "root", json={"members": {"a": 1}, "force": True})
    for role, status in (("developer", 200), ("alias:production", 403)):
        door.keys["new"] = secret_in(browser.post("/admin/keys", name="new", role=role))
        assert [door.call("GET", path, "new").status_code for path in ("/models/", "/aliases")] == [status, 403]
    for form, status in (({"name": "a b"}, 400), ({"name": "a", "role": "alias:x"}, 404), ({"revoke": "root"}, 400)):
        assert browser.post("/admin/keys", **form).status_code == status

    form = {"name": "once", "seen": re.search(SEEN, browser.get("/admin/keys").text)[1]}
    door.keys["new"] = secret_in(browser.post("/admin/keys", **form))
    assert "no second one was" in browser.post("/admin/keys", **form).text

    newest = re.search(r'name="revoke" value="(\w+)"', browser.get("/admin/keys").text)[1]
    assert "is revoked" in browser.post("/admin/keys", revoke=newest).text
    assert [door.call("GET", "/v1/models", who).status_code for who in ("new", "root")] == [401, 200]


def test_an_alias_is_made_split_followed_and_rolled_back_once_however_often_that_is_pressed(door, monkeypatch):
    let_hosts_answer(monkeypatch)
    add_hosted(door, "a", "b")
    browser = door.browser("admin")

    def press(action, *members, **form):
        """On the alias's card, or with `seen=None` under "Make an alias"."""
        form.setdefault("seen", next(iter(re.findall(SEEN, browser.get("/admin/aliases").text)), None))
        rows = {
            f"{field}-{n}": value
            for n, row in enumerate(members)
            for field, value in zip(("model", "share"), row, strict=True)
        }
        return browser.post("/admin/aliases", name="production", action=action, **rows, **form)

    def shares():
        return {
            one["submission_id"]: one["share"] for one in read_alias(door.site.installation, "production")["members"]
        }

    assert "production is answered by a." in text_of(press("set", ("a", ""), ("", "")))
    press("set", ("a", "90%"), ("b", "10"), reason="<i>A/B")
    for members, words in (
        ([("a", "x"), ("b", "1")], "its share"),
        ([("a", "1")] * 2, "twice"),
        ([("c", "")], "no sub"),
        ([("b", "10")], "not 10% of them"),
        ([("b", "1")], "not 1% of them"),
        ([("b", "10"), ("a", "0")], "add up to 10%"),
    ):
        page = press("set", *members)
        assert (page.status_code, words in page.text, f'value="{members[0][0]}"' in page.text) == (400, True, True)
    assert press("set", ("a", "nan"), ("b", "1")).status_code == 400
    page = press("set", ("b", ""), seen=None)
    assert ("an alias production already" in page.text, shares()) == (True, {"a": 0.9, "b": 0.1})
    with door.registry.write() as registry:
        for number in range(7):
            verdict = {"thumbs_up": number < 5, "public": False, "user_id": None}
            registry.feedback.put("b", str(number), verdict, "production")
    assert "No member is in the arena" in page.text
    page = press("set", ("b", "100"), arena="on")
    assert 'name="arena" checked' in page.text
    assert re.search(r"prompt them with no key: b\..*thumbs of 1 earlier move.* b 10% 5 2 71%", text_of(page))
    page = press("follow", on="votes", dry_run="on")
    assert re.search(r"as a dry run.*Set to a \(90%\), b \(10%\).*by boss: <i>A/B", text_of(page))

    seen = re.search(SEEN, page.text)[1]
    assert [press("rollback", seen=seen).status_code for _ in range(2)] == [200, 400]
    assert shares() == {"a": 0.9, "b": 0.1}
    press("remove")
    assert ("Bring it back" in browser.get("/admin/aliases").text, shares()) == (True, {})
    press("rollback")
    assert shares() == {"a": 0.9, "b": 0.1}


def test_votes_are_voided_restored_and_erased(door, tmp_path):
    add_hosted(door, "a", "b")
    votes = [{"model_a": "a", "model_b": "b", "winner": "a", "voter": voter} for voter in ["<spam>"] * 3 + ["ada"]]
    door.json("POST", "/battles", "admin", json=votes)
    (file := tmp_path / "votes.csv").write_text("model_a,model_b,winner\na,b,b\nb,a,tie\n")
    door.site.command("battles", "import", file)
    browser = door.browser("admin")

    def named(field):
        return re.search(rf'type="hidden" name="{field}" value="(.*?)"', browser.get("/admin/votes").text)[1]

    assert named("voter") == "&lt;spam&gt;"
    for form, words, left in (
        ({"voter": "<spam>"}, "Voided 3 votes", 3),
        ({"voter": "<spam>", "undo": "true"}, "Restored 3 votes", 6),
        ({"id": named("id")}, "Voided 1 vote,", 5),
        ({"import_id": named("import_id")}, "Already void: 1", 4),
        ({"voter": "ada", "erase": "true"}, "Erased the voter", 3),
        ({"voter": "ada"}, "There are no votes by", 3),
        ({"import_id": "x"}, "a whole number", 3),
    ):
        assert (words in text_of(browser.post("/admin/votes", **form)), door.battles()) == (True, left), form
    assert "3 votes: 3 from the API." in text_of(browser.get("/admin/votes", voter="<spam>", model="A"))
    assert "No vote matches" in browser.get("/admin/votes", model="nobody").text
