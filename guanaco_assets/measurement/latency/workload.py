"""The lengths of a latency table's requests: taken from a model's own replies, and dealt out to the clients."""

import random
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from guanaco_assets.errors import RefusedError
from guanaco_assets.settings.latency_target import LatencyTarget, Measure
from guanaco_assets.submission.results import SAMPLE_REPLIES, Workload

Lengths = tuple[int, int]  # The tokens of a prompt, and of its reply.

_LEAST_GROUPS = 15
# With this many groups beyond a percentile, it lies in the middle of a group and not on the step between two.
_GROUPS_BEYOND = 1.5
# Roughly how many tokens of a prompt are read in the time that one is written. It only orders the replies.
_READ_FOR_ONE_WRITTEN = 20


def workload_of_sample(
    lengths: Sequence[Lengths], best_of: int, vocab_size: int | None, target: LatencyTarget
) -> Workload:
    """`lengths` has each sample reply's prompt tokens, and the output tokens of that one reply with its thinking.

    Requests of the mean lengths give a mean with the least noise. Long ones decide a percentile, so that gets a spread.
    """
    if not lengths:
        raise RefusedError("There are no sample replies to take the lengths of a latency table from.")
    input_tokens, output_tokens = _means(lengths)
    return Workload(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        best_of=best_of,
        vocab_size=vocab_size,
        source=SAMPLE_REPLIES,
        replies=len(lengths),
        spread=_spread(lengths, target, best_of),
    )


def request_lengths(workload: Workload) -> Iterator[Lengths]:
    """Without end. Each cycle has every pair once, in a new order, so that no client keeps getting the long ones."""
    pairs = workload.spread or [(workload.input_tokens, workload.output_tokens)]
    while True:
        yield from random.sample(pairs, len(pairs))


def _spread(lengths: Sequence[Lengths], target: LatencyTarget, best_of: int) -> list[Lengths]:
    """The means of equal groups, from the quickest replies to the slowest. Together they keep the sample's means."""
    if not target.share:
        return []
    prompt_decides = target.measure is Measure.TTFT and best_of == 1
    ordered = sorted(lengths, key=None if prompt_decides else lambda one: one[0] / _READ_FOR_ONE_WRITTEN + one[1])
    count = min(max(round(_GROUPS_BEYOND / (1 - target.share)), _LEAST_GROUPS), len(ordered))
    cuts = [round(place * len(ordered) / count) for place in range(count + 1)]
    pairs = [_means(ordered[start:end]) for start, end in pairwise(cuts)]
    return pairs if len(set(pairs)) > 1 else []


def _means(lengths: Sequence[Lengths]) -> Lengths:
    prompt, output = (max(round(fmean(counts)), 1) for counts in zip(*lengths, strict=True))
    return prompt, output
