"""Fills a registry with something of everything that the pages and the API show. No model is served."""

import random

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.competition.battles import record_votes, register
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.registry.evaluations import Expected
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.alias_requests import FollowAlias, SetAlias
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import BUILT_IN_SET, DEVELOPER, add_sample, add_submission
from guanaco_assets_tests.web.measured import add_results

BEST, SECOND, WITHDRAWN, RESTARTING = (f"org-storyteller_v{number}" for number in (1, 2, 3, 4))
CANCELLED, FAILED, TRIAL, HOSTED = "org-cancelled_v1", "org-failed_v1", "org-trial_v1", "vendor"
OUTSIDERS = [f"Imported model {number} (13B)" for number in range(59)]
PAGES = [
    *("/", "/?sort=won", "/?sort=throughput&reverse=true", "/?sort=friendly", "/?page=2", "/?status=deployed"),
    *("/judged", "/compare", f"/compare?a={BEST}&b={SECOND}", f"/compare?a={BEST}&b={OUTSIDERS[0]}"),
    *("/arena", "/arena?character=cook", "/submit", f"/submit?like={SECOND}", "/submissions"),
    *(f"/submissions/{one}" for one in (BEST, WITHDRAWN, RESTARTING, CANCELLED, FAILED, TRIAL, HOSTED)),
    *(f"/submissions/{BEST}/replies", "/admin/aliases", "/admin/keys", "/admin/votes", "/docs", "/signin"),
]


def fill(door, text="a few words"):
    """`text` goes wherever a user or a model writes."""
    installation, rng = door.site.installation, random.Random(0)
    settings = [{}, {"formatter": "chatml", "generation_params": {"temperature": 0.7}}, {"quantization": "q4"}, {}]
    models = [
        add_submission(door.registry, "org/storyteller", Status.DEPLOYED, model_name="Storyteller", **one)
        for one in settings
    ]
    trial = add_submission(door.registry, "org/trial", Status.DEPLOYED, evaluate_only=True, model_name=text)
    _, failed = (add_submission(door.registry, repo) for repo in ("org/cancelled", "org/failed"))
    for name in (*OUTSIDERS, "Island", text):
        register(installation, name, "test")
    with door.registry.write() as registry:
        registry.evaluations.expect([Expected(Purpose.PROFILE, False), Expected(Purpose.SCORE, True)])
        hosted = Hosted(url="http://127.0.0.1:9", model="large")
        registry.submissions.publish(
            [registry.submissions.add_hosted(HOSTED, hosted, Submitter("boss", is_admin=True))]
        )
        for number, model in enumerate(models):
            add_results(registry, model, 1.0 + number, 0.9 - number / 10, text, coherent=number != 2)
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, model)
        registry.measurements.add(models[0], "evaluations.echo_rate", "local", {}, {"share": 0.125})
        registry.measurements.add_failure(trial, Purpose.PROFILE, "local", text, final=True)
        registry.submissions.change_status(failed, Status.FAILED, "test", text)
        registry.submissions.change_status(models[3], Status.PENDING, "reaper", "its endpoint died")
        teardown.ask_for_teardown(registry, CANCELLED, DEVELOPER.developer_uid, "deactivated by request")
        field = [BEST, *OUTSIDERS[:55], SECOND, RESTARTING, WITHDRAWN, *OUTSIDERS[55:]]
        votes = [Vote("Island", text, 1, voter=text), *[Vote(BEST, SECOND, 1)] * 40, *[Vote(BEST, SECOND, 0.5)] * 9]
        for _ in range(3000):
            (above, a), (below, b) = sorted(rng.sample(list(enumerate(field)), 2))
            score = 0.5 if rng.random() < 0.2 else float(rng.random() < 0.5 + (below - above) / 140)
            votes.append(Vote(a, b, score, voter=f"voter-{rng.randrange(4)}" if rng.random() < 0.02 else None))
        record_votes(registry, votes)
        _judge(registry, models[:2], text)
    teardown.deactivate(installation, WITHDRAWN, DEVELOPER.developer_uid, "deactivated by request")
    refit(installation)
    refit_judged(installation)
    for name, request in (
        ("production", SetAlias(members={BEST: 90, HOSTED: 10}, reason=text, force=True)),
        ("next", SetAlias(members={HOSTED: 1}, force=True)),
        ("next", FollowAlias()),
        ("later", SetAlias(members={RESTARTING: 1})),
    ):
        change_alias(installation, name, request, "boss")


def _judge(registry, models, text):
    keys = [f"chat-{number}" for number in range(60)]
    turns = [{"sender": "Ada", "message": "Come in."}, {"sender": "You", "message": text}]
    registry.replies.add_conversations(
        BUILT_IN_SET, {key: {"bot_name": "Ada", "chat_history": turns, "reference": None} for key in keys}
    )
    for model in models:
        replies = [StoredReply(n, key, Reply(f"{model.id} replies with {text}"), 1) for n, key in enumerate(keys)]
        registry.replies.add(model.id, BUILT_IN_SET, replies)
        add_sample(registry, model)
    verdicts = zip(keys, "abbb" * 15, strict=True)
    battles = [JudgedBattle(BEST, SECOND, key, 40, 40, winner, winner) for key, winner in verdicts]
    registry.judged.put(registry.judged.use("strong-model", BUILT_IN_SET, "setup"), battles)
