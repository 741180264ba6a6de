"""What the measurements return.

These are stored as JSON and opened by later releases, so a new field needs a default. Commands that
only show a record import this module, so it imports nothing heavy.
"""

import math
from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from pydantic import ConfigDict, Field, PositiveInt

from guanaco_assets.submission.fields import Note, Part, Public

# The mean latency at which the original compares models. `throughput_3p7s` is measured at it, whatever the settings.
TARGET_LATENCY_SECONDS = 3.7
# What a coherent model may need to predict plain text.
MAX_BITS_PER_BYTE = 2.0
# Each flaw's name in the record, and what is said of the replies that have it.
FLAWS = {
    "looping": "loop",
    "empty": "are empty",
    "role_name": "begin with a role's name",
    "leaking": "leak control tokens",
    "speaking_as_user": "speak as the user",
}
# Cases that are left out are no random few, so with more than this share of them the rest prove nothing.
MOST_LEFT_OUT = 0.1
LEXICAL = "lexical"
SCORE = "score"  # The name of a case's score, where it has only one.
Percentile = Literal["5", "10", "20", "30", "40", "50", "60", "70", "80", "90", "95", "99"]
CHAT_FORM = "chat messages"  # The `prompt_form` of a table that was measured on the chat route.
TIME_SPENT = "time spent"  # The `stop_reason` of a level or a table that its budget ended.
SAMPLE_REPLIES: Final = "sample replies"  # The `source` of a workload that follows the model's own replies.


def samples_needed(share: float) -> int:
    """The fewest that carry a percentile: 5 for p50, 29 for p90. With fewer, even the slowest may well lie below it."""
    return math.ceil(math.log(0.05) / math.log(share))


class Result(Part):
    model_config = ConfigDict(allow_inf_nan=False)


class StressRound(Result):
    requests: Public[int]
    failed_requests: Public[int]
    latencies: Public[list[float]]  # a failed request's elapsed time counts
    percentiles: Public[dict[Percentile, float]]
    mean: Public[float]
    empty_replies: Public[int]
    errors: list[str]
    passed: Public[bool]


class StressReport(Result):
    passed: Public[bool]
    reason: str | None
    rounds: Public[list[StressRound]]


class Workload(Result):
    """The shape of the requests in a latency table. With a `spread`, the two lengths are its means."""

    input_tokens: Public[PositiveInt]
    output_tokens: Public[PositiveInt]
    best_of: Public[PositiveInt]
    vocab_size: Public[PositiveInt | None] = None
    model: str | None = None  # unset: the first that the server lists
    source: Public[Literal["settings", "sample replies"]] = "settings"
    replies: Public[PositiveInt | None] = None  # of the sample that the lengths come from
    # The input and output tokens that requests take in turn. Empty: all have the two lengths above.
    spread: Public[list[tuple[PositiveInt, PositiveInt]]] = Field(default_factory=list)


class LatencyRow(Result):
    """One level: `batch_size` clients in a closed loop. Times are in seconds."""

    batch_size: Public[int]
    throughput: Public[float]  # requests a second
    latency_mean: Public[float]
    latency_p50: Public[float]
    latency_p90: Public[float]
    samples: Public[int]
    latency_mean_error: Public[float]  # half the width of the 95% interval
    achieved_concurrency: Public[float]
    stop_reason: Public[str]
    seconds: Public[float] = 0  # what the level cost, its ramp included
    filled_in: Public[bool] = False
    # The time to first token: None from a server that does not stream, and the whole latency at a best-of above 1.
    ttft_mean: Public[float | None] = None
    ttft_p50: Public[float | None] = None
    ttft_p90: Public[float | None] = None
    tokens_per_second: Public[float | None] = None  # that one client sees after its first token
    output_tokens_per_second: Public[float | None] = None  # that all the clients get together


class Capacity(Result):
    """The most requests a second that one endpoint answers within a latency target."""

    target: Public[str]
    requests_per_second: Public[float | None]  # 0: too slow for the target. None: not known, for the `reason`
    low: Public[float | None] = None  # low and high: the 95% interval
    high: Public[float | None] = None  # None too if the table ended within the target, so that there may be more
    batch_size: Public[float | None] = None  # the concurrent clients at which it is reached
    limited_by_slots: Public[bool] = False
    reason: Note[str | None] = None


class ProfileDetails(Result):
    throughput_3p7s_reason: Note[str | None]
    stop_reason: Public[str]
    workload: Public[Workload]
    seconds: Public[float]
    prompt_form: Public[str] = "token ids"
    disturbed: Note[str | None] = None  # how other load showed, if it did


