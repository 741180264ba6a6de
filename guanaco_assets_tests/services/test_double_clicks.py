"""Presses every button that changes something twice, in each way that a person does, and counts the forms sent.

The buttons are found on the pages, and on what each press leads to. The page's clock stands still unless the test moves
it, so a slow machine changes nothing.
"""

import re
from collections import deque
from itertools import count
from pathlib import Path

import pytest

from guanaco_assets.lifecycle.admin.sign_in import admin_link
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.submission.alias_requests import FollowAlias, SetAlias
from guanaco_assets.submission.reply import Exchange, Reply
from guanaco_assets.web import pages
from guanaco_assets.web.relay import Relay
from guanaco_assets_tests.web import full_site
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.full_site import BEST, FAILED, HOSTED, SECOND
from guanaco_assets_tests.web.test_admin_pages import let_hosts_answer

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("double clicks")]

CHANGERS = "form[method=post] button:not([hidden])"
SLOW = 900  # Milliseconds: the slowest double click that Windows can be set to.
DESKTOP = {"viewport": {"width": 1200, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
# Those that the second press made do harm.
WORST = {"Deactivate", "Redeploy", "Void", "Send", "Edit this preset's templates"}


class Tester:
    __test__ = False

    def __init__(self, page, door):
        self.page, self.door, self.sent, self.names = page, door, [], (f"name-{number}" for number in count())
        page.on("request", lambda request: self.sent.append(request) if self.changes(request) else None)
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        self.sign_in()

    @staticmethod
    def changes(request):
        return request.method == "POST" and not request.url.endswith("/preview")

    def sign_in(self):
        self.page.context.clear_cookies()
        assert self.page.request.post(f"{self.door.url}/signin", form={"key": self.door.keys["admin"]}).ok

    def buttons(self):
        """Each as its label and its form's hidden fields, which tell a voter's Void from a single vote's."""
        describe = """(buttons) => buttons.map(({ textContent, form }) => [
            textContent.trim(), [...form.querySelectorAll("[type=hidden]:not([id])")].map((one) => one.name).join(),
        ])"""
        return list(map(tuple, self.page.locator(CHANGERS).evaluate_all(describe)))

    def ready(self, which):
        """Unfolds the button, fills in its form, and returns it."""
        self.page.clock.run_for(1100)
        button = self.page.locator(CHANGERS).nth(self.buttons().index(which))
        typed = {"message": "Hello", "name": next(self.names), "model-0": BEST, "model_repo": "org/tiny"}
        button.evaluate(
            """(button, typed) => {
                const fold = button.closest("details");
                if (fold) fold.open = true;
                for (const field of button.form.elements) if (field.name in typed) field.value ||= typed[field.name];
                if (button.name == "customize") button.form.formatter.value = "chatml";
                button.scrollIntoView({ block: "center" });
                button.pressed = true;
            }""",
            {**typed, "key": self.door.keys["admin"]},
        )
        return button

    def wait_for_the_answer(self):
        self.page.wait_for_function(
            """() => document.readyState == "complete" && ![...document.querySelectorAll("button")].some(
                (button) => button.pressed)""",
            polling=20,
        )

    @staticmethod
    def middle_of(button):
        box = button.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def twice(self, first, second, late):
        """The second press comes at once, again when the answer has just been drawn, and again a moment later."""
        first()
        second()
        self.wait_for_the_answer()
        address = self.page.url
        late()
        self.page.clock.run_for(SLOW)
        late()
        self.page.evaluate("fetch('/health').then(() => null)")  # Whatever was sent has been seen by now.
        assert self.page.url == address

    def click(self, button):
        mouse, at = self.page.mouse, self.middle_of(button)

        def second():
            mouse.down(click_count=2)
            mouse.up(click_count=2)

        self.twice(lambda: mouse.click(*at), second, lambda: mouse.click(*at))

    def tap(self, button):
        at = self.middle_of(button)
        self.page.wait_for_timeout(600)  # Chromium counts taps by the real clock, and the last ones may have been here.
        self.twice(*[lambda: self.page.touchscreen.tap(*at)] * 3)

    def enter(self, button):
        """It is held until the answer is drawn, and then pressed anew."""
        keyboard = self.page.keyboard
        button.focus()

        def late():
            keyboard.down("Enter")
            keyboard.up("Enter")

        self.twice(lambda: keyboard.down("Enter"), lambda: keyboard.down("Enter"), late)

    def press_all(self, gesture, paths, wanted):
        """Returns how many forms each button sent. A button that a press reveals comes next, by way of that press."""
        page, sent = self.page, {}
        for path in paths:
            page.goto(self.door.url + path)
            kind = re.sub(r"(?<=/submissions/).*|\?.*", "", path)
            ways = deque([one] for one in self.buttons())
            while ways:
                *before, button = way = ways.popleft()
                label = button[0]
                name = ("" if label == "Sign out" else kind, *button)
                if name in sent or not wanted(label):
                    continue
                if button not in self.buttons():
                    page.goto(self.door.url + path)
                while before and button not in self.buttons() and before[0] in self.buttons():
                    self.ready(before.pop(0)).click()
                    self.wait_for_the_answer()
                if button not in self.buttons():
                    continue  # An earlier press did away with it. Another page has it, or the caller will miss it.
                self.sent.clear()
                gesture(self, self.ready(button))
                sent[name] = len(self.sent)
                assert self.sent[0].response().status < 400, (path, label, page.get_by_role("alert").all_inner_texts())
                if label == "Sign out":
                    self.sign_in()
                elif page.url.startswith(self.door.url + kind):
                    ways.extendleft([*way, one] for one in self.buttons() if [one] not in ways)
                    continue
                page.goto(self.door.url + path)
        return sent


@pytest.fixture
def door(tmp_path, monkeypatch, hub, tiny_model):
    async def exchange(*_):
        return Exchange(Reply("A reply"), model_input="")

    monkeypatch.setattr(Relay, "exchange", exchange)
    let_hosts_answer(monkeypatch)
    hub.add("org/tiny", tiny_model)
    with FrontDoor(tmp_path, votes_per_minute=1000) as opened:
        full_site.fill(opened)
        for name, request in (
            ("production", SetAlias(members={BEST: 90, HOSTED: 10}, arena=True)),
            ("trial", SetAlias(members={BEST: 1})),
            ("trial", FollowAlias()),
        ):
            change_alias(opened.site.installation, name, request, "boss")
        (file := tmp_path / "votes.csv").write_text(f"model_a,model_b,winner\n{BEST},{SECOND},tie\n")
        opened.site.command("battles", "import", file)
        yield opened


def labels_in_the_templates():
    """But for those of forms that only search, and those that a macro is given."""
    source = "".join(file.read_text() for file in (Path(pages.__file__).parent / "templates").iterdir())
    source = re.sub(r'<form[^>]* role="search".*?</form>', "", source, flags=re.S)
    return set(re.findall(r"<button[^>]*>([^<{]+)</button>", source))


@pytest.mark.parametrize(
    ("gesture", "screen"),
    [
        (Tester.click, DESKTOP),
        pytest.param(Tester.tap, PHONE, marks=pytest.mark.soak),
        pytest.param(Tester.enter, DESKTOP, marks=pytest.mark.soak),
    ],
    ids=["click", "tap", "enter"],
)
def test_every_button_that_changes_something_does_one_thing(chromium, door, gesture, screen):
    link = f"/signin?link={admin_link(door.site.installation, 'root')}"
    with chromium.new_page(**screen) as page:
        sent = Tester(page, door).press_all(gesture, [*full_site.PAGES, link], lambda _: True)
    assert {button: forms for button, forms in sent.items() if forms != 1} == {}
    assert labels_in_the_templates() | WORST <= {label for _, label, _ in sent}


@pytest.mark.parametrize(("gesture", "screen"), [(Tester.tap, PHONE), (Tester.enter, DESKTOP)], ids=["tap", "enter"])
def test_a_double_tap_or_a_held_enter_does_one_thing(chromium, door, gesture, screen):
    models = [f"/submissions/{one}" for one in (SECOND, FAILED)]
    with chromium.new_page(**screen) as page:
        paths = ["/arena?character=cook", "/submit", *models, "/admin/votes"]
        sent = Tester(page, door).press_all(gesture, paths, WORST.__contains__)
    assert ({label for _, label, _ in sent}, set(sent.values())) == (WORST, {1})


def test_a_link_does_not_pass_its_second_click_to_a_button_and_a_later_click_counts(chromium, door):
    with chromium.new_page(**DESKTOP) as page:
        tester, model = Tester(page, door), f"{door.url}/submissions/{SECOND}"
        page.goto(model)
        at = tester.middle_of(page.get_by_role("button", name="Deactivate"))
        page.goto(f"{door.url}/submissions")
        page.locator(f"a[href$={SECOND}]").first.evaluate(
            "(link, [x, y]) => link.style.cssText = `position: fixed; left: ${x - 5}px; top: ${y - 5}px`", at
        )
        with page.expect_navigation(url=model):
            page.mouse.click(*at)
        page.clock.run_for(SLOW)
        page.mouse.click(*at)
        page.evaluate("fetch('/health').then(() => null)")
        assert tester.sent == []
        page.clock.run_for(200)
        with page.expect_request("**/deactivate"):
            page.mouse.click(*at)


def test_without_scripts_a_double_click_does_one_thing(chromium, door):
    with chromium.new_page(**DESKTOP, java_script_enabled=False) as page:
        sent = []
        page.request.post(f"{door.url}/signin", form={"key": door.keys["admin"]})
        page.on("request", lambda request: sent.append(request.url) if request.method == "POST" else None)
        page.goto(f"{door.url}/submissions/{SECOND}")
        button = page.get_by_role("button", name="Deactivate")
        button.hover()  # It waits until the button listens.
        page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
        at = Tester.middle_of(button)
        with page.expect_navigation():
            page.mouse.dblclick(*at)
        for label in ("Redeploy", "Tear down now"):
            page.mouse.click(*Tester.middle_of(page.get_by_role("button", name=label)))
        page.wait_for_load_state("networkidle")
        assert sent == [f"{door.url}/submissions/{SECOND}/deactivate"]
