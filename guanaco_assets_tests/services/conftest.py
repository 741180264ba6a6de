import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# Nothing but loopback resolves, so neither the browser nor the page can reach out.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--disable-gpu"]
PATIENCE = 90_000  # Milliseconds.


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is not installed. Run: make services"
    with sync_playwright() as playwright:
        # People's browsers revive a page on Back, which Playwright switches off.
        as_people_have_it = ["--disable-back-forward-cache"]
        browser = playwright.chromium.launch(
            executable_path=program, args=OFFLINE, ignore_default_args=as_people_have_it
        )
        yield browser
        browser.close()


@pytest.fixture
def page(chromium, tmp_path, monkeypatch):
    monkeypatch.delenv("GUANACO_HOME")  # The site takes any process that has it for one of its own.
    opened = chromium.new_page(viewport={"width": 1500, "height": 1300})
    opened.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    yield opened
    opened.screenshot(path=tmp_path / "last.png")
    opened.close()
