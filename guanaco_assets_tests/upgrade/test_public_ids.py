"""Which models of an earlier release's home are public, and whose its feedback is."""

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.competition.battles import record_votes
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import DEVELOPER, add_submission
from guanaco_assets_tests.upgrade.test_migrations import reopened_at


def test_what_people_voted_on_stays_public_and_an_apps_feedback_becomes_the_admins(installation):
    options = {"voted": {}, "gated": {"hf_token": "hf_token"}, "trial": {"evaluate_only": True}, "unseen": {}}
    voted, gated, trial, unseen = (
        add_submission(installation.registry, f"org/{name}", Status.TORNDOWN, **one).id for name, one in options.items()
    )
    with installation.registry.write() as registry:
        registry.competitors.register(hosts := ["rival", "vendor"], "boss")
        for name in hosts:
            registry.submissions.add_hosted(name, Hosted(url="http://a", model="a", arena=name == "rival"), DEVELOPER)
        record_votes(registry, [Vote(voted, one, 1) for one in (gated, trial, *hosts)])
        for key, alias in (("own", None), ("of an app", "production")):
            registry.feedback.put(voted, key, {"thumbs_up": True, "public": True, "user_id": None}, alias)
    upgraded = reopened_at("0010", installation)
    with upgraded.registry.read() as registry:
        ids = [registry.submissions.get(one).public_id for one in (voted, gated, trial, unseen, *hosts)]
        feedback = registry.feedback.page(voted, "owner", offset=0, limit=9, max_bytes=9999)
    upgraded.registry.close()
    assert (ids[0], ids[1][:8], ids[2:], list(feedback)) == (voted, "private_", [None, None, "rival", None], ["own"])
