"""When a model becomes public, who reads an app's feedback, and what the pages say of capped votes."""

import pytest

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.competition.publishing import publish_entrants
from guanaco_assets.lifecycle.competition.retirement import apply_policy
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.reaper import reap
from guanaco_assets.submission.alias_requests import SetAlias
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import DEVELOPER, add_submission
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.measured import add_coherence
from guanaco_assets_tests.web.reading import text_of


@pytest.fixture
def door(tmp_path, database):
    with FrontDoor(tmp_path, require_coherent=True, **database) as opened:
        yield opened


def test_a_model_is_public_from_when_it_is_in_the_arena_and_stays_so(door):
    sound, broken, pending = (
        add_submission(door.registry, f"org/{name}", status, in_arena=False).id
        for name, status in (("sound", Status.DEPLOYED), ("broken", Status.DEPLOYED), ("pending", Status.PENDING))
    )
    add_coherence(door.registry, broken, False)
    with door.registry.write() as registry:
        record_votes(registry, [Vote(broken, sound, 1), Vote(pending, sound, 1)])
    assert list(door.json("GET", "/leaderboard")) == [sound]
    assert [(row["rank"], row["name"]) for row in door.json("GET", "/standings")] == [(1, sound)]
    add_coherence(door.registry, broken, True)
    assert set(door.json("GET", "/leaderboard")) == {sound, broken}
    teardown.deactivate(door.site.installation, sound, "test", "a test")
    assert set(door.json("GET", "/leaderboard")) == {sound, broken}


def test_the_hub_says_which_repos_are_private_whether_or_not_a_token_came(sqlite_door, hub, tiny_model):
    door, token = sqlite_door, "hf_" + "a" * 30
    hub.add("org/open", tiny_model)
    hub.add("org/secret-private", tiny_model, token=token)
    hub.add("org/secret-gated", tiny_model, token=token, gated=True)
    for repo in hub.repos:
        name = door.json("POST", "/models/submit", "owner", json={"model_repo": repo, "hf_token": token})
        with door.registry.write() as registry:
            registry.submissions.change_status(registry.submissions.get(name["submission_id"]), Status.DEPLOYED, "", "")
    board = door.call("GET", "/leaderboard")
    assert sorted(one["model_repo"] for one in board.json().values()) == ["org/open", "private", "private"]
    assert "secret" not in board.text


def test_a_repo_that_an_earlier_release_read_with_a_token_counts_as_private(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED, in_arena=False, hf_token="hf_token")
    reap(installation, trust_expiry=False)  # It publishes with no visitor, and before it notices the missing endpoint.
    with installation.registry.read() as registry:
        assert registry.submissions.get(model.id).public_id.startswith("private_")


def test_only_an_admin_reads_the_conversations_of_an_apps_users(door):
    with door.registry.write() as registry:
        door.keys["app"] = registry.keys.create("app", is_admin=False, alias="production")[1]
    with chat_host(large=str.upper) as host:
        with door.registry.write() as registry:
            registry.submissions.add_hosted("member", Hosted(url=host.url, model="large", arena=True), DEVELOPER)
        change_alias(door.site.installation, "production", SetAlias(members={"member": 1}, arena=True), "boss")
    publish_entrants(door.site.installation)
    posts = [("app", False), ("app", True), ("admin", False), ("admin", True), ("owner", False)]
    for who, public in posts:
        verdict = {"thumbs_up": True, "public": public, "messages": [{"role": "user", "content": f"{who} {public}"}]}
        door.json("POST", "/feedback/member", who, json=verdict)

    def read(who):
        found = door.json("GET", "/feedback/member", who)
        return sorted(one["messages"][0]["content"] for one in found["feedback"].values()), found["thumbs_up"]

    assert read("admin") == (sorted(f"{who} {public}" for who, public in posts), 5)
    assert read("owner") == (["admin True", "owner False"], 5)
    assert [read(who) for who in (None, "other", "app")] == [(["admin True"], 2)] * 3
    assert "thumbs: 2 up" in text_of(door.browser().get("/submissions/member"))


def test_a_retirement_says_why_its_count_is_not_the_tiles(tmp_path):
    with FrontDoor(tmp_path, retire_keep_best=0) as door:
        winner, loser = (add_submission(door.registry, repo, Status.DEPLOYED).id for repo in ("org/a", "org/b"))
        with door.registry.write() as registry:
            record_votes(registry, [Vote(winner, loser, 1, voter=f"voter-{number % 25}") for number in range(300)])
        refit(door.site.installation)
        holder = Holder(door.site.installation, "test")
        assert list(apply_policy(holder)) == [loser]
        holder.close()
        page = text_of(door.browser().get(f"/submissions/{loser}"))
    assert "lost 125 of 125 battles" in page
    assert "only the first 5 votes of each voter on this model" in page
    assert "The 300 battles below are all of its votes." in page


def vote(door, **headers):
    with door.registry.write() as registry:
        ticket = registry.tickets.issue("org-a_v1", "org-b_v1")
    door.json("POST", "/arena/vote", headers=headers, json={"ticket": ticket, "winner": "tie"})


def told(door):
    """Whether the leaderboard says it, and the alerts."""
    with door.registry.read() as registry:
        return "count as one voter" in door.browser().get("/").text, list(registry.alerts.unsent(9).values())


@pytest.mark.parametrize("proxies", [None, "10.9.9.9", "127.0.0.1"])
def test_a_proxy_that_is_not_listed_is_on_the_leaderboard_and_in_one_alert(tmp_path, proxies):
    with FrontDoor(tmp_path, **({"trusted_proxies": proxies} if proxies else {})) as door:
        for repo in ("org/a", "org/b"):
            add_submission(door.registry, repo, Status.DEPLOYED)
        vote(door)
        assert told(door) == (False, [])
        for visitor in ("192.0.2.1", "192.0.2.2:5000", "2001:db8::1"):
            vote(door, **{"X-Forwarded-For": visitor})
        is_unlisted, (shown, alerts) = proxies != "127.0.0.1", told(door)
        assert (shown, ["GUANACO_TRUSTED_PROXIES" in one for one in alerts]) == (is_unlisted, [True] * is_unlisted)
        advised = ["GUANACO_TRUSTED_PROXIES" in door.browser(who).get("/").text for who in (None, "admin")]
        assert advised == [False, is_unlisted]
        assert ("one voter" in " ".join(door.site.command("leaderboard").stderr.split())) == is_unlisted


def test_a_proxy_that_adds_no_header_is_known_by_its_votes_until_they_come_from_others(tmp_path, database):
    with FrontDoor(tmp_path, trusted_proxies="127.0.0.1", votes_per_minute=100, **database) as door:
        for repo in ("org/a", "org/b"):
            add_submission(door.registry, repo, Status.DEPLOYED)
        for _ in range(19):
            vote(door)
        assert told(door) == (False, [])
        vote(door)
        shown, [alert] = told(door)
        assert (shown, "their votes retire no model" in alert) == (True, True)
        vote(door, **{"X-Forwarded-For": "192.0.2.1"})
        assert told(door) == (False, [alert])
