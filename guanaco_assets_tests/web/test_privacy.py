"""Goes through every route and page as a stranger, on a site where everything private holds the word `secret`."""

import re
from itertools import product
from pathlib import Path
from urllib.parse import quote

import pytest
from fastapi.routing import iter_route_contexts

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.leases.failures import Work, file_failure
from guanaco_assets.lifecycle.views.judge_secrecy import JUDGES_LINE
from guanaco_assets.registry.evaluations import CORRECTNESS, JUDGED
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.registry.retirements import Decision
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.alias_requests import SetAlias
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.results import Cases
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status
from guanaco_assets.web.app import create_app
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import BUILT_IN_SET, DEVELOPER, FACTS, add_sample
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor
from guanaco_assets_tests.web.measured import add_capacity, add_results
from guanaco_assets_tests.web.reading import text_of

pytestmark = pytest.mark.xdist_group("privacy")

BOSS, OTHER = Submitter("boss", is_admin=True), Submitter("dev-2", is_admin=False)
OPEN, MINE, RETIRED = "org-open_v1", "org-mine_v1", "org-retired_v1"
TRIAL, MEMBER, PRODUCTION = "acme-secret-trial_v1", "acme-secret-member_v1", "secret-production"
GATED, FOLDER, BUCKET = "acme-secret-repo_v1", "local-secret-folder_v1", "s3-secret-bucket_v1"
HIDDEN, RENAMED = (TRIAL, MEMBER, PRODUCTION), (GATED, FOLDER, BUCKET)
OWN_NUMBER, COMMIT = 0.4242, "5ec2e7" * 6 + "0000"
TRACE = re.compile(rf"secret|{COMMIT[:12]}|0\.424|42\.4", re.IGNORECASE)
ADVICE = re.compile(r"GUANACO_[A-Z_]+|rofile it again|guanaco (?:reprofile|register|judge|compare|doctor)")
DISTURBED = "Other load disturbed batch size 2: other processes used 1.5 of 2 cores. Profile it again at a quiet time."
TALK = [{"role": "user", "content": "A secret of the app's user"}]


@pytest.fixture(scope="module")
def host():
    models = {"secret-large": lambda _: "A secret reply of production", "secret-a": str.upper, "secret-b": str.lower}
    with chat_host(**models) as running:
        yield running


@pytest.fixture(scope="module")
def door(tmp_path_factory, host):
    with FrontDoor(tmp_path_factory.mktemp("privacy"), price_per_hour=2, votes_per_minute=10_000) as opened:
        with opened.registry.write() as registry:
            _add_models(registry, host.url)
            opened.keys["app"] = registry.keys.create("app", is_admin=False, alias="production")[1]
        installation = opened.site.installation
        change_alias(installation, "production", SetAlias(members={PRODUCTION: 1}), "boss")
        change_alias(installation, "next", SetAlias(members={MEMBER: 1, PRODUCTION: 1}), "boss")
        assert opened.call("GET", "/").ok  # Those in the arena are public from here on.
        with opened.registry.write() as registry:
            _add_results(registry, installation.settings)
        for name in (OPEN, *RENAMED, TRIAL, MEMBER):
            add_capacity(opened.registry, name, 2.0, disturbed=DISTURBED, limited_by_slots=True)
        refit(installation)
        refit_judged(installation)
        for name in (OPEN, GATED, TRIAL):
            opened.json("POST", f"/feedback/{name}", "owner", json={"thumbs_up": True, "public": True})
        opened.json(
            "POST", f"/feedback/{PRODUCTION}", "app", json={"thumbs_up": True, "public": True, "messages": TALK}
        )
        yield opened


