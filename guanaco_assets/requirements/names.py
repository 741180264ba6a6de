"""The names that a requirement may use, and the asset that gives each its value."""

from collections.abc import Iterator
from typing import NamedTuple

from guanaco_assets.validation import nearest

# Stand-ins for an asset: what is known once a model is deployed, and what comes from votes.
DEPLOYMENT, ARENA = "the deployment", "the arena"
EVALUATIONS = "evaluations"
JUDGED_BATTLES = "judged_battles"
COST = "capacity.cost_per_1000"


class Check(NamedTuple):
    field: str  # Of the record. The check has passed if this has a true value.
    source: str


CHECKS = {
    "weights_valid": Check("weights.model", DEPLOYMENT),  # Only valid weights are stored.
    "stress_passed": Check("stress.passed", DEPLOYMENT),
    "coherent": Check("coherence.passed", "coherence"),
}


def _under(prefix: str, names: str) -> list[str]:
    return [f"{prefix}.{name}" for name in names.split()]


_ROW = (
    "batch_size throughput latency_mean latency_p50 latency_p90 samples latency_mean_error achieved_concurrency seconds"
)
_PROFILE = "seconds workload.input_tokens workload.output_tokens workload.best_of workload.vocab_size"
_CAPACITY = "requests_per_second low high batch_size cost_per_1000"
_HARDWARE = "cpu_count threads slots gpu_counts.*"
_SAMPLING = "temperature top_p min_p top_k presence_penalty frequency_penalty repetition_penalty"
_SIZES = "best_of max_input_tokens max_output_tokens"
# The record's numbers. A `*` is any one key, or a place in a list from 0.
NUMBERS = {
    DEPLOYMENT: [
        *f"model_num_parameters generation {_SIZES}".split(),
        *_under("generation_params", f"{_SAMPLING} {_SIZES}"),
        *_under("weights", "model.size_bytes model.format_version reward.size_bytes reward.format_version"),
        *_under("stress.rounds.*", "requests failed_requests empty_replies mean percentiles.* latencies.*"),
    ],
    "latency_table": [
        *("throughput_3p7s", "gpu_counts.*"),
        *_under("capacity", _CAPACITY),
        *_under("latencies.*", _ROW),
        *_under("latency_profile", _PROFILE),
        *_under("hardware", _HARDWARE),
        *_under("latency_by_hardware.*", f"throughput_3p7s {_PROFILE}"),
        *_under("latency_by_hardware.*.capacity", _CAPACITY),
        *_under("latency_by_hardware.*.latencies.*", _ROW),
        *_under("latency_by_hardware.*.hardware", _HARDWARE),
    ],
    "coherence": _under(
        "coherence",
        "bits_per_byte replies flawed looping empty leaking speaking_as_user reference_bits_per_byte references",
    ),
    "family_friendly_score": [
        *("family_friendly_score", "family_friendly_standard_error", "family_friendly_samples"),
        *_under("family_friendly", "low high safe failed_requests empty_replies unreadable_verdicts seconds"),
        "family_friendly.lowest.*.unsafe_probability",
    ],
    JUDGED_BATTLES: [
        *_under("judged.*", "win_rate low high battles"),
        *_under(JUDGED_BATTLES, "battles unreadable calls"),
    ],
    ARENA: ["num_battles", "num_wins", "win_ratio", "celo_rating", "celo_rating_low", "celo_rating_high"],
}


def source_of(field: str) -> str | None:
    """None if the record has no such number. A team's evaluation is the source of whatever keys it returns."""
    match field.split("."):
        case ["evaluations", name, key, *_] if name and key:
            return name
    if opponent_in(field):
        return JUDGED_BATTLES
    return next((source for source, name in _spelt_like(field) if name == field), None)


def opponent_in(field: str) -> str | None:
    """The model that `judged.OPPONENT.low` names. Its name may hold dots."""
    match field.split("."):
        case ["judged", *name, "win_rate" | "low" | "high" | "battles"]:
            return ".".join(name) or None
    return None


def nearest_name(name: str) -> str | None:
    _, *rest = name.split(".")
    own = ".".join([EVALUATIONS, *rest, *["NAME", "KEY"][len(rest) :]])
    known = [*CHECKS, own, *(spelt for _, spelt in _spelt_like(name))]
    ending = [one for one in known if one.endswith(f".{name}")]
    return ending[0] if ending else nearest(name, [one for one in known if one != name])


def _spelt_like(field: str) -> Iterator[tuple[str, str]]:
    """Each number's source and name, with this field's own parts in place of each `*` that they may stand for."""
    given = dict(enumerate(field.split(".")))
    for source, patterns in NUMBERS.items():
        for pattern in patterns:
            parts = pattern.split(".")
            filled = [_filled(parts[at - 1], given.get(at, "")) if one == "*" else one for at, one in enumerate(parts)]
            yield source, ".".join(filled)


def _filled(parent: str, given: str) -> str:
    if parent in ("latency_by_hardware", "gpu_counts", "judged"):
        return given or "NAME"
    if parent == "percentiles":
        return given if given in map(str, (5, *range(10, 100, 10), 95, 99)) else "90"
    return given if given.isascii() and given.isdecimal() else "0"
