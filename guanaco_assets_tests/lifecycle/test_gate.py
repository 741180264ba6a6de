from guanaco_assets.lifecycle.competition.gate import in_arena
from guanaco_assets.lifecycle.competition.retirement import set_pinned
from guanaco_assets.registry.leases import Purpose
from guanaco_assets_tests.lifecycle.arena_field import Field
from guanaco_assets_tests.web.measured import add_capacity


def test_a_model_waits_outside_the_arena_while_a_measurement_is_due_and_is_retired_once_it_misses(installation):
    field = Field(installation)
    good, due, retried, failed = (field.deploy(name, 1) for name in ("good", "due", "retried", "failed"))
    low, pinned = field.deploy("low", 0.8), field.deploy("pinned", 0.8)
    field.deploy("measured-only", 0.8, evaluate_only=True)
    set_pinned(installation, pinned, "ada", pinned=True)
    with field.registry.write() as registry:
        registry.measurements.add(registry.submissions.get(good), "evaluations.echo", "local", {}, {"share": 0.1})
        for name, final in ((retried, False), (failed, True)):
            registry.measurements.add_failure(
                registry.submissions.get(name), "evaluations.echo", "local", "x", final=final
            )
    field.configure(require="family_friendly_score>=0.9, evaluations.echo.share<0.2", retire_dry_run=True)

    with field.registry.read() as registry:
        assert in_arena(registry, installation.settings) == [good]
    assert field.record(due)["kept_out_of_arena"] == "it needs evaluations.echo.share<0.2 (not measured yet)"
    assert (field.apply_policy(), field.apply_policy(), field.record(low)["status"]) == ([failed, low], [], "deployed")
    field.configure(retire_dry_run=False)
    assert (field.apply_policy(), field.apply_policy()) == ([failed, low], [])
    record = field.record(low)
    assert (record["status"], record["history"][-1]["reason"]) == ("inactive", "missed a requirement")
    assert record["retirement"]["explanation"] == "GUANACO_REQUIRE asks for family_friendly_score>=0.9 (it has 0.8)."
    assert record["retirement"]["evidence"] == {"family_friendly_score>=0.9": 0.8}


def test_a_model_measured_before_coherence_existed_has_not_missed_it(installation):
    field = Field(installation)
    old = field.deploy("old", 1)
    field.configure(require="coherent")
    assert (field.apply_policy(), field.record(old)["kept_out_of_arena"]) == (
        [],
        "it needs coherent (not measured yet)",
    )


def test_neither_the_old_minimum_nor_a_run_under_way_retires_a_model(installation, new_attempt):
    field = Field(installation)
    low, attempt = field.deploy("low", 0.8), new_attempt(installation)
    field.configure(min_family_friendly=0.9)
    assert field.apply_policy() == []
    field.configure(require="family_friendly_score>=0.9")
    running = attempt.claim(attempt.submission(low), Purpose.FOREGROUND)
    assert field.apply_policy() == []
    running.finish()
    assert field.apply_policy() == [low]


def test_a_table_with_no_interval_or_for_another_target_retires_no_model(installation):
    field = Field(installation)
    old, slow = field.deploy("old", 1), field.deploy("slow", 1)
    add_capacity(field.registry, old, 2, within=None)
    add_capacity(field.registry, slow, 0)
    field.configure(require="capacity.low>=1", latency_target="p90<=2")
    assert field.apply_policy() == []
    field.configure(latency_target="mean<=3.7")
    assert field.apply_policy() == [slow]
    assert field.record(old)["kept_out_of_arena"] == "it needs capacity.low>=1 (not measured yet)"