def _add_models(registry, url):
    def add(repo, facts=None, by=DEVELOPER, folder=None, evaluate_only=False, **values):
        spec, facts = SubmissionSpec(model_repo=repo, **values), {**FACTS, **(facts or {})}
        added = registry.submissions.add(spec, facts, by, folder=folder, evaluate_only=evaluate_only)
        registry.submissions.change_status(added, Status.DEPLOYED, "test", "a sample")

    private, custom = {"commit": COMMIT, "is_public": False}, {"memory_template": "A secret template {memory}"}
    reward = {"ref": {"repo": "acme/secret-reward"}, "facts": {**FACTS, **private}}
    stops = {"stopping_words": ["</secret>"]}
    add("org/open", {"reward": reward}, formatter=custom, generation_params=stops, reward_repo="acme/secret-reward")
    add("org/retired")
    add("org/mine", by=OTHER)
    add("acme/secret-trial", evaluate_only=True, model_name="Secret trial", formatter=custom)
    add("acme/secret-member", model_name="Secret member")
    add("acme/secret-repo", private, subfolder="secret-run", model_name="Named")
    add("local/secret-folder", {"commit": COMMIT}, folder=Path("/secret/folder"), model_name="secret-folder best_of=4")
    add("s3/secret-bucket", {"commit": COMMIT, "url": "s3://secret/secret-bucket"})
    for name, model in ((PRODUCTION, "secret-large"), ("left", "secret-a"), ("right", "secret-b")):
        registry.submissions.add_hosted(name, Hosted(url=url, model=model, arena=name != PRODUCTION), BOSS)
    registry.competitors.register([PRODUCTION, "left", "right", "Outsider"], "boss")


def _add_results(registry, settings):
    field = [TRIAL, GATED, MEMBER, OPEN, PRODUCTION, FOLDER, MINE, BUCKET, RETIRED, "left"]
    pairs = [(a, b) for place, a in enumerate(field) for b in field[place + 1 :]]
    record_votes(registry, [Vote(a, b, score) for a, b in [*pairs, (OPEN, "Outsider")] for score in (1, 1, 1, 0)])
    keys = [f"secret-case-{number}" for number in range(8)]
    turns = {"bot_name": "Ada", "chat_history": [{"sender": "You", "message": "A secret"}], "reference": None}
    registry.replies.add_conversations(BUILT_IN_SET, dict.fromkeys(keys, turns))
    judge = registry.judged.use("reward (local/secret-judge@1234567)", BUILT_IN_SET, "setup")
    for model in map(registry.submissions.get, field):
        replies = [
            StoredReply(n, key, Reply("Mine" if model.id == MINE else "secret"), 1) for n, key in enumerate(keys)
        ]
        registry.replies.add(model.id, BUILT_IN_SET, replies)
        add_sample(registry, model)
        met = {"opponents": [one for one in field if one != model.id], "battles": 8, "unreadable": 0, "calls": 1}
        met |= {"judge": judge.name, "conversations_version": BUILT_IN_SET, "capped": False}
        registry.measurements.add(model, JUDGED, "local", {}, met, {"opponents": f"{PRODUCTION}@1.000"})
        if model.has_weights and model.id != MINE:
            add_results(registry, model, text="secret")
            numbers, cases = {"secret_share": OWN_NUMBER}, Cases({"secret_share": dict.fromkeys(keys, OWN_NUMBER)}, {})
            registry.measurements.add(model, "evaluations.secret_test", "local", {}, numbers, {}, cases)
            registry.measurements.add(model, "evaluations.secret_old", "local", {}, numbers, {"replaced": "yes"})
            right = dict.fromkeys(["score", "low", "high"], OWN_NUMBER) | {"cases": 8, "unanswered": 0, "cut_off": 0}
            registry.measurements.add(model, CORRECTNESS, "local", {}, right | {"categories": {}})
    registry.judged.put(
        judge, [JudgedBattle(*sorted(pair), key, 40, 40, "a", "a") for pair in pairs for key in keys[:4]]
    )
    mine = registry.submissions.get(MINE)
    for purpose, error in (
        (Purpose.SCORE, "The judge at http://secret-judge:8000 answered 500: a secret"),
        (JUDGED, "acme/secret-judge is gated. Accept its terms on the model's page."),
        ("evaluations.echo", "The judge at http://secret-judge:8000 refused or dropped the connection."),
    ):
        file_failure(registry, settings, Work(mine, purpose, "local", "test"), error, final=True)
    registry.logs.add(MINE, f"{JUDGES_LINE}Reading the store's copy of acme/secret-judge.")
    registry.logs.add(MINE, f"24 battles against {TRIAL}, {GATED}, {PRODUCTION} take 48 calls to {judge.name}.")
    holder = registry.leases.add(Kind.HOLDER, Purpose.LIVE, None, expires_at=registry.now + 3600)
    registry.leases.add(Kind.STEP, Purpose.PROFILE, mine, holder_id=holder.id, note=f"waiting behind {TRIAL} (profile)")
    asked = f"GUANACO_REQUIRE asks for evaluations.secret_test.secret_share>=0.9, and has {OWN_NUMBER}."
    registry.submissions.change_status(registry.submissions.get(RETIRED), Status.INACTIVE, "policy", "missed")
    registry.retirements.add(Decision(RETIRED, 1, "missed a requirement", asked, {asked: 0.4}, False, registry.now))
    for name in (OPEN, MINE, *RENAMED):  # They have no endpoints, so the arena is left to the hosted ones.
        registry.submissions.update(registry.submissions.get(name), evaluate_only=True)


