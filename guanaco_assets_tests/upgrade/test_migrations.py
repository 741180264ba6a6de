"""Stored shapes that a home made by a release's own code is unlikely to hold."""

import pytest
import sqlalchemy as sa

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.due import settled_kinds
from guanaco_assets.lifecycle.setups import setups_now
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.measurement.openai_client import CHAT, Server
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.tables import VERSION_TABLE
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets_tests.samples import BUILT_IN_SET, DEVELOPER, add_submission, sample_of
from guanaco_assets_tests.web.measured import CONDITIONS, latency_table, safety_score

ADDED_COLUMNS = {
    "replies": ["details"],
    "measurements": ["setup", "cases"],
    "submissions": ["conversations_file", "was_evaluate_only", "public_id"],
    "feedback": ["for_admins"],
    "identity": ["restored_from"],
    "aliases": ["arena"],
    "alias_changes": ["brought_up", "arena"],
}


def reopened_at(revision, installation):
    """Undoes the changes of tables since that revision, so that the migrations can run again."""
    engine = sa.create_engine(installation.settings.registry_url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.execute(sa.text("DROP INDEX guanaco_submissions_public_id"))
        for table, columns in ADDED_COLUMNS.items():
            for column in columns:
                connection.execute(sa.text(f"ALTER TABLE guanaco_{table} DROP COLUMN {column}"))
        connection.execute(sa.text("DROP TABLE guanaco_versions"))
        connection.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '{revision}'"))
    return Installation(installation.settings)


@pytest.mark.parametrize(("throughput", "mean", "rate"), [(1.22, 2, 1.22), (None, 5, 0), (None, 2, 0.5)])
def test_a_table_with_no_capacity_gets_one_with_no_interval(installation, throughput, mean, rate):
    model, table = add_submission(installation.registry), latency_table(throughput).model_dump(exclude={"capacity"})
    table["latencies"] = [{**table["latencies"][0], "latency_mean": mean, "throughput": 1 / mean}]
    with installation.registry.write() as registry:
        registry.measurements.add(model, Purpose.PROFILE, "local", CONDITIONS, table)
        registry.measurements.add_failure(model, Purpose.PROFILE, "local", "It has no result.", final=True)
    upgraded = reopened_at("0010", installation)
    found = read_record(upgraded, model.id).capacity
    upgraded.registry.close()
    assert (found.target, found.requests_per_second, found.low, found.high) == ("mean<=3.7", rate, None, None)


def test_saved_timings_of_a_table_are_kept_and_saved_rows_are_not_taken_for_them(installation):
    timings, rows = (add_submission(installation.registry).id for _ in range(2))
    with installation.registry.write() as registry:
        registry.measurements.save_progress(timings, Purpose.PROFILE, {**CONDITIONS, "saved": "visits"}, ["timings"])
        registry.measurements.save_progress(rows, Purpose.PROFILE, CONDITIONS, ["rows"])
    upgraded = reopened_at("0010", installation)
    with upgraded.registry.read() as registry:
        found = [registry.measurements.progress(one, Purpose.PROFILE, CONDITIONS) for one in (timings, rows)]
    upgraded.registry.close()
    assert found == [["timings"], None]


def test_stored_results_get_their_setups_and_a_host_keeps_its_route(installation):
    model = add_submission(installation.registry)
    served = safety_score(0.7, "guard (org/guard@1a2b3c4)").model_dump() | {"conversations_version": BUILT_IN_SET}
    with installation.registry.write() as registry:
        for version, share in ((BUILT_IN_SET, 0.9), ("other", 0.4)):
            registry.measurements.add(model, "sample_replies", "local", {}, sample_of(version))
            registry.measurements.add(model, "evaluations.accuracy", "local", {}, {"share": share})
        registry.measurements.add_failure(model, Purpose.SCORE, "local", "It failed once.", final=True)
        registry.measurements.add(model, Purpose.SCORE, "local", {}, served)
        for name, url in (("bare", "http://host:1"), ("pathed", "http://host/openai")):
            registry.submissions.add_hosted(name, Hosted(url=url, model="m"), DEVELOPER)
    upgraded = reopened_at("0010", installation)
    record = read_record(upgraded, model.id)
    assert (record.evaluations, list(record.stale)) == ({"accuracy": {"share": 0.9}}, ["family_friendly_score"])
    with upgraded.registry.read() as registry:
        made = registry.measurements.of(model.id)
        assert Purpose.SCORE not in settled_kinds(made, model, "local", setups_now(registry, upgraded.settings))
    upgraded.settings = upgraded.settings.model_copy(update={"judge": "guard", "guard_model": "org/guard"})
    assert read_record(upgraded, model.id).family_friendly_score == 0.7
    hosts = [Server("", read_record(upgraded, name).hosted.url).address(CHAT) for name in ("bare", "pathed")]
    upgraded.registry.close()
    assert hosts == ["http://host:1/v1/chat/completions", "http://host/openai/v1/chat/completions"]
