"""Submissions put straight into a registry, for tests that need no model."""

from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status

DEVELOPER = Submitter("dev-1", is_admin=False)
FACTS = {
    "commit": "c" * 40,
    "architecture": "LlamaForCausalLM",
    "num_parameters": 134_515_008,
    "context_length": 2048,
    "vocab_size": 288,
    "download_bytes": 1000,
    "kv_bytes_per_token": 256,
}
_WAY_TO = {
    Status.PENDING: [],
    Status.FAILED: [Status.FAILED],
    Status.DEPLOYED: [Status.DEPLOYED],
    Status.INACTIVE: [Status.DEPLOYED, Status.INACTIVE],
    Status.TORNDOWN: [Status.DEPLOYED, Status.INACTIVE, Status.TORNDOWN],
}


def add_submission(registry, repo="org/model", status=Status.PENDING, evaluate_only=False, in_arena=True, **values):
    """Unless it is evaluate-only or not `in_arena`, one that was deployed is public."""
    with registry.write() as writing:
        spec = SubmissionSpec(model_repo=repo, **values)
        submission = writing.submissions.add(spec, FACTS, DEVELOPER, evaluate_only=evaluate_only)
        for step in _WAY_TO[status]:
            assert writing.submissions.change_status(submission, step, "test", "a sample")
            if step is Status.DEPLOYED and in_arena and not evaluate_only:
                writing.submissions.publish([submission])
            submission = writing.submissions.get(submission.id)
    return submission


def pairs_in(registry):
    """The totals of the battles that count."""
    from guanaco_assets.arena.ratings.totals import total_columns  # Brings SciPy, which few of its users need.

    return list(total_columns(*registry.battles.pair_columns()))


BUILT_IN_SET = current_set(None)[0]


def sample_of(version=BUILT_IN_SET):
    """The stored summary of a sample of replies."""
    counts = {"conversations": 1, "replies": 1, "empty_replies": 0, "failed_requests": 0}
    return {"conversations_version": version, **counts, "stop_reason": "time spent", "seconds": 1, "cut_off": 0.25}


def add_sample(registry, model):
    registry.measurements.add(model, REPLIES, "local", {}, sample_of(), {"conversations": BUILT_IN_SET})
