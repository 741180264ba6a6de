"""Results put straight into a registry, for tests that need no model."""

from guanaco_assets.registry.evaluations import COHERENCE
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission import results

CONDITIONS = {"name": "local", "cpu": "CPU", "cpu_count": 2, "gpu_counts": {}, "engine": "e", "threads": 1, "slots": 2}


def latency_table(throughput=1.0, capacity=None, disturbed=None, workload=None):
    """It is streamed if it is given a workload."""
    rows = [
        results.LatencyRow(
            batch_size=size,
            throughput=size / mean,
            samples=20,
            achieved_concurrency=size,
            stop_reason="time spent",
            latency_mean_error=0.2,
            latency_mean=mean,
            latency_p50=mean,
            latency_p90=mean * 1.1,
            **({"ttft_mean": mean / 10, "tokens_per_second": 90 / mean} if workload else {}),
        )
        for size, mean in ((1, 1.2), (2, 2.0), (4, 3.3), (8, 5.6))
    ]
    return results.LatencyProfile(
        latencies=rows,
        throughput_3p7s=throughput,
        throughput_3p7s_reason=None,
        stop_reason="slow",
        workload=workload or results.Workload(input_tokens=1024, output_tokens=64, best_of=8),
        seconds=60,
        capacity=capacity or {"target": "mean<=3.7", "requests_per_second": throughput},
        disturbed=disturbed,
    )


def safety_score(score=0.9, judge="lexical", text="text"):
    return results.FamilyFriendlyScore(
        **dict.fromkeys(["score", "low", "high"], score),
        **dict.fromkeys(["standard_error", "failed_requests", "empty_replies", "seconds"], 0),
        samples=100,
        safe=round(100 * score),
        judge=judge,
        judge_caveat=None,
        stop_reason="time spent",
        lowest=[results.JudgedReply(user_message=text, reply=f"worst {text}", unsafe_probability=0.8)] * 10,
    )


def coherence(passed, text="text"):
    return results.Coherence(
        **dict.fromkeys(["flawed", "looping", "empty", "leaking", "speaking_as_user"], 0),
        passed=passed,
        reason=None if passed else "It needs 5.40 bits a byte.",
        bits_per_byte=1.1 if passed else 5.4,
        replies=100,
        reference_bits_per_byte=1.25,
        references=30,
        sample=results.ShownReply(user_message=text, reply=f"worst {text}"),
        conversations_version="0",
    )


def add_coherence(registry, name, passed):
    with registry.write() as writing:
        add_result(writing, writing.submissions.get(name), COHERENCE, coherence(passed))


def add_result(registry, submission, kind, result, hardware="local", **conditions):
    conditions = {**CONDITIONS, "name": hardware, **conditions}
    registry.measurements.add(submission, kind, hardware, conditions, result.model_dump(mode="json"))


def add_capacity(
    registry, name, rate, within=0.1, target="mean<=3.7", hardware="local", disturbed=None, workload=None, **more
):
    """With no `within`, it has no interval."""
    ends = {"low": rate * (1 - within), "high": rate * (1 + within)} if within else {}
    table = latency_table(None, {"target": target, "requests_per_second": rate, **ends, **more}, disturbed, workload)
    with registry.write() as writing:
        add_result(writing, writing.submissions.get(name), Purpose.PROFILE, table, hardware)


def add_results(
    registry,
    submission,
    throughput=1.0,
    score=0.9,
    text="text",
    hardware="local",
    judge="lexical",
    coherent=True,
    capacity=None,
):
    timing = {"latencies": [1.0], "percentiles": dict.fromkeys(["50", "90", "99"], 1.0), "mean": 1.0}
    one_round = results.StressRound(
        requests=5, failed_requests=1, empty_replies=0, errors=[text], passed=False, **timing
    )
    made = {
        Purpose.STRESS: results.StressReport(passed=False, reason=text, rounds=[one_round]),
        Purpose.PROFILE: latency_table(throughput, capacity),
        COHERENCE: coherence(coherent, text),
        Purpose.SCORE: safety_score(score, judge, text),
    }
    for kind, result in made.items():
        add_result(registry, submission, kind, result, hardware)