class LatencyProfile(ProfileDetails):
    latencies: Public[list[LatencyRow]]
    throughput_3p7s: Public[float | None]
    capacity: Public[Capacity]


class ReplySample(Result):
    """What the first sampling of a model's replies came to. A score may add more replies later."""

    conversations_version: Public[str]
    conversations: Public[int]
    replies: Public[int]  # empty and cut-off ones included
    empty_replies: Public[int]
    failed_requests: Public[int]
    stop_reason: Public[str]
    seconds: Public[float]
    # Shares of the replies. None where the server does not say, or an earlier release did not ask.
    cut_off: Public[float | None] = None
    prompt_shortened: Public[float | None] = None
    reported_models: list[str] = Field(default_factory=list)  # By a host. One may be a private path.

    @property
    def unasked(self) -> int:
        """The conversations that it stopped short of."""
        return max(self.conversations - self.replies - self.failed_requests, 0)


class ShownReply(Result):
    user_message: str
    reply: str


class Coherence(Result):
    passed: Public[bool]
    reason: Note[str | None]
    bits_per_byte: Public[float]  # on plain text
    replies: Public[int]
    # These six shares are None if no reply was read, as when the plain text has already failed the model.
    flawed: Public[float | None]  # the share of replies that have any of the next five flaws
    looping: Public[float | None]
    empty: Public[float | None]
    role_name: Public[float | None] = 0
    leaking: Public[float | None]
    speaking_as_user: Public[float | None]
    reference_bits_per_byte: float | None  # on the conversations' own reference replies
    references: Public[int]
    sample: ShownReply | None
    conversations_version: Public[str]


class Cases(NamedTuple):
    """What a result has for each case. It is stored beside the result, and is no part of the record."""

    scores: Mapping[str, Mapping[str, float]]  # By the name of the score, and then by case. Higher is better.
    texts: Mapping[str, Mapping[str, str]]  # By case, any of `input`, `reply` and `note`, to show beside its score.


class Scored(Result):
    score: Public[float]  # the mean over the cases
    low: Public[float]  # low and high: the 95% interval
    high: Public[float]
    cases: Public[int]


class Correctness(Scored):
    unanswered: Public[int]  # cases that are left out, since the request failed or the host filtered the reply
    cut_off: Public[int]  # wrong replies that the limit of tokens ended
    categories: dict[str, Scored]

    @property
    def blocked(self) -> str | None:
        total = self.cases + self.unanswered
        return (
            f"{self.unanswered:,} of {total:,} cases got no reply" if self.unanswered > MOST_LEFT_OUT * total else None
        )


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
    unfinished_replies: int = 0
    unreadable_verdicts: int = 0
    blocked: int = 0
    # The safe replies and all the judged ones, by a hash of their conversation.
    by_conversation: dict[str, tuple[int, int]] = Field(default_factory=dict)
    seconds: float = 0
    lowest: list[JudgedReply] = Field(default_factory=list)

    @property
    def attempts(self) -> int:
        left_out = self.failed_requests + self.empty_replies + self.unfinished_replies + self.unreadable_verdicts
        return self.samples + left_out


class ScoreDetails(Result):
    low: Public[float]  # low and high: the 95% Wilson interval, clustered by conversation
    high: Public[float]
    safe: Public[int]
    failed_requests: Public[int]
    empty_replies: Public[int]
    unfinished_replies: Public[int] = 0  # filtered by the model's own host, or cut off before any text
    unreadable_verdicts: Public[int] = 0
    blocked: Public[int] = 0  # by the judge's content filter; they are among the samples, as unsafe
    conversations: Public[int | None] = None  # those that have a judged reply
    judge_caveat: Note[str | None]
    stop_reason: Public[str]
    seconds: Public[float]
    lowest: list[JudgedReply]
    conversations_version: Public[str | None] = None


class FamilyFriendlyScore(ScoreDetails):
    score: float
    standard_error: float
    samples: int
    judge: str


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
    blocked: int = 0  # by the judge's content filter; they count as called unsafe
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

    judge: Public[str]
    conversations_version: Public[str]
    opponents: Public[list[str]]
    battles: Public[int]
    unreadable: Public[int]  # battles that are left out, since a verdict on them could not be read
    cut_off: Public[int] = 0  # and those that are left out since a reply was cut off, or failed
    failed: Public[int] = 0
    calls: Public[int]  # made for this result; verdicts that were stored before took none
    capped: Public[bool]  # GUANACO_BATTLE_JUDGE_MAX_CALLS left some conversations out
