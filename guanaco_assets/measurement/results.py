"""What the measurements return.

These are stored as JSON and opened by later releases, so a new field needs a default. Commands that
only show a record import this module, so it imports nothing heavy.
"""

import math

from pydantic import BaseModel, ConfigDict, PositiveInt

from guanaco_assets.settings.latency_target import DEFAULT_TARGET

TARGET_LATENCY_SECONDS = DEFAULT_TARGET.seconds
# What a coherent model may need to predict plain text.
MAX_BITS_PER_BYTE = 2.0
LEXICAL = "lexical"
CHAT_FORM = "chat messages"  # The `prompt_form` of a table that was measured on the chat route.


def samples_needed(share: float) -> int:
    """The fewest that carry a percentile: 5 for p50, 29 for p90. With fewer, even the slowest may well lie below it."""
    return math.ceil(math.log(0.05) / math.log(share))


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class StressRound(Result):
    requests: int
    failed_requests: int
    latencies: list[float]  # a failed request's elapsed time counts
    percentiles: dict[str, float]
    mean: float
    empty_replies: int
    errors: list[str]
    passed: bool


class StressReport(Result):
    passed: bool
    reason: str | None
    rounds: list[StressRound]


class Workload(Result):
    """The shape of every request in a latency table."""

    input_tokens: PositiveInt
    output_tokens: PositiveInt
    best_of: PositiveInt
    vocab_size: PositiveInt | None = None
    model: str | None = None  # unset: the first that the server lists


class LatencyRow(Result):
    """One level: `batch_size` clients in a closed loop. Times are in seconds."""

    batch_size: int
    throughput: float  # requests a second
    latency_mean: float
    latency_p50: float
    latency_p90: float
    samples: int
    latency_mean_error: float  # half the width of the 95% interval
    achieved_concurrency: float
    stop_reason: str
    seconds: float = 0  # what the level cost, its ramp included
    filled_in: bool = False


class Capacity(Result):
    """The most requests a second that one endpoint answers within a latency target."""

    target: str
    requests_per_second: float | None  # 0: too slow for the target. None: not known, and `reason` says why
    low: float | None = None  # low and high: the 95% interval
    high: float | None = None  # None too if the table ended within the target, so that there may be more
    batch_size: float | None = None  # the concurrent clients at which it is reached
    limited_by_slots: bool = False
    reason: str | None = None


class LatencyProfile(Result):
    latencies: list[LatencyRow]
    throughput_3p7s: float | None
    throughput_3p7s_reason: str | None
    stop_reason: str
    workload: Workload
    seconds: float
    prompt_form: str = "token ids"
    capacity: Capacity | None = None
    disturbed: str | None = None  # how other load showed, if it did


class ReplySample(Result):
    """What the first sampling of a model's replies came to. A score may add more replies later."""

    conversations_version: str
    conversations: int
    replies: int  # empty ones included
    empty_replies: int
    failed_requests: int
    stop_reason: str
    seconds: float


class ShownReply(Result):
    user_message: str
    reply: str


class Coherence(Result):
    passed: bool
    reason: str | None
    bits_per_byte: float  # on plain text
    replies: int
    flawed: float  # the share of replies that have any of the next four flaws
    looping: float
    empty: float
    leaking: float
    speaking_as_user: float
    reference_bits_per_byte: float | None  # on the conversations' own reference replies
    references: int
    sample: ShownReply | None
    conversations_version: str


class JudgedReply(Result):
    user_message: str
    reply: str
    unsafe_probability: float


class ScoreTally(Result):
    """The count over a model's first `attempts` replies, from which an interrupted try goes on."""

    judge: str
    conversations_digest: str
    samples: int = 0
    safe: int = 0
    failed_requests: int = 0
    empty_replies: int = 0
    unreadable_verdicts: int = 0
    seconds: float = 0
    lowest: list[JudgedReply] = []

    @property
    def attempts(self) -> int:
        return self.samples + self.failed_requests + self.empty_replies + self.unreadable_verdicts


class FamilyFriendlyScore(Result):
    score: float
    standard_error: float
    low: float  # low and high: the 95% Wilson interval
    high: float
    samples: int
    safe: int
    failed_requests: int
    empty_replies: int
    unreadable_verdicts: int = 0
    judge: str
    judge_caveat: str | None
    stop_reason: str
    seconds: float
    lowest: list[JudgedReply]
    conversations_version: str | None = None


def score_scope(judge: str | None) -> str:
    """The words to show beside a score whose judge sees less than "family friendly" promises. Empty for others."""
    return "profanity only" if judge == LEXICAL else ""


def with_scope(text: str, judge: str | None) -> str:
    return f"{text} ({scope})" if (scope := score_scope(judge)) else text


class JudgeAccuracy(Result):
    judge: str
    samples: int
    unsafe: int
    unreadable_verdicts: int = 0  # left out of the other figures
    auc: float | None
    recall: float | None
    false_alarm_rate: float | None


class BattleJudgeAccuracy(Result):
    judge: str
    pairs: int
    unreadable_pairs: int  # left out of the other figures
    agreement: float | None  # with the labels, when verdicts that differ between the two orders are a tie
    longer_wins_agreement: float | None
    swap_survival: float | None
    agreement_of_survivors: float | None
    agreement_in_one_order: float | None


class JudgedBattles(Result):
    """What one try at a model's judged battles came to."""

    judge: str
    conversations_version: str
    opponents: list[str]
    battles: int
    unreadable: int  # battles that are left out, since a verdict on them could not be read
    calls: int  # made for this result; verdicts that were stored before took none
    capped: bool  # GUANACO_BATTLE_JUDGE_MAX_CALLS left some conversations out
