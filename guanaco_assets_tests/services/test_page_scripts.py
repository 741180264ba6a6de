"""What only a browser shows: Back, Reload, waiting, and a phone's screen. One server with no models serves all."""

import re
from itertools import count

import pytest
from playwright.sync_api import expect

from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.registry.tables import tickets
from guanaco_assets.submission.alias_requests import RemoveAlias, RollBackAlias, SetAlias
from guanaco_assets.submission.reply import Exchange, Reply
from guanaco_assets.web.relay import Relay
from guanaco_assets_tests.web import full_site
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.full_site import BEST, HOSTED, SECOND
from guanaco_assets_tests.web.test_admin_pages import add_hosted, let_hosts_answer

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("page scripts")]

PHONE = {"width": 360, "height": 640}
OFF_SCREEN = """() => [...document.querySelectorAll("main :is(td, th, p, input, select, button)")].filter((one) => {
    const edge = one.closest(".card")?.getBoundingClientRect().right ?? innerWidth;
    return one.checkVisibility() && one.getBoundingClientRect().right > edge;
}).map((one) => one.textContent)"""


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    with pytest.MonkeyPatch.context() as patch, FrontDoor(folder, price_per_hour=2, votes_per_minute=1000) as opened:
        let_hosts_answer(patch)
        full_site.fill(opened, "Unbroken" * 12)
        change_alias(
            opened.site.installation, "production", SetAlias(members={BEST: 90, HOSTED: 10}, arena=True), "boss"
        )
        yield opened


@pytest.fixture(autouse=True)
def numbered_replies_and_no_script_errors(page, monkeypatch):
    numbers, errors = count(1), []

    async def exchange(*_):
        return Exchange(Reply(f"Reply number {next(numbers)}"), model_input="")

    monkeypatch.setattr(Relay, "exchange", exchange)
    page.on("pageerror", lambda error: errors.append(error.message))
    yield
    assert errors == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sign_in(page, door, key, path):
    page.goto(f"{door.url}/signin")
    page.get_by_label("Your key").fill(key)
    press(page, "Sign in")
    page.wait_for_url(lambda url: "/signin" not in url)  # If another person is signed in, the button is there already.
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.goto(door.url + path)


def new_key(door):
    with door.registry.write() as registry:
        return registry.keys.create("dev-1", is_admin=False)[1]


def revoke(door, key):
    with door.registry.write() as registry:
        registry.keys.revoke(key)


def back(page):
    """Playwright's own waits for a load, which a revived page never has."""
    page.evaluate("history.back()")


def say(page, message):
    page.get_by_label("Your message").fill(message)
    press(page, "Send")


