import json
import shutil
import stat
from unittest.mock import patch

import pytest

from guanaco_assets.lifecycle.admin import backup
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import confirm_source, store_weights
from guanaco_assets.lifecycle.stages.stress import stress_check
from guanaco_assets.registry.tables import metadata
from guanaco_assets.settings.in_use import noting_settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.weights.stored import weights_in

SETTINGS = "anchor_rating = 1200\n"


def rows(site):
    with site.installation.registry.read() as registry:
        return {
            name: registry.connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in metadata.tables.items()
            if name not in ("guanaco_moments", "guanaco_identity")
        }


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def fresh(tmp_path):
    with Site(tmp_path / "fresh", empty=True) as made:
        yield made


@pytest.fixture
def saved(site, tmp_path):
    """A backup of a submission, its settings, and one set of weights."""
    add_submission(site.installation.registry)
    site.installation.store.put(*weights_in(tmp_path / "files"), "a-writer")
    (site.home / "guanaco.toml").write_text(SETTINGS)
    site.command("backup", tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.slow
def test_a_restored_model_serves_again_with_its_source_and_its_old_home_gone(
    site, fresh, tiny_model, new_attempt, tmp_path, monkeypatch
):
    def deploy(where):
        attempt = new_attempt(where.installation)
        for step in (confirm_source, store_weights, deploy_endpoint, stress_check):
            step(attempt, model)
        attempt.holder.close()

    model = submitted(site, shutil.copytree(tiny_model, tmp_path / "source")).id
    deploy(site)
    Field(site.installation).play(model, wins=3, losses=1)
    (site.home / "guanaco.toml").write_text(SETTINGS)
    made = site.json("backup", saved := tmp_path / "saved")
    assert [made[part] for part in ("submissions", "battles", "weights", "settings_file")] == [1, 4, 1, True]
    assert stat.S_IMODE(saved.stat().st_mode) == 0o700
    assert {file.stat().st_nlink for file in saved.rglob("*") if file.is_file()} == {1}
    ratings, untouched = [row["celo_rating"] for row in site.json("leaderboard")], files_in(saved)
    site.command("teardown", model)
    for folder in (tmp_path / "source", site.home / "weights"):
        shutil.rmtree(folder)

    assert "live or queued (1)" in fresh.command("restore", saved).stdout
    assert ((fresh.home / "guanaco.toml").read_text(), files_in(saved)) == (SETTINGS, untouched)
    record = fresh.record(model)
    assert (record["status"], record["endpoint_url"], fresh.leases()) == ("pending", None, [])
    assert record["weights"]["model"]["uri"].startswith(str(fresh.home))
    assert [row["celo_rating"] for row in fresh.json("leaderboard")] == ratings
    monkeypatch.setenv("GUANACO_HOME", str(fresh.home))
    deploy(fresh)
    assert fresh.command("chat", model, "Hello").stdout.startswith("Bot:")


def test_every_row_comes_back_from_one_moment_and_new_rows_can_follow(tmp_path, database, request):
    other = {"database_url": request.getfixturevalue("postgres").new_database()} if database else {}
    with Site(tmp_path / "old", **database) as old, Site(tmp_path / "new", **other) as new:
        model = add_submission(old.installation.registry, status=Status.TORNDOWN).id
        field = Field(old.installation)
        field.play(model, wins=1500, ties=2)
        with old.installation.registry.write() as registry:
            registry.measurements.add_failure(registry.submissions.get(model), "score", "local", "why", final=True)
        old.command("keys", "create", "ada")
        before, copy = rows(old), backup.copy_registry

        def vote_meanwhile(source, target):
            source.submissions.counts()
            field.play(model, wins=1)
            copy(source, target)

        with patch.object(backup, "copy_registry", vote_meanwhile):
            notes = old.json("backup", tmp_path / "saved")["notes"]
        assert any("PostgreSQL" in note for note in notes) == bool(database)
        new.command("restore", tmp_path / "saved")
        assert rows(new) == before != rows(old)
        Field(new.installation).play(add_submission(new.installation.registry).id, wins=1)
        (tmp_path / "votes.csv").write_text(f"model_a,model_b,winner\n{model},{RIVAL},tie\n")
        assert new.json("battles", "import", tmp_path / "votes.csv")["added"] == 1


def test_nothing_is_overwritten(site, saved, fresh):
    before = files_in(saved)
    assert "not an empty folder" in site.command("backup", saved, status=1).stderr
    assert files_in(saved) == before
    (site.home / "guanaco.toml").unlink()
    add_submission(site.installation.registry, "org/later")
    before = rows(site)
    assert "has data" in site.command("restore", saved, status=1).stderr
    assert (rows(site), (site.home / "guanaco.toml").exists()) == (before, False)

    assert "no registry" in fresh.command("backup", saved.with_name("other"), status=1).stderr
    with noting_settings(fresh.installation.settings, "up"):
        assert "`guanaco up` is running" in fresh.command("restore", saved, status=1).stderr
    (fresh.home / "guanaco.toml").write_text("max_live = 9\n")
    assert "own guanaco.toml was kept" in fresh.command("restore", saved).stdout
    assert (fresh.home / "guanaco.toml").read_text() == "max_live = 9\n"
    assert "has data" in fresh.command("restore", saved, status=1).stderr


def test_a_backup_that_is_not_whole_is_refused_and_the_restore_can_be_run_again(saved, fresh):
    for file in [saved / "backup.json", saved / "registry.db", saved / "guanaco.toml", *saved.glob("weights/*/by-*/*")]:
        whole = file.read_bytes()
        file.write_bytes(whole[:-1])
        assert file.name in fresh.command("restore", saved, status=1).stderr
        file.unlink()
        assert file.name in fresh.command("restore", saved, status=1).stderr
        assert not (fresh.home / "guanaco.toml").exists()
        file.write_bytes(whole)
    assert fresh.json("restore", saved)["submissions"] == 1


def test_a_failed_backup_leaves_nothing_and_damaged_weights_do_not_stop_one(site, saved):
    again = saved.with_name("again")
    with patch.object(shutil, "copyfile", side_effect=OSError(28, "No space left on device")):
        assert "disk is full" in site.command("backup", again, status=1).stderr
    assert list(again.iterdir()) == []
    next(site.home.glob("weights/*/by-*/*")).write_bytes(b"rot")
    assert "is left out" in site.command("backup", again).stdout
    assert json.loads((again / "backup.json").read_text())["weights"] == []


def test_weights_in_a_bucket_stay_there_and_both_commands_say_so(site, fresh, tmp_path):
    (site.home / "guanaco.toml").write_text(
        'weights_uri = "s3://bucket/prefix/"\ns3_endpoint_url = "http://127.0.0.1:9"\n'
    )
    assert "stay in s3://bucket/prefix/" in site.command("backup", tmp_path / "saved").stdout
    assert "left in s3://bucket/prefix/" in fresh.command("restore", tmp_path / "saved").stdout


def test_a_restore_into_the_same_weights_folder_mends_it_and_says_that_it_is_shared(site, fresh, saved):
    (file := next(site.home.glob("weights/*/by-*/*"))).write_bytes(b"rot")
    said = fresh.command("restore", saved, env={"GUANACO_WEIGHTS_URI": str(site.home / "weights")}).stdout
    assert "is a copy, and leaves the original's Pods and weights alone" in said
    assert site.installation.store.fetch(file.parts[-3])
