"""`guanaco up`: starting, stopping, capacity and the order of the queue."""

import json
import socket

import pytest
import requests
import sqlalchemy as sa

from guanaco_assets.registry.tables import leases
from guanaco_assets.registry.weights import MODEL
from guanaco_assets.submission.status import Status
from guanaco_assets.web.handover import predecessor_at
from guanaco_assets_tests.harness import SMALL, Site, eventually, free_port
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.weights.tiny_models import write_llama

pytestmark = pytest.mark.services


def granted(site, kind):
    """Every lease of the kind that was ever granted, in that order."""
    with site.installation.registry.read() as registry:
        query = sa.select(leases).where(leases.c.kind == kind, leases.c.granted_at.is_not(None))
        return registry.connection.execute(query.order_by(leases.c.granted_at)).all()


def test_a_restart_adopts_running_endpoints_and_brings_back_dead_ones(tmp_path, tiny_model):
    with Site(tmp_path, empty=True, lease_seconds=10) as site:
        with site.up() as first:
            assert "already running" in site.command("up", "--port", free_port(), status=1).stderr
            kept, lost = site.submit(tiny_model), site.submit(tiny_model, "--wait")
            urls = {model: site.wait_until_measured(model)["endpoint_url"] for model in (kept, lost)}
            metrics = requests.get(f"http://127.0.0.1:{site.port}/metrics", timeout=30).text
            assert 'guanaco_places_held{kind="live"} 2.0' in metrics
            assert "guanaco_daemon_last_tick_timestamp_seconds 1." in metrics
            first.kill()
            eventually(lambda: site.processes() == site.workers(), site.processes)

        site.processes("workers.predict", "local-tiny-v2-live")[0].kill()
        with site.up() as second:
            back = site.wait_for(lost, lambda record: record["generation"] == 2 and record["status"] == "deployed")
            assert back["endpoint_url"] != urls[lost]
            assert (site.record(kept)["endpoint_url"], site.statuses(kept)) == (urls[kept], ["pending", "deployed"])
        assert second.returncode == 0
        assert f"Still serving: {kept}, {lost}" in site.up_log.read_text()
        assert len(site.processes()) == len(site.workers()) == 4


def test_the_server_answers_while_dagster_is_still_loading(site):
    (site.folder / "slow.py").write_text("import time\ntime.sleep(600)\n")
    up = site.start("up", "--port", port := free_port(), env={"GUANACO_DEFINITIONS": "slow.py"})
    assert "Serving chats" in up.stderr.readline()
    assert requests.get(f"http://127.0.0.1:{port}/health", timeout=120).ok
    up.terminate()
    assert (up.communicate(timeout=120)[1], up.returncode) == ("Stopped.\n", 0)


@pytest.mark.soak
def test_a_replacement_that_goes_wrong_leaves_a_server_and_in_the_end_one_daemon(site):
    def read_until(process, words):
        assert any(words in line for line in process.stderr)

    with site.up() as old, socket.create_server(("127.0.0.1", taken := free_port())) as squatter:
        same_port, health = ["up", "--port", site.port], f"http://127.0.0.1:{site.port}/health"
        site.command(*same_port, "--replace", env={"GUANACO_DEFINITIONS": "missing.py"}, status=1)
        assert "Give its --port" in site.command("up", "--replace", "--port", free_port(), status=1).stderr
        assert site.up_log.read_text().count("is up") == 1

        with predecessor_at(site.home, "127.0.0.1", site.port) as offered:  # A new server that ends as it starts.
            assert site.processes("launching.service") == []
            offered.listener.close()
        eventually(lambda: site.up_log.read_text().count("is up") == 2, site.up_log.read_text)

        new = site.start(*same_port, "--replace", "--dagster-port", taken)
        read_until(new, "Chats go on")
        assert (old.wait(120), requests.get(health, timeout=120).ok) == (0, True)
        squatter.close()
        read_until(new, "is up")

        new.terminate()  # The next one does not wait for its end.
        last = site.start(*same_port, "--dagster-port", taken)
        read_until(last, "is up")
        assert (new.wait(120), len(site.processes("launching.service", "dagster._daemon"))) == (0, 1)


@pytest.mark.parametrize(
    ("database", "count"),
    [("sqlite", 5), *(pytest.param(one, 50, marks=pytest.mark.soak) for one in ("sqlite", "postgres"))],
    indirect=["database"],
)
def test_submissions_at_once_share_one_quantization_and_stay_within_capacity(tmp_path, database, tiny_model, count):
    with Site(tmp_path, max_live=2, max_temporary=2, **database) as site:
        file = site.submission_file(tiny_model)
        commands = [site.start("submit", file, "--json") for _ in range(count)]
        ids = {json.loads(command.communicate()[0])["submission_id"] for command in commands}
        assert ids == {f"local-tiny_v{n}" for n in range(1, count + 1)}

        def deployed():
            assert len(site.processes("workers.predict", "-live-")) <= 2
            return {one for one in ids if "Status deployed" in site.log(one)}

        with site.up():
            first = eventually(lambda: len(found := deployed()) == 2 and found, "two deployments")
            waiting = site.record(max(ids - first))["stage"]
            assert waiting == f"waiting for a live place, held by {', '.join(sorted(first))}"
            site.command("teardown", min(first))
            eventually(lambda: len(deployed()) == 3, "the freed place to be taken")
        assert sum(site.log(one).count("Converting") for one in ids) == 1
        endpoints = granted(site, "endpoint")
        assert len(endpoints) == 3
        assert min(one.released_at for one in endpoints if one.released_at) <= endpoints[2].granted_at


@pytest.mark.soak
@pytest.mark.parametrize("count", [8, 200])
def test_a_backfill_holds_up_neither_a_submission_nor_a_teardown(tmp_path, tiny_model, count):
    with Site(tmp_path, grace_seconds=0, reply_timeout_seconds=600) as site:
        retiring = site.run_here(tiny_model, "--keep")
        registry = site.installation.registry
        for _ in range(count - 1):
            old = add_submission(registry, "org/old", Status.TORNDOWN, generation_params=SMALL)
            with registry.write() as writing:
                weights = retiring["weights"][MODEL]
                writing.weights.attach(old.id, MODEL, weights["key"], weights)
        assert len(site.json("reprofile", "--all")["submission_ids"]) == count

        with site.up():
            [running] = eventually(
                lambda: site.processes("workers.predict", "org-old", "-profiler-"), "a task", every=0.05
            )
            running.suspend()
            eventually(lambda: len(site.runs()) >= count + 3, "the backfill to be queued", seconds=400, every=2)
            newcomer = site.submit(write_llama(tmp_path / "new", rope_theta=5000.0))
            site.command("deactivate", retiring["submission_id"])

            site.wait_for_status(retiring["submission_id"], "torndown")
            site.wait_for(newcomer, lambda record: record["stage"].startswith("waiting to quantize, behind org-old"))
            before = len(granted(site, "task"))
            running.resume()
            site.wait_until_measured(newcomer)

        since = [(task.submission_id, task.purpose) for task in granted(site, "task")[before:]]
        assert since[:2] == [(newcomer, "quantize"), (newcomer, "stress")]
        assert site.record("org-old_v1")["status"] == "torndown"
        assert len(site.processes()) == 2  # Stopping freed the profiler, and left the live endpoint.