def public_id(door, name):
    with door.registry.read() as registry:
        return registry.submissions.get(name).public_id


def routes_of(door):
    """From the app itself, so that a new route is tried without being listed here."""
    for route in iter_route_contexts(create_app(door.site.installation).routes):
        dependant = getattr(route, "dependant", None)
        queries = [one.alias for one in dependant.query_params if one.field_info.annotation is str] if dependant else []
        for method in (route.methods or {"GET"}) - {"HEAD"}:
            yield method, route.path, queries


class Stranger:
    """Sends its key and its cookie, if it has them, to every route."""

    def __init__(self, door, who):
        self.browser = door.browser(who)
        if who:
            self.browser.session.headers["Authorization"] = f"Bearer {door.keys[who]}"

    def ask(self, method, path, queries, name):
        """Names the model wherever the route takes text, as a browser and as a program."""
        address = self.browser.url + re.sub(r"{.*?}", quote(name), path.replace("{action}", "teardown"))
        form = {"character": "cook", "history": "[]", "message": "Hello", "like": name, "name": name}
        body = {**HELLO, "model": name, "prompt": "Hello", "thumbs_up": True}
        requests = [{"headers": {"Accept": "*/*"}, "json": body}, {"data": form | {"form_token": self.browser.token}}]
        if method == "GET":
            choices = [{one: name if one == chosen else OPEN for one in queries} for chosen in queries[:2]]
            requests = [{"params": one} for one in ({queries[0]: name} if queries else {}, *choices)]
        for request in requests:
            response = self.browser.session.request(method, address, allow_redirects=False, timeout=60, **request)
            yield f"{response.status_code} {response.headers.get('Location', '')} {response.text}"


@pytest.mark.parametrize("who", [None, pytest.param("other", marks=pytest.mark.slow)])
def test_no_route_or_page_shows_a_stranger_anything_private(door, host, who):
    stranger, routes = Stranger(door, who), sorted(routes_of(door), key=lambda route: route[1] == "/signout")
    assert len(routes) > 60
    host.answered.clear()
    public = [OPEN, RETIRED, "left", "Outsider", *(public_id(door, one) for one in RENAMED)]
    for method, path, queries in routes:
        takes_a_name = "{" in path or queries or (method == "POST" and path.startswith(("/v1", "/submit")))
        is_harmless = method == "GET" and not path.endswith(("deactivate", "teardown", "redeploy"))
        for name in [*public, *[MINE] * is_harmless] if takes_a_name else [OPEN]:
            for answer in stranger.ask(method, path, queries, name):
                assert not answer.startswith("500"), (path, name)
                answer = answer.replace("A secret</b>", "") if name == MINE else answer  # What their model was asked.
                is_about_the_api = path in ("/docs", "/openapi.json")
                assert _around(TRACE, answer) == [], (method, path, name)
                assert is_about_the_api or name == MINE or who or _around(ADVICE, answer) == [], (method, path, name)
        # What is private is answered to the letter as what does not exist.
        for name in (*HIDDEN, GATED, TRIAL.upper(), "Secret trial") if takes_a_name else ():
            unknown = re.sub("(?i)secret", "absent", name)
            answers = [list(stranger.ask(method, path, queries, one)) for one in (name, unknown)]
            real, made_up = ([re.sub(r'(?i)secret|absent|value="\d+\.\d+"', "", it) for it in some] for some in answers)
            assert real == made_up, (method, path, name)
    assert (host.calls("secret-large"), host.calls("secret-a") > 0) == (0, True)


def _around(pattern, text):
    return [text[max(found.start() - 60, 0) : found.end() + 60] for found in pattern.finditer(text)]


