"""Stored shapes that a home made by a release's own code is unlikely to hold."""

import pytest
import sqlalchemy as sa

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.tables import VERSION_TABLE
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import CONDITIONS, latency_table


def reopened_at(revision, installation):
    """Undoes the changes of tables since that revision, so that the migrations can run again."""
    engine = sa.create_engine(installation.settings.registry_url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.execute(sa.text("ALTER TABLE guanaco_replies DROP COLUMN details"))
        connection.execute(sa.text("ALTER TABLE guanaco_measurements DROP COLUMN setup"))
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
