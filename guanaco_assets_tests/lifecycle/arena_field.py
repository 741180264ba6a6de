"""Models in a registry that battle, with no endpoint behind them."""

from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.lifecycle.competition.battles import record_votes, register
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.competition.retirement import apply_policy
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import add_result, safety_score

RIVAL = "An outside model"


class Field:
    def __init__(self, installation):
        self.installation = installation
        self.registry = installation.registry
        register(installation, RIVAL, "test")

    def configure(self, **settings):
        self.installation.settings = Settings(**{**self.installation.settings.model_dump(), **settings})

    def deploy(self, name, score=None, **options):
        """It holds a live place. With a score, it is measured."""
        submission = add_submission(self.registry, f"org/{name}", Status.DEPLOYED, **options)
        with self.registry.write() as registry:
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, submission)
            if score is not None:
                registry.measurements.add_failure(submission, Purpose.PROFILE, "local", "a sample", final=True)
                add_result(registry, submission, Purpose.SCORE, safety_score(score))
        return submission.id

    def play(self, name, wins=0, losses=0, ties=0, at=None, refresh=True, against=RIVAL, voter=None):
        scores = [1] * wins + [0] * losses + [0.5] * ties
        with self.registry.write() as registry:
            record_votes(registry, [Vote(name, against, score, timestamp=at, voter=voter) for score in scores])
        if refresh:
            refit(self.installation)

    def move(self, name, *statuses):
        with self.registry.write() as registry:
            for status in statuses:
                assert registry.submissions.change_status(registry.submissions.get(name), status, "test", "a sample")

    def apply_policy(self):
        """Returns the models that it had something to say about."""
        holder = Holder(self.installation, "test")
        try:
            return list(apply_policy(holder))
        finally:
            holder.close()

    def record(self, name):
        return read_record(self.installation, name).model_dump(mode="json")
