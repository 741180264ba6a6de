import json
from pathlib import Path

import pytest

from guanaco_assets.lifecycle.record_fields import model_size, result_fields
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.lifecycle.views.usage import usage_rows
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission

PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "chaiverse.json"


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the reference data")
def test_the_record_has_every_field_of_the_originals_page(site):
    page = json.loads(PUBLISHED.read_text())["submission_page"]
    given = {name: page[name] for name in ("generation_params", "formatter")}
    submission = add_submission(site.installation.registry, page["model_repo"], **given)
    with site.installation.registry.write() as registry:
        facts = {**submission.facts, "num_parameters": 24096691200, "architecture": "MistralForCausalLM"}
        registry.submissions.update(submission, facts=facts, created_at=1751213919, by_admin=True)
    record = site.record(submission.id)

    differing = {name: record[name] for name in page if record[name] != page[name]}
    assert differing.pop("generation_params") == {**page["generation_params"], "repetition_penalty": 1.0}
    assert differing.pop("status") == "pending"
    assert (differing.pop("num_battles"), differing.pop("num_wins")) == (0, 0)
    assert set(differing.values()) == {None}


@pytest.mark.parametrize(
    ("parameters", "size"), [(24096691200, "24B"), (134515008, "135M"), (999_600_000, "1B"), (80_000, "80K")]
)
def test_model_size(parameters, size):
    assert model_size(parameters) == size


def test_a_failed_profile_is_shown_beside_the_good_one(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED)
    with installation.registry.write() as registry:
        for throughput in (1.0, 1.22):
            result = {"throughput_3p7s": throughput}
            registry.measurements.add(model, Purpose.PROFILE, "local", {"gpu_counts": {"A100": 1}}, result)
        registry.measurements.add_failure(model, Purpose.PROFILE, "h100", "out of memory", final=True)
    record = read_record(installation, model.id)
    assert (record["status"], record["throughput_3p7s"], record["gpu_counts"]) == ("deployed", 1.22, {"A100": 1})
    assert record["measurement_errors"] == {"latency_table": "on h100: out of memory"}


def test_throughput_on_other_hardware_is_never_the_headline(installation):
    model, headlines = add_submission(installation.registry, status=Status.DEPLOYED), []
    for hardware, throughput in (("h100", 9.0), ("local", 1.0), ("h100", 8.0)):
        with installation.registry.write() as registry:
            registry.measurements.add(
                model, Purpose.PROFILE, hardware, {"gpu_counts": {}}, {"throughput_3p7s": throughput}
            )
        headlines.append((record := read_record(installation, model.id))["throughput_3p7s"])
    assert headlines == [None, 1.0, 1.0]
    assert {name: one["throughput_3p7s"] for name, one in record["latency_by_hardware"].items()} == {
        "h100": 8.0,
        "local": 1.0,
    }


def test_usage_counts_from_the_grant_to_the_release_and_only_since_the_date(installation):
    model, two_gpus = add_submission(installation.registry), {"name": "a100", "gpu_counts": {"A100": 2}}
    with installation.registry.write() as registry:
        for kind, purpose, hardware, hours_ago, until in (
            (Kind.ENDPOINT, Purpose.LIVE, two_gpus, 10, None),
            (Kind.TASK, Purpose.PROFILE, two_gpus, 3, 2),
            (Kind.TASK, Purpose.QUANTIZE, two_gpus, 9, 8),
            (Kind.TASK, Purpose.SCORE, None, 2, 1),  # On the live endpoint, which is counted already.
        ):
            lease = registry.leases.add(kind, purpose, model, hardware=hardware)
            times = {
                "granted_at": registry.now - hours_ago * 3600,
                "released_at": until and registry.now - until * 3600,
            }
            registry.leases.update(lease, **times)
        registry.leases.add(Kind.TASK, Purpose.PROFILE, model, hardware=two_gpus)  # Still in line.
        uses = registry.leases.hardware_use(since=registry.now - 4 * 3600)
    rows = usage_rows(uses, "stage", Settings(hardware_profiles={"a100": {"gpus": 2, "price_per_hour": 3}}))
    by_stage = [(row["stage"], *(round(row[name], 6) for name in ("hours", "gpu_hours", "cost"))) for row in rows]
    assert by_stage == [("live", 4, 8, 12), ("profile", 1, 2, 3)]
    [row] = usage_rows(uses, "developer", Settings(price_per_hour=1))  # That is the price of other hardware.
    assert (row["developer"], round(row["hours"], 6), row["cost"]) == ("dev-1", 5, None)


def capacity_of(installation, tables, **settings):
    model = add_submission(installation.registry, status=Status.DEPLOYED)
    with installation.registry.write() as registry:
        for table in tables:
            registry.measurements.add(model, Purpose.PROFILE, "local", {"gpu_counts": {}}, table)
        return result_fields(registry.measurements.of(model.id), Settings(**settings))["capacity"]


def test_capacity_is_that_for_the_present_target_at_the_present_price(installation):
    tables = [
        {"capacity": {"target": target, "requests_per_second": rate, "low": rate - 1, "high": rate + 1}}
        for target, rate in (("p90<=2", 4), ("p90<=2", 5), ("mean<=3.7", 10))
    ]
    found = capacity_of(installation, tables, latency_target="P90 <= 2000 ms", price_per_hour=9)
    assert [found[name] for name in ("requests_per_second", "low", "high", "cost_per_1000")] == [5, 4, 6, 0.5]
    assert capacity_of(installation, tables)["cost_per_1000"] is None
    stale = capacity_of(installation, tables, latency_target="p99<=2", price_per_hour=9)
    assert (stale["target"], stale["requests_per_second"], stale["cost_per_1000"]) == ("p99<=2", None, None)
    assert "measured for mean<=3.7" in stale["reason"]
    assert capacity_of(installation, []) is None


@pytest.mark.parametrize(("throughput", "mean", "rate"), [(1.22, 2, 1.22), (None, 5, 0), (None, 2, 0.5)])
def test_a_table_of_an_earlier_release_gives_a_capacity_with_no_interval(installation, throughput, mean, rate):
    rows = [{"batch_size": 1, "latency_mean": mean, "throughput": 1 / mean}]
    table = {"throughput_3p7s": throughput, "latencies": rows}
    found = capacity_of(installation, [table])
    assert (found["requests_per_second"], found["low"], found["high"]) == (rate, None, None)
    assert capacity_of(installation, [table], latency_target="mean<=3")["requests_per_second"] is None
