import json
from pathlib import Path

import pytest

from guanaco_assets.figures import model_size
from guanaco_assets.lifecycle.measured import measured
from guanaco_assets.lifecycle.setups import setups_now
from guanaco_assets.lifecycle.views.fleet import usage_rows
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.settings import Settings
from guanaco_assets.submission.fields import Part, Public, is_public, numbers_in
from guanaco_assets.submission.record import Record
from guanaco_assets.submission.results import Workload
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import add_capacity, add_result, add_results, latency_table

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
            add_result(registry, model, Purpose.PROFILE, latency_table(throughput), gpu_counts={"A100": 1})
        registry.measurements.add_failure(model, Purpose.PROFILE, "h100", "out of memory", final=True)
    record = read_record(installation, model.id)
    assert (record.status, record.throughput_3p7s, record.gpu_counts) == ("deployed", 1.22, {"A100": 1})
    assert record.measurement_errors == {"latency_table": "on h100: out of memory"}


def test_throughput_on_other_hardware_is_never_the_headline(installation):
    model, headlines = add_submission(installation.registry, status=Status.DEPLOYED), []
    for hardware, throughput in (("h100", 9.0), ("local", 1.0), ("h100", 8.0)):
        with installation.registry.write() as registry:
            add_result(registry, model, Purpose.PROFILE, latency_table(throughput), hardware)
        headlines.append((record := read_record(installation, model.id)).throughput_3p7s)
    assert headlines == [None, 1.0, 1.0]
    assert {name: one.throughput_3p7s for name, one in record.latency_by_hardware.items()} == {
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


def test_capacity_is_that_for_the_present_target_at_the_present_price(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED)

    def capacity(**settings):
        with installation.registry.read() as registry:
            now = Settings(**settings)
            return measured(registry, now, model, {}, setups_now(registry, now)).capacity

    assert capacity() is None
    for target, rate, tokens in (("p90<=2", 4, 10), ("p90<=2", 5, 100), ("mean<=3.7", 10, 10)):
        workload = Workload(input_tokens=9, output_tokens=tokens, best_of=2)
        add_capacity(installation.registry, model.id, rate, within=0.2, target=target, workload=workload)
    found = capacity(latency_target="P90 <= 2000 ms", price_per_hour=9)
    assert (found.requests_per_second, found.low, found.high, found.cost_per_1000) == (5, 4, 6, 0.5)
    assert found.cost_per_million_tokens == 5
    assert capacity().cost_per_1000 is None
    stale = capacity(latency_target="p99<=2", price_per_hour=9)
    assert (stale.target, stale.requests_per_second, stale.cost_per_1000) == ("p99<=2", None, None)
    assert "measured for mean<=3.7" in stale.reason


def test_a_new_field_is_private_at_any_depth_and_a_new_number_is_found():
    class Inner(Part):
        shown: Public[int]
        reply: str | None
        errors: list[str]

    class Outer(Part):
        each: Public[dict[str, list[Inner]]]
        whole: Inner | None
        passed: Public[bool]

    inner = Inner(shown=1, reply="secret", errors=["secret"])
    assert Outer(each={"a": [inner]}, whole=inner, passed=True).public().model_dump() == {
        "each": {"a": [{"shown": 1, "reply": None, "errors": []}]},
        "whole": None,
        "passed": True,
    }
    assert list(numbers_in(Outer)) == [("each", "*", "#", "shown"), ("whole", "shown")]


def test_the_public_record_hides_only_these_and_still_fits_the_schema(installation):
    model = add_submission(installation.registry, status=Status.DEPLOYED)
    with installation.registry.write() as registry:
        add_results(registry, model, text="secret", coherent=False)
        registry.measurements.add_failure(model, "coherence", "local", "secret", final=True)
    record = read_record(installation, model.id)
    public = record.public().model_dump_json()
    assert ("secret" in record.model_dump_json(), "secret" in public) == (True, False)
    assert Record.model_validate_json(public).latency_by_hardware == record.latency_by_hardware
    assert {name for name, field in Record.model_fields.items() if not is_public(field)} == {
        "chat_template_kwargs",
        *("source", "weights", "measurement_errors", "stage", "failure_reason", "teardown_error", "endpoint_url"),
        *("aliases", "correctness", "evaluations", "setups"),
    }