def test_the_owner_and_an_admin_still_see_it_all(door):
    for who, name in product(("owner", "admin"), (TRIAL, MEMBER, *RENAMED)):
        record = door.json("GET", f"/models/{name}", who)
        assert (record["submission_id"], record["evaluations"]) == (name, {"secret_test": {"secret_share": OWN_NUMBER}})
        assert name in {row["name"] for row in door.json("GET", "/standings", who)}
        assert all(name in door.browser(who).get(path).text for path in ("/", "/judged", f"/submissions/{name}"))
    assert door.json("GET", "/standings", "admin") == door.site.json("leaderboard")
    assert f"others know it as {public_id(door, GATED)}" in door.browser("owner").get(f"/submissions/{GATED}").text
    log = " ".join(line["entry"] for line in door.json("GET", f"/models/{MINE}", "admin")["logs"])
    assert all(part in log for part in ("http://secret-judge:8000 answered 500", "copy of acme/secret-judge", TRIAL))
    assert "Profile it again" in door.browser("admin").get(f"/submissions/{OPEN}").text


def test_a_private_source_is_public_under_one_other_id_and_ranks_have_no_gaps(door):
    name = public_id(door, GATED)
    board = door.json("GET", "/leaderboard")
    assert set(board) == {OPEN, MINE, RETIRED, *(public_id(door, one) for one in RENAMED)}
    shown = [board[name][field] for field in ("submission_id", "model_name", "model_repo", "revision", "num_battles")]
    assert shown == [name, "Named", "private", None, 36]
    assert [board[OPEN][field] for field in ("model_repo", "formatter", "reward_model")] == [
        "org/open",
        None,
        "private",
    ]
    assert board[MINE]["formatter"]["bot_template"]
    assert name in board[OPEN]["judged"]
    for route in ("/standings", "/judged_standings"):
        rows = door.json("GET", route)
        assert [row["rank"] for row in rows] == list(range(1, len(rows) + 1))
        assert all(
            row["rank_best"] <= row["rank"] <= row["rank_worst"] <= len(rows) for row in rows if row["rank_best"]
        )
    standings = door.json("GET", "/standings")
    assert (standings[0]["name"], standings[0]["rank_worst"]) == (name, board[name]["rank_worst"])
    assert door.json("GET", "/head_to_head", params={"model_a": name, "model_b": OPEN})["wins"] == 3
    browser = door.browser()
    assert f"1 Named live {name} · private" in text_of(browser.get("/"))
    assert "Of 5 with a rating and a cost" in text_of(browser.get("/"))
    assert "from a private source" in text_of(browser.get(f"/submissions/{name}"))
    assert "Named org-open_v1 people 75% of 4 battles" in text_of(browser.get("/compare", a="Named", b=OPEN))


def test_an_owner_finds_the_real_id_on_the_leaderboard_and_an_operator_may_use_the_public_one(door):
    name = public_id(door, GATED)
    for who, key in (("owner", GATED), ("admin", GATED), ("other", name)):
        assert door.json("GET", "/leaderboard", who)[key]["submission_id"] == key
    assert door.site.json("show", name)["submission_id"] == GATED
    vote = {"model_a": name, "model_b": GATED, "winner": "tie"}
    assert "two ids of one model" in door.refusal("POST", "/battles", "admin", json=[vote])
    assert "is a submission" in door.site.command("register", name, status=1).stderr


def test_a_vote_reveals_the_ids_that_the_voter_knows(door):
    def ticket():
        with door.registry.write() as registry:
            return registry.tickets.issue(BUCKET, "right")

    for who, name in ((None, public_id(door, BUCKET)), ("other", public_id(door, BUCKET)), ("owner", BUCKET)):
        assert door.json("POST", "/arena/vote", who, json={"ticket": ticket(), "winner": "tie"})["model_a"] == name
        duel = f'["{ticket()}", "One", "Two"]'
        page = door.browser(who).post("/arena/choose", character="cook", history="[]", duel=duel, winner="tie")
        assert (f"/submissions/{name}" in page.text, "secret" in page.text) == (True, who == "owner")


def test_a_developer_is_told_that_judging_failed_but_not_why(door):
    record = door.json("GET", f"/models/{MINE}", "other")
    assert set(record["measurement_errors"]) == {"family_friendly_score", "judged_battles", "echo"}
    assert all(error.startswith("Only an admin can read why") for error in record["measurement_errors"].values())
    assert record["stage"] == "waiting behind another model (profile)"
    assert record["logs"][-1]["entry"] == (
        f"24 battles against another model, {public_id(door, GATED)}, another model take 48 calls to "
        "reward (a private model)."
    )
