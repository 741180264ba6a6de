"""Homes that share a weights store, a restored copy among them, delete only what nobody else uses."""

import fcntl
import itertools
import shutil
import uuid
from contextlib import ExitStack

import pytest

from guanaco_assets.lifecycle.aliases.moves import moving
from guanaco_assets.lifecycle.leases.ownership import claim
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.lifecycle.stages.stress import stress_check
from guanaco_assets.registry.aliases import Action, State
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.weights import MODEL
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.stored import weights_in

EVERYTHING = "prune", "--retired-before", "2100-01-01", "--delete"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def new_home(request, tmp_path):
    """Makes homes that share one store: a folder, or for a test of the services a prefix in MinIO."""
    numbers, store = itertools.count(), {"weights_uri": str(tmp_path / "shared")}
    if request.node.get_closest_marker("services"):
        url = request.getfixturevalue("minio").url
        store = {"weights_uri": f"s3://{uuid.uuid4().hex}/prefix/", "s3_endpoint_url": url}
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Site(tmp_path / f"site-{next(numbers)}", **store))


def key_of(name):
    return f"{name}-q8-0123456789abcdef"


def stored_model(site, name, *, marked=True, status=Status.TORNDOWN):
    """A model that stores or reuses its weights. An earlier release did so with no mark."""
    installation, key = site.installation, key_of(name)
    model = add_submission(installation.registry, f"org/{name}", status)
    if marked:
        claim(installation, key)
    with installation.registry.write() as registry:
        job = registry.leases.add(Kind.TASK, Purpose.QUANTIZE, model)
        registry.leases.end([job], "done")
        registry.leases.release(job)
        registry.weights.attach(model.id, MODEL, key, {})
    installation.store.put(*weights_in(site.folder / job.id, key=key), job.id)
    return model.id


def pruned(site, *flags):
    return [one["key"].partition("-")[0] for one in site.json(*EVERYTHING, *flags)["weights"]]


def stored(site):
    return [one.key.partition("-")[0] for one in site.installation.store.entries()]


def restored(new_home, original, *flags):
    original.command("backup", saved := original.folder / uuid.uuid4().hex)
    (copy := new_home()).command("restore", saved, *flags)
    return copy


@pytest.mark.services
def test_restoring_beside_a_running_original_then_reaping_and_pruning_in_both_loses_nothing(
    new_home, tiny_model, new_attempt, monkeypatch
):
    def deploy(site, model):
        monkeypatch.setenv("GUANACO_HOME", str(site.home))
        attempt = new_attempt(site.installation)
        for step in (store_weights, deploy_endpoint, stress_check):
            step(attempt, model)
        attempt.holder.close()

    original = new_home()
    deploy(original, live := submitted(original, tiny_model).id)
    stored_model(original, "retired")
    copy = restored(new_home, original)
    deploy(copy, live)
    # Both give the next model the same id.
    assert stored_model(original, "later", status=Status.DEPLOYED) == stored_model(copy, "later")
    stored_model(original, "newer")
    stored_model(copy, "drill")
    original.command("delete", "org-later_v1")
    workers, before = (original.workers(), copy.workers()), stored(original)

    for site in (copy, original):
        assert site.json("reap") == site.json("prune", "--delete")["weights"] == []
    assert ((original.workers(), copy.workers()), stored(original)) == (workers, before)
    assert copy.command("chat", live, "Hello").stdout.startswith("Bot:")

    assert copy.json("delete", live)["deleted_weights"] == []
    assert pruned(copy) == ["drill", "later"]
    assert (copy.workers(), original.workers()) == ([], workers[0])
    assert original.installation.store.fetch(original.record(live)["weights"]["model"]["key"])
    assert original.command("chat", live, "Hello").stdout.startswith("Bot:")
    assert pruned(original) == ["newer", "retired"]


def test_weights_that_two_homes_use_go_with_the_second(new_home):
    first, second = new_home(), new_home()
    stored_model(first, "own")
    for site in (first, second):
        model = stored_model(site, "both")
    assert first.json("delete", model)["deleted_weights"] == []
    assert second.json("prune")["other_homes"][0]["weights"] == [key_of("own")]
    assert (pruned(second), stored(first)) == (["both"], ["own"])