def test_back_after_submit_finds_the_form_as_it_was_and_ready(page, door, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    sign_in(page, door, door.keys["owner"], "/submit")
    page.get_by_label("Hugging Face repo").fill("org/tiny")
    page.get_by_label("Formatter", exact=True).select_option("chatml")
    press(page, "Edit this preset's templates")
    expect(page.get_by_label("user_template")).to_have_value(re.compile("im_start"))
    press(page, "Check first")
    expect(page.get_by_text("It can be submitted")).to_be_in_viewport()
    page.get_by_label("user_template").fill("Mine: {message}")
    expect(page.get_by_text("It can be submitted")).to_be_hidden()
    page.get_by_label("Only measure it").check()
    for version, temperature in ((1, "0.5"), (2, "0.6")):
        page.get_by_label("temperature").fill(temperature)
        page.get_by_label("temperature").press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(f"org-tiny_v{version}")
        back(page)
        expect(page.get_by_role("button", name="Submit")).to_be_enabled()
        expect(page.get_by_label("user_template")).to_have_value("Mine: {message}")
        expect(page.get_by_label("Only measure it")).to_be_checked()
        expect(page.locator("#preview")).to_contain_text("Mine: My boat")
    assert door.site.record("org-tiny_v2")["formatter"]["user_template"] == "Mine: {message}"


def test_on_a_phone_an_ended_session_and_the_hubs_error_are_on_screen_and_cost_nothing(page, door, hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"{door.url}/health?")  # It answers, but not as a hub does.
    page.set_viewport_size(PHONE)
    sign_in(page, door, key := new_key(door), f"/submit?like={SECOND}")
    page.get_by_label("Hub token").fill("hf_kept")
    revoke(door, key)
    press(page, "Submit")
    expect(page.get_by_role("alert").filter(has_text="Your sign-in has ended")).to_be_in_viewport()
    page.get_by_label("Your key").fill(door.keys["owner"])
    press(page, "Submit")
    expect(page.get_by_role("alert").filter(has_text="as a model hub does")).to_be_in_viewport()
    expect(page.get_by_label("temperature")).to_have_value("0.7")
    expect(page.get_by_label("Hub token")).to_have_value("hf_kept")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Leaderboard")).to_be_visible()


@pytest.mark.parametrize("path", [f"/submissions/{BEST}", f"/submissions/{BEST}/replies"])
def test_the_owners_part_goes_with_the_session(page, door, path):
    private = page.get_by_text(re.compile("Status deployed|replies with")).first
    page.clock.install()
    sign_in(page, door, key := new_key(door), path)
    expect(private).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Leaderboard")).to_be_visible()
    back(page)
    expect(page.get_by_role("heading", level=1)).to_contain_text(re.compile("Storyteller|Sign in"))
    expect(private).to_be_hidden()

    sign_in(page, door, key, path)
    expect(private).to_be_visible()
    revoke(door, key)
    page.clock.fast_forward(10_000)
    expect(page.locator("a#account")).to_be_visible()
    expect(private).to_be_hidden()


def test_a_chat_keeps_what_is_typed_while_it_waits_and_what_was_not_delivered(page, door):
    sign_in(page, door, door.keys["admin"], f"/submissions/{HOSTED}")
    held, box = [], page.get_by_label("Your message")
    page.route("**/chat", lambda route: held.append(route))
    for outcome, left in (("continue_", "And then"), ("abort", "Hello And then")):
        with page.expect_request("**/chat"):
            say(page, "Hello")
        page.keyboard.type("And then")
        getattr(held.pop(), outcome)()
        expect(page.get_by_role("button", name="Send")).to_be_enabled()
        expect(box).to_have_value(left)
        expect(page.locator("#chat li")).to_have_count(3)


def test_the_arenas_chat_outlives_reload_and_back_and_a_tie_names_both_authors(page, door):
    page.goto(f"{door.url}/arena?character=cook")
    page.route("**/say", lambda route: page.keyboard.type("Meanwhile") or route.continue_(), times=1)
    say(page, "Eggs")
    expect(page.get_by_text("Reply number")).to_have_count(2)
    page.reload()
    press(page, "It is a tie")
    reveal = page.get_by_role("status")
    expect(reveal).to_contain_text("Reply B was by")
    expect(page.get_by_label("Your message")).to_have_value("Meanwhile")
    vote = door.json("GET", "/battles", "admin")["battles"][0]
    for letter in "AB":
        expect(reveal).to_contain_text(f"Reply {letter} was by Storyteller ({vote[f'model_{letter.lower()}']})")
    page.get_by_label("Your message").fill("Half a thought")
    reveal.get_by_role("link").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Storyteller")
    back(page)
    expect(page.locator(".chat li")).to_have_count(3)
    page.reload()
    expect(page.get_by_label("Your message")).to_have_value("Half a thought")
    press(page, "Send")
    expect(page.locator(".chat li.user p")).to_have_text(["Eggs", "Half a thought"])


def test_a_vote_whose_answer_was_lost_is_told_from_one_that_expired(page, door):
    page.goto(f"{door.url}/arena?character=cook")
    before, last = door.battles(), page.locator(".chat li p").last
    say(page, "Eggs")
    reply_b = page.locator(".duel p").nth(1).inner_text()
    page.route("**/choose", lambda route: route.fetch() and route.abort(), times=1)
    press(page, "B is better")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    press(page, "A is better")
    expect(page.get_by_role("status")).to_contain_text("was counted, and stands: B is better")
    expect(last).to_have_text(reply_b)

    say(page, "More")
    reply_b = page.locator(".duel p").nth(1).inner_text()
    with door.registry.write() as registry:
        registry.connection.execute(tickets.update().values(issued_at=registry.now - 3601))
    press(page, "B is better")
    expect(page.get_by_role("alert")).to_contain_text("Your vote was not counted")
    expect(last).to_have_text(reply_b)
    assert door.battles() == before + 1


def test_the_leaderboard_updates_by_itself_and_leaves_the_filter_alone(page, door):
    page.clock.install()
    page.goto(f"{door.url}/?status=deployed")
    page.get_by_label("Filter").fill("half a wo")
    row = page.get_by_role("row").filter(has_text=HOSTED)
    expect(row).to_contain_text("no battles yet")
    door.json("POST", "/battles", "admin", json=[{"model_a": HOSTED, "model_b": BEST, "winner": "tie"}])
    page.clock.fast_forward(10_000)
    expect(row).to_contain_text("could rank")
    expect(page.get_by_label("Filter")).to_have_value("half a wo")


def test_a_phone_shows_the_sorted_figure_and_its_direction_and_nothing_off_screen(page, door):
    page.set_viewport_size(PHONE)
    sign_in(page, door, door.keys["admin"], "/?status=deployed&reverse=true")
    expect(page.get_by_text("lowest first")).to_be_visible()
    for order, figure in (("won", r"^7\d\.\d%"), ("throughput", r"^2\.00"), ("friendly", r"^0\.900")):
        page.get_by_label("Order").select_option(order)
        press(page, "Show")
        expect(page.get_by_text("highest first")).to_be_visible()
        expect(page.locator(".ranking tbody tr").first.get_by_text(re.compile(figure))).to_be_visible()
    for path in full_site.PAGES:
        page.goto(door.url + path)
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        assert (page.evaluate(OFF_SCREEN), page.evaluate("document.documentElement.scrollWidth")) == ([], 360), path


def test_an_admin_makes_a_key_and_moves_an_alias_in_place(page, door):
    sign_in(page, door, door.keys["admin"], "/admin/keys")
    page.get_by_label("Name").fill("ada")
    press(page, "Make the key")
    door.keys["ada"] = page.locator(".secret").inner_text()
    assert door.json("GET", "/models/", "ada") == {}
    page.get_by_role("link", name="Aliases").click()
    alias = page.get_by_role("region", name="next")
    alias.get_by_text("Roll back, or remove").click()
    press(alias, "Remove")
    expect(page.get_by_role("status")).to_contain_text("next is removed")
    page.reload()
    press(page, "Bring it back")
    expect(page.get_by_role("status")).to_contain_text(f"next is answered by {HOSTED}")


def test_the_aliases_page_follows_what_others_do_and_a_phone_shows_whole_ids(page, door):
    def change(name, request):
        change_alias(door.site.installation, name, request, "boss")
        page.clock.fast_forward(10_000)

    add_hosted(door, "challenger")
    pair = SetAlias(members={HOSTED: 90, "challenger": 10})
    change_alias(door.site.installation, "pair", pair, "boss")
    page.set_viewport_size(PHONE)
    page.clock.install()
    sign_in(page, door, door.keys["admin"], "/admin/aliases")
    alias, split = page.get_by_role("region", name="pair"), page.get_by_text("25%").locator("visible=true")
    alias.get_by_text("Move it").click()
    alias.get_by_label("Model 3").fill(long := "huggingfacetb-smollm2-135m-instruct_v12")
    for whole in (HOSTED, long):
        expect(alias.locator("form").get_by_text(whole)).to_be_visible()
    assert page.evaluate(OFF_SCREEN) == []
    for label, value in (("Model 3", ""), ("Share 1", "75"), ("Share 2", "25")):
        alias.get_by_label(label).fill(value)
    press(alias, "Move")
    expect(split).to_have_count(2)  # In the notice, and in the table.
    change("pair", RollBackAlias())
    expect(split).to_have_count(0)
    change("brief", SetAlias(members={HOSTED: 1}))
    brief = page.get_by_role("region", name="brief")
    expect(brief.get_by_role("table")).to_contain_text(HOSTED)
    change("brief", RemoveAlias())
    expect(brief.get_by_role("table")).to_have_count(0)
    expect(brief.get_by_role("button", name="Bring it back")).to_be_enabled()


@pytest.mark.parametrize(("path", "route"), [("/arena?character=cook", "say"), (f"/submissions/{HOSTED}", "chat")])
def test_reload_while_waiting_keeps_the_message(page, door, path, route):
    sign_in(page, door, door.keys["admin"], path)
    held = []
    page.route(f"**/{route}", lambda route: held.append(route))
    with page.expect_request(f"**/{route}"):
        say(page, "Eggs")
    page.keyboard.type("and ham")
    page.evaluate("addEventListener('beforeunload', () => sessionStorage.setItem = () => {})")  # As in a crash.
    page.reload()
    expect(page.get_by_label("Your message")).to_have_value("Eggs and ham")


DRAFTS = {
    "/arena?character=cook": "Your message",
    "/submit": "Name to show",
    f"/submissions/{HOSTED}": "Your message",
    "/admin/keys": "Name",
}
TRACES = """() => JSON.stringify([
    document.documentElement.outerHTML, [...document.querySelectorAll("input, textarea")].map((one) => one.value),
    history.state, { ...sessionStorage }, { ...localStorage },
])"""


@pytest.mark.parametrize(("first", "then"), [("admin", "owner"), ("admin", None), (None, "owner")])
def test_back_shows_the_next_person_no_draft_and_no_key(page, door, first, then):
    paths = list(DRAFTS) if first else list(DRAFTS)[:1]
    if first:
        sign_in(page, door, door.keys[first], "/docs")
    for path in paths:
        page.goto(door.url + path)
        if "arena" in path:
            say(page, "A secret")
            press(page, "It is a tie")
            expect(page.get_by_role("status")).to_be_visible()
        page.get_by_label(DRAFTS[path], exact=True).fill("A secret")
    page.goto(f"{door.url}/docs")
    if then:
        sign_in(page, door, door.keys[then], "/docs")
    else:
        press(page, "Sign out")
        expect(page.locator("a#account")).to_be_visible()
    for _ in range(page.evaluate("navigation.currentEntry.index")):
        arrived = f"navigation.currentEntry.index < {page.evaluate('navigation.currentEntry.index')}"
        back(page)
        page.wait_for_function(
            f"() => {arrived} && document.readyState == 'complete' && !!document.querySelector('h1')"
        )
        assert re.findall(r"A secret|gk_|boss \(admin\)", page.evaluate(TRACES)) == [], page.url


def test_an_open_draft_goes_when_its_author_signs_out_in_another_tab(page, door):
    page.clock.install()
    sign_in(page, door, door.keys["owner"], "/submit")
    page.get_by_label("Name to show").fill("A secret")
    token = page.locator("#account [name=form_token]").input_value()
    assert page.request.post(f"{door.url}/signout", form={"form_token": token}).ok
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "A secret" not in page.evaluate(TRACES)
