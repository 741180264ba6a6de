"""A judge's address and errors are an admin's to read, though they are filed under a developer's model."""

import pytest

from guanaco_assets.lifecycle.views.judge_secrecy import without_the_judges_details
from guanaco_assets.settings import Settings
from guanaco_assets_tests.defs.judging import MODELS, judged_by, register
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.web.front_door import FrontDoor


@pytest.mark.slow
def test_a_judge_that_fails_in_a_run_is_not_in_the_developers_log_record_or_pages(tmp_path):
    with (
        chat_host(**MODELS) as host,
        chat_host(broken=lambda _: 400) as judge,
        FrontDoor(tmp_path, **judged_by("broken", judge, tmp_path)) as door,
    ):
        register(door.site, host, "good", "poor")
        door.site.command("compare", "good", "poor", status=1)
        with door.registry.write() as registry:
            door.keys["owner"] = registry.keys.create(registry.submissions.get("good").developer_uid, is_admin=False)[1]
        for who in ("admin", "owner"):
            seen = "".join(
                door.call("GET", f"/models/{name}", who).text + door.browser(who).get(f"/submissions/{name}").text
                for name in ("good", "poor")
            )
            assert "judged_battles failed: " in seen
            assert [part in seen for part in (judge.url, "Not for the key")] == [who == "admin"] * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("own failed: POST http://judge.corp:8000/v1/chat gave 500", "own failed: POST [the judge's address] gave 500"),
        ("Pool(host='judge.corp', port=8000): refused", "Pool([the judge's address] refused"),
        ("Live at http://judge.corp:9000", "Live at http://judge.corp:9000"),
        ("By the guard (/models/ours) judge", "By the guard (a private model) judge"),
        ("By the guard (org/guard@1a2b3c4) judge", "By the guard (org/guard@1a2b3c4) judge"),
        ("family_friendly_score failed: 9 of 9 replies were empty",) * 2,
        ("latency_table failed: out of memory", "latency_table failed: out of memory"),
    ],
)
def test_other_text_loses_only_the_judges_address_and_a_private_judges_name(text, shown):
    settings = Settings(battle_judge="large", battle_judge_url="http://judge.corp:8000/v1")
    assert without_the_judges_details(text, settings) == shown