def test_a_copy_leaves_the_upload_that_the_original_had_begun(new_home):
    original = new_home()
    model, store, key = add_submission(original.installation.registry), original.installation.store, key_of("slow")
    claim(original.installation, key)
    with original.installation.registry.write() as registry:
        job = registry.leases.add(Kind.TASK, Purpose.QUANTIZE, model, weights_key=key, needs_sweep=True)
    store._storage.create(f"{key}/by-{job.id}/model.gguf", b"half", f"{key}/by-{job.id}/")
    copy = restored(new_home, original)
    assert copy.json("reap") == pruned(copy) == []
    assert store.writers(key) == {job.id}
    copy.command("restore", "--take-over")
    assert pruned(copy) == ["slow"]


@pytest.mark.parametrize("at_once", [True, False])
def test_a_copy_takes_over_when_told_to_and_only_from_its_original(new_home, at_once):
    original, neighbour = new_home(), new_home()
    stored_model(neighbour, "neighbours")
    stored_model(original, "old", marked=False)
    stored_model(original, "new")
    copy = restored(new_home, original, *["--take-over"] * at_once)
    if not at_once:
        stored_model(original, "later")
        assert pruned(copy) == []
        assert "Took over" in copy.command("restore", "--take-over").stdout
    assert "nothing to take over" in copy.command("restore", "--take-over").stdout
    copy.command(*EVERYTHING)
    assert stored(copy) == ["neighbours"]


def test_a_drill_that_was_thrown_away_keeps_weights_until_it_is_named_as_gone(new_home):
    original = new_home()
    stored_model(original, "retired")
    drill = restored(new_home, original).installation
    said = original.command(*EVERYTHING).stdout
    assert (str(drill.registry) in said, f"--gone {drill.identity()}" in said) == (True, True)
    assert "No other home" in original.command("prune", "--gone", "typo", status=1).stderr
    assert len(original.json("prune", "--gone", drill.identity())["weights"]) == len(stored(original)) == 1
    assert pruned(original, "--gone", drill.identity()) == ["retired"]
    assert original.installation.store.marks() == {}


def test_unmarked_weights_belong_to_the_home_that_wrote_them(new_home):
    writer, reuser = new_home(), new_home()
    mistake, *_ = (stored_model(writer, name, marked=False) for name in ("mistake", "own", "reused", "served"))
    stored_model(reuser, "reused", marked=False)
    stored_model(reuser, "served", marked=False, status=Status.INACTIVE)
    assert writer.json("delete", mistake)["deleted_weights"] == [key_of("mistake")]
    reuser.command("reap")
    assert key_of("served") in reuser.installation.store.marks()
    assert pruned(reuser) == pruned(restored(new_home, writer)) == []
    assert pruned(writer) == ["own", "reused"]


def test_weights_of_no_known_home_go_only_when_named(new_home):
    site = new_home()
    add_submission(site.installation.registry)
    site.installation.store.put(*weights_in(site.folder / "files", key=key_of("stray")), "a-writer")
    assert "--gone unknown" in site.command(*EVERYTHING).stdout
    assert pruned(site, "--gone", "unknown") == ["stray"]


def test_a_restore_among_another_registrys_processes_is_refused(site, tmp_path):
    (worker := site.home / "workers" / "a-worker").mkdir(parents=True)
    site.command("backup", saved := tmp_path / "saved")
    site.installation.registry.close()
    for file in site.home.glob("registry.db*"):
        shutil.move(file, tmp_path)
    with (worker / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # As its processes do.
        assert "add --take-over" in site.command("restore", saved, status=1).stderr
        site.command("restore", saved, "--take-over")


def test_prune_keeps_whatever_an_alias_can_go_back_to(site):
    names = "first", "second", "third", "undone", "awaited", "removed", "never"
    first, second, third, undone, awaited, removed, _ = (stored_model(site, name) for name in names)
    with moving(site.installation, "test") as mover:
        aliases = mover.registry.aliases

        def move(name, action, members, back_to):
            change = aliases.note(name, action, State.WAITING, "test", "", members=members, rolls_back_to=back_to)
            aliases.carry_out(change)
            return change.id

        for name in ("production", "old"):
            aliases.add(name)
        back_to = None
        for model in (first, second, third):
            before, back_to = back_to, move("production", Action.SET, {model: 1}, back_to)
        move("production", Action.SET, {undone: 1}, back_to)
        move("production", Action.ROLLBACK, {third: 1}, before)
        aliases.note("production", Action.SET, State.WAITING, "test", "", members={awaited: 1})
        move("old", Action.REMOVE, {}, move("old", Action.SET, {removed: 1}, None))
    assert pruned(site) == ["never"]
