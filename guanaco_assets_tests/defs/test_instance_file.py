import pytest
import yaml

from guanaco_assets.defs.launching.instance import open_instance, write_instance_file
from guanaco_assets.errors import RefusedError
from guanaco_assets.settings import Settings

ADDED = """
run_retries: {enabled: true}
retention: {sensor: {purge_after_days: {success: 3}}}
concurrency: {runs: {tag_concurrency_limits: [{key: team, limit: 5}]}}
"""


@pytest.fixture
def file(home, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", "")
    (home / "dagster").mkdir(parents=True, exist_ok=True)
    return home / "dagster" / "dagster.yaml"


def test_an_operators_additions_are_kept_and_take_effect(home, file):
    file.write_text(ADDED)
    with open_instance(Settings(home=home, max_temporary=8)) as instance:
        assert (instance.run_retries_enabled, instance.telemetry_enabled) == (True, False)
    written = yaml.safe_load(file.read_text())
    assert written["retention"]["sensor"]["purge_after_days"] == {"skipped": 1, "success": 3, "failure": 30}
    assert written["concurrency"]["runs"]["tag_concurrency_limits"] == [
        {"key": "dagster/backfill", "limit": 8},
        {"key": "team", "limit": 5},
    ]


def test_a_file_that_lacks_nothing_is_not_touched(home, file):
    write_instance_file(file, Settings(home=home))
    file.write_text(edited := f"{file.read_text()}# Ours.\nrun_retries: {{enabled: true}}\n")
    write_instance_file(file, Settings(home=home))
    assert file.read_text() == edited


@pytest.mark.parametrize("text", ["run_retries: [", "just words", "concurrency: 3", "run_retrys: {enabled: true}"])
def test_a_faulty_file_is_named_and_its_content_is_not_lost(home, file, text):
    file.write_text(text)
    with pytest.raises(RefusedError, match=r"(?s)dagster\.yaml.*Mend it"):
        open_instance(Settings(home=home))
    assert text.partition(":")[0] in file.read_text()
