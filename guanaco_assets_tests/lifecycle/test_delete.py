import os
from unittest.mock import patch

import pytest

from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.prune import delete_submission
from guanaco_assets.lifecycle.competition import vote_import
from guanaco_assets.lifecycle.leases.failures import fail_submission
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.outages import Service
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.tables import metadata
from guanaco_assets.registry.waits import Wait
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.samples import add_submission


def tables_that_name(installation, submission_id):
    with installation.registry.read() as registry:
        rows = {name: registry.connection.execute(table.select()).all() for name, table in metadata.tables.items()}
    return {name.removeprefix("guanaco_") for name, found in rows.items() if submission_id in repr(found)}


def test_a_live_model_goes_with_its_workers_and_partition_and_the_last_user_takes_the_weights(
    site, deployed, tiny_model, new_attempt
):
    twin = submitted(site, tiny_model).id
    attempt = new_attempt(site.installation)
    key = store_weights(attempt, twin).manifest.key
    attempt.holder.close()
    with patch.dict(os.environ), open_instance(site.installation.settings) as instance:
        instance.add_dynamic_partitions("submissions", [deployed, twin])
        assert site.workers()
        assert site.json("delete", deployed) == {"submission_id": deployed, "deleted_weights": []}
        assert (site.workers(), site.leases(), instance.get_dynamic_partitions("submissions")) == ([], [], [twin])
    assert site.installation.store.fetch(key).is_dir()
    assert site.json("delete", twin)["deleted_weights"] == [key]
    assert (site.installation.store.entries(), site.json("list")) == ([], [])
    assert "it was deleted" in site.command("show", twin, status=1).stderr


def test_every_row_goes_and_neither_its_id_nor_its_changes_numbers_come_again(installation):
    other, mistake = (add_submission(installation.registry) for _ in range(2))
    with installation.registry.write() as registry:
        fail_submission(registry, mistake, "test", "a sample")
        registry.competitors.set_pinned(mistake.id, True)
        registry.tickets.issue(other.id, mistake.id)
        registry.waits.put(Wait(mistake.id, Purpose.DEPLOY, 1, Service.HUB, since=0, retry_at=0, holds_all=False))
        _, cursor = registry.submissions.changed_after(0, 99)
    assert tables_that_name(installation, mistake.id) >= {"alerts", "pins", "tickets", "waits", "log_entries"}
    delete_submission(installation, mistake.id, "test")
    assert tables_that_name(installation, mistake.id) == {"deleted_submissions"}
    assert tables_that_name(installation, other.id) == {"submissions", "status_changes", "log_entries"}
    assert add_submission(installation.registry).id == "org-model_v3"
    with installation.registry.read() as registry:
        assert registry.submissions.changed_after(cursor, 99)[0] == ["org-model_v3"]
    with installation.registry.write() as registry:
        late, sound = (registry.tickets.issue(other.id, rival) for rival in (mistake.id, "org-model_v3"))
        assert list(registry.tickets.take([late, sound])) == [sound]
    assert delete_submission(installation, mistake.id, "test") == []


def test_a_model_with_a_battle_or_a_run_at_work_stays(site, new_attempt):
    field = Field(site.installation)
    field.play(rated := field.deploy("rated"), ties=1, refresh=False)
    assert "has 1 battle," in site.command("delete", rated, status=1).stderr
    assert site.record(rated)["status"] == "deployed"
    running = add_submission(site.installation.registry)
    new_attempt(site.installation).claim(running, Purpose.FOREGROUND)
    assert "another run is at work" in site.command("delete", running.id, status=1).stderr
    idle = add_submission(site.installation.registry, status=Status.FAILED).id
    assert (
        "Nothing was deleted"
        in site.command("delete", idle, env={"GUANACO_URL": "http://127.0.0.1:9"}, status=1).stderr
    )
    assert len(site.json("list")) == 3


def test_an_import_that_names_a_model_which_is_deleted_meanwhile_counts_nothing(site):
    Field(site.installation)
    mistake, as_battles = add_submission(site.installation.registry).id, vote_import.as_battles

    def delete_first(*arguments):
        delete_submission(site.installation, mistake, "test")
        return as_battles(*arguments)

    (file := site.folder / "votes.csv").write_text(f"model_a,model_b,winner\n{mistake},{RIVAL},tie\n")
    with patch.object(vote_import, "as_battles", delete_first), pytest.raises(RefusedError, match="was deleted during"):
        vote_import.import_votes(site.installation, file, "test")
    assert site.json("leaderboard") == []
