"""The family-friendly score, against generating as many replies alone.

Run: python -m benchmarks.scoring
"""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.subjects import endpoint, seconds_of
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.judges.family_friendly import score_family_friendly
from guanaco_assets.measurement.judges.safety import LexicalJudge
from guanaco_assets.measurement.replies.conversations import ConversationSet, load_conversation_set
from guanaco_assets.measurement.replies.sampling import Sampler, draw_sample
from guanaco_assets.settings import Settings

REPLIES, SLOTS, BEST_OF = 48, 16, 2


def main() -> None:
    conversations, concurrency = ConversationSet("", load_conversation_set().entries[:REPLIES]), SLOTS // BEST_OF
    settings = Settings(score_seconds=3600, score_max_attempts=REPLIES)
    # Greedy, so that both get replies of the same lengths.
    params = {"max_input_tokens": 256, "max_output_tokens": 32, "best_of": BEST_OF, "temperature": 0}
    with (
        endpoint(SLOTS, **params) as (url, plan),
        EndpointClient(url, plan.predictor.service_name) as client,
        ThreadPoolExecutor(concurrency) as pool,
    ):
        alone = seconds_of(
            lambda: list(pool.map(lambda one: client.reply(one.conversation, 600), conversations.entries))
        )
        started = time.perf_counter()
        judge = LexicalJudge()
        loading = time.perf_counter() - started
        sampler = Sampler(client.reply, conversations, settings, concurrency, [], lambda _: None)
        scoring = seconds_of(draw_sample, sampler, settings, lambda _: None)
        scoring += seconds_of(score_family_friendly, sampler, judge, settings, lambda _: None)
    print(f"{REPLIES} replies alone: {alone:.1f} s; scored: {scoring:.1f} s, and {loading:.1f} s to load the judge")
    print(f"ratio {(scoring + loading) / alone:.3f}")


if __name__ == "__main__":
    main()
