"""One journey through the pages in a real browser, on PostgreSQL. Screenshots are left in the test's folder."""

import re

import pytest
from playwright.sync_api import expect

from guanaco_assets_tests.harness import SMALL, Site

pytestmark = pytest.mark.services


@pytest.fixture
def site(tmp_path, postgres):
    with Site(tmp_path, database_url=postgres.new_database()) as made:
        yield made


def test_a_person_submits_watches_chats_votes_and_sees_the_leaderboard_move(page, site, hub, tiny_model, tmp_path):
    hub.add("org/tiny", tiny_model)
    complaints = []
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("console", lambda line: complaints.append(line.text) if "Content Security Policy" in line.text else None)

    def look(name):
        """Also on a phone in the dark, where nothing may need scrolling sideways."""
        for width, scheme in ((360, "dark"), (1200, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=tmp_path / f"{name}-{scheme}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    def go(name):
        page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    def headed(text):
        """The model's weights are random, so it is marked as soon as it has been sampled."""
        return re.compile(r"^\s*" + r"\s+".join(text.split()) + r"(\s+not coherent)?\s*$")

    with site.up():
        page.goto(re.search(r"http://\S+link=\w+", site.up_log.read_text())[0])
        press("Sign in as the admin")
        expect(page.get_by_text("Nothing here yet")).to_be_visible()

        go("Submit")
        page.get_by_label("Formatter", exact=True).select_option("chatml")
        expect(page.locator("#preview")).to_contain_text("<|im_start|>user")
        page.get_by_label("Formatter", exact=True).select_option("pygmalion")
        page.get_by_label("Hugging Face repo").fill("org/tiny")
        page.get_by_label("Hub token").fill("hf_kept")
        page.get_by_label("stopping_words").fill("")
        page.get_by_label("best_of").fill("99")
        press("Submit")
        expect(page.get_by_label("best_of")).to_have_accessible_description(re.compile("16, not 99"))
        expect(page.get_by_label("Hub token")).to_have_value("hf_kept")
        look("submit")
        for name in ("max_input_tokens", "max_output_tokens", "best_of"):
            page.get_by_label(name).fill(str(SMALL[name]))
        press("Submit")

        heading = page.get_by_role("heading", level=1)
        expect(heading).to_have_text("org-tiny_v1 pending")
        expect(heading).to_have_text(headed("org-tiny_v1 live"))
        expect(page.locator("#log")).to_contain_text("the stress check passed")
        page.get_by_label("Your message").fill("<i>Hello</i>")
        press("Send")
        expect(page.locator("#chat li.bot")).to_have_count(2)
        expect(page.get_by_role("img", name="Latency (seconds), by batch size")).to_be_visible()
        expect(page.locator("#chat li.user p")).to_have_text("<i>Hello</i>")  # The page's updates left the chat alone.
        look("submission")
        page.get_by_role("link", name="Read its sample replies").click()
        expect(page.locator(".reply").first).to_be_visible()
        page.get_by_role("link", name="org-tiny_v1").click()
        page.get_by_role("link", name="Resubmit").click()
        expect(page.get_by_label("best_of")).to_have_value(str(SMALL["best_of"]))
        page.get_by_label("temperature").fill("0.9")
        page.get_by_role("button", name="Submit").dblclick()
        expect(heading).to_have_text(headed("org-tiny_v2 live"))

        go("Leaderboard")
        expect(page.get_by_text("no battles yet")).to_have_count(2)
        go("Arena")
        look("characters")
        page.get_by_role("link", name="Ember").click()
        page.get_by_label("Your message").fill("Jump!")
        press("Send")
        expect(page.get_by_text("Reply B")).to_be_visible()
        assert "org-tiny" not in page.content()
        look("duel")
        press("B is better")
        names = [page.get_by_role("status").get_by_role("link").nth(place).inner_text() for place in (1, 0)]
        expect(page.get_by_label("Your message")).to_be_focused()

        go("Leaderboard")
        expect(page.locator("td.name a")).to_have_text(names)
        first, second = map(int, page.locator("td.rating").all_inner_texts())
        assert first > 1000 > second
        look("leaderboard")

        go("Compare")
        page.get_by_label("One model").fill(names[0])
        page.get_by_label("Another model").fill(names[1])
        press("Compare")
        expect(page.get_by_role("row").filter(has_text="won 1, tied 0, lost 0")).to_contain_text("100%")
        look("compare")

        page.get_by_role("link", name=names[1]).click()
        press("Deactivate")
        expect(heading).to_have_text(headed(f"{names[1]} retired"))
        press("Tear down now")
        expect(page.locator(".timeline .is-done").last).to_contain_text("Torn down")
        press("Redeploy")
        expect(heading).to_have_text(headed(f"{names[1]} live"))
        for name in ("Submissions", "API"):
            go(name)
            expect(heading).to_have_text(re.compile(name, re.IGNORECASE))
            look(name.lower())
    assert complaints == []
