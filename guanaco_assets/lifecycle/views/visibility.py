"""Decides who may see or change a submission, and which fields of its record are public."""

from typing import Any

from guanaco_assets.lifecycle.record_fields import Record
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.submission.status import Status

# Listed one by one, so that a new field of the record is its owner's until someone decides otherwise.
_PUBLIC = (
    *("submission_id", "service_name", "developer_uid", "is_internal_developer", "model_name", "display_name"),
    *("model_repo", "language_model", "model_group", "revision", "subfolder", "model_architecture"),
    *("model_num_parameters", "model_size", "quantization", "submission_type", "ranking_group", "reward_model"),
    *("best_of", "max_input_tokens", "max_output_tokens", "generation_params", "formatter", "timestamp"),
    *("us_pacific_date", "status", "generation", "latencies", "throughput_3p7s", "latency_profile", "hardware"),
    *("gpu_counts", "family_friendly_score", "family_friendly_standard_error", "family_friendly_samples"),
    *("family_friendly_judge", "num_battles", "num_wins", "win_ratio", "celo_rating", "celo_rating_low"),
    *("celo_rating_high", "connected", "pinned", "kept_out_of_arena", "retirement", "latency_by_hardware"),
    *("evaluations", "judged", "judged_battles", "rank_best", "rank_worst", "capacity"),
)


def owns(caller: Submitter | None, submission: Submission) -> bool:
    return caller is not None and (caller.is_admin or caller.developer_uid == submission.developer_uid)


def may_see(registry: Transaction, caller: Submitter | None, submission: Submission) -> bool:
    """Whether the caller may see a submission. Until it is deployed or rated, only its owner may."""
    was_deployed = any(change.status is Status.DEPLOYED for change in registry.submissions.history(submission.id))
    return owns(caller, submission) or was_deployed or bool(registry.leaderboard.of([submission.id]))


def public_record(record: Record) -> Record:
    """The same keys, with null in place of addresses, errors and the model's replies."""
    stress, score = record["stress"], record["family_friendly"]
    rounds = stress and [{**one, "errors": []} for one in stress["rounds"]]
    partly: dict[str, Any] = {
        "history": [{**change, "actor": None, "reason": None} for change in record["history"]],
        "stress": stress and {**stress, "reason": None, "rounds": rounds},
        "family_friendly": score and {**score, "lowest": []},
        "coherence": record["coherence"] and {**record["coherence"], "sample": None},
        "hosted": record["hosted"] and {**record["hosted"], "url": None, "key_env": None},
        "measurement_errors": {},
    }
    return {name: value if name in _PUBLIC else partly.get(name) for name, value in record.items()}
