"""Battles in bulk, and tickets."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.competition.battles import record_posts
from guanaco_assets.registry.tables import tickets
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

A, B = "org-a_v1", "org-b_v1"
WIN = {"model_a": A, "model_b": B, "winner": "model_a"}


def add_field(door):
    for repo in ("org/a", "org/b"):
        add_submission(door.registry, repo, Status.DEPLOYED)


def ticket(door):
    with door.registry.write() as registry:
        return registry.tickets.issue(A, B)


@pytest.mark.parametrize(("small_bytes", "rows_a_transaction"), [(10_000, 10_000), (0, 10_000), (0, 2)])
def test_battles_are_stored_all_or_none_and_an_id_counts_once(door, monkeypatch, small_bytes, rows_a_transaction):
    monkeypatch.setattr("guanaco_assets.web.api.battles._SMALL_BYTES", small_bytes)
    monkeypatch.setattr("guanaco_assets.lifecycle.competition.vote_import.ROWS_A_TRANSACTION", rows_a_transaction)
    add_field(door)
    good = [{**WIN, "battle_id": 1}, {**WIN, "battle_id": "1"}, WIN, {**WIN, "winner": "Tie", "timestamp": 1.7e9}]
    for wrong, words in (({"winner": "c"}, "Battle 5: 'c' is not an outcome"), ({"model_b": "org-c_v1"}, "no model")):
        assert words in door.refusal("POST", "/battles", "admin", json=[*good, {**WIN, **wrong}])
    assert door.battles() == 0
    assert door.json("POST", "/battles", "admin", json=good) == {"added": 3, "repeated_ids": 1}
    assert door.json("POST", "/battles", "admin", json=good) == {"added": 2, "repeated_ids": 2}
    assert [(row["name"], row["num_wins"]) for row in door.json("GET", "/standings")] == [(A, 4), (B, 1)]


def test_posts_that_share_a_transaction_keep_their_own_outcomes(door):
    add_field(door)
    one, two, stranger = Vote(A, B, 1, "1"), Vote(A, B, 1, "2"), Vote(A, "nobody", 1)
    first, refused, *rest = record_posts(door.site.installation, [[one], [two, stranger], [], [one, two, two]])
    assert (first, "no model nobody" in str(refused), rest, door.battles()) == (1, True, [0, 1], 2)


def test_a_ticket_is_good_for_one_vote_even_in_a_race(door):
    add_field(door)
    ballots = [{"ticket": ticket(door), "winner": "model_b"} for _ in range(5)] * 8
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda ballot: door.call("POST", "/arena/vote", "admin", json=ballot), ballots))
    assert sorted(answer.status_code for answer in answers) == [200] * 5 + [409] * 35
    assert [answer.json() for answer in answers if answer.ok] == [{"model_a": A, "model_b": B}] * 5
    assert [door.site.record(model)["num_wins"] for model in (A, B)] == [0, 5]


def test_an_old_or_made_up_ticket_counts_for_nothing_and_a_slip_costs_none(door):
    add_field(door)
    old = ticket(door)
    with door.registry.write() as registry:
        registry.connection.execute(tickets.update().values(issued_at=registry.now - 3601))
    for given in (old, "made up", "\0"):
        door.refusal("POST", "/arena/vote", status=409, json={"ticket": given, "winner": "tie"})
    fresh = ticket(door)
    assert "winner" in door.refusal("POST", "/arena/vote", json={"ticket": fresh, "winner": A})
    door.json("POST", "/arena/vote", json={"ticket": fresh, "winner": "tie"})
    assert door.battles() == 1


@pytest.mark.parametrize("trusted", [None, "127.0.0.1"])
def test_voters_are_rate_limited_by_key_or_true_address(tmp_path, trusted):
    with FrontDoor(tmp_path, votes_per_minute=1, **({"trusted_proxies": trusted} if trusted else {})) as door:
        add_field(door)

        def vote(who=None, **headers):
            return door.call("POST", "/arena/vote", who, headers, json={"ticket": ticket(door), "winner": "tie"})

        assert [vote().status_code, vote("owner").status_code, vote("owner").status_code] == [200, 200, 429]
        assert 0 < int(vote().headers["Retry-After"]) <= 60
        assert [vote("admin").status_code for _ in range(3)] == [200] * 3
        household = [vote(**{"X-Forwarded-For": f"2001:db8::{n}"}).status_code for n in (1, 2)]
        assert household == [200 if trusted else 429, 429]
        assert door.battles() == 5 + bool(trusted)


def test_an_arena_of_one_says_so(door):
    add_submission(door.registry, status=Status.DEPLOYED)
    assert "needs two live models" in door.refusal("POST", "/arena/pair", status=409, json=HELLO)


def test_a_posted_vote_keeps_its_voter_and_text_and_the_reply_names_what_it_ignored(door):
    add_field(door)
    told = {**WIN, "user_id": 7, "conversation_id": "c", "prompt": "Hi", "reply_a": "Hello", "reply_b": "No", "mood": 1}
    receipt = door.json("POST", "/battles", "admin", json=[told, {**WIN, "winner": "tie", "messages": 5}])
    assert receipt == {"added": 2, "repeated_ids": 0, "ignored_fields": ["messages", "mood"]}
    [vote] = door.json("GET", "/battles?voter=7", "admin")["battles"]
    assert [vote[key] for key in ("source", "conversation_id", "reply_b")] == ["api", "c", "No"]
    assert door.json("GET", "/battles/export?format=dpo", "admin")["chosen"][0]["content"] == "Hello"

    met = f"/head_to_head?model_a={B}&model_b={A}"
    assert door.json("GET", met).items() >= {"wins": 0, "losses": 1, "ties": 1, "win_rate": 0.25}.items()
    assert door.json("POST", "/battles/void", "admin", json={"voter": 7})["changed"] == 1
    assert door.json("GET", met)["losses"] == 0
    assert door.json("GET", "/battles/summary", "admin")["sources"] == [{"source": "api", "votes": 2, "void": 1}]
    assert "No vote is between" in door.refusal("GET", f"/head_to_head?model_a={A}&model_b=nobody", status=404)


def test_an_arena_voter_is_a_key_or_a_hash_and_only_an_admin_names_another(door):
    add_field(door)

    def vote(who):
        reply = door.json("POST", "/arena/vote", who, json={"ticket": ticket(door), "winner": "tie", "voter": "bo"})
        return door.json("GET", "/battles", "admin")["battles"][0]["voter"], reply.get("ignored_fields")

    visitor, ignored = vote(None)
    assert (visitor.startswith("visitor:"), "127.0.0" in visitor, ignored) == (True, False, ["voter"])
    assert [vote(None), vote("other"), vote("admin")] == [(visitor, ignored), ("key:dev-2", ignored), ("bo", None)]
