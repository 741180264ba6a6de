"""An installation on S3 and PostgreSQL, and what it does when they, or the disk, fail."""

import time

import boto3
import pytest

from guanaco_assets_tests.harness import Site, eventually, free_port
from guanaco_assets_tests.services.listener import listener
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.services.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.services

BUCKET = "guanaco-weights"


@pytest.fixture
def minio(tmp_path):
    with Minio(tmp_path / "minio") as server:
        yield server


def in_s3(minio):
    return {"weights_uri": f"s3://{BUCKET}/prefix/", "s3_endpoint_url": minio.url}


def test_minio_and_postgres_may_each_stop_and_nothing_is_lost(tmp_path, minio, model_folder):
    s3 = boto3.client("s3", endpoint_url=minio.url)

    def uploads():
        return s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])

    settings = {**in_s3(minio), "lease_seconds": 10, "retry_seconds": 5}
    with Postgres() as postgres, Site(tmp_path, database_url=postgres.new_database(), **settings) as site, site.up():
        model = site.submit(model_folder)
        eventually(uploads, "the upload to begin", every=0.02)
        minio.stop()
        eventually(lambda: "deploy was interrupted" in site.log(model), lambda: site.log(model))
        assert minio.url in site.log(model)
        minio.start()
        url = site.wait_until_measured(model)["endpoint_url"]
        [entry] = site.installation.store.entries()
        assert (entry.complete, uploads()) == (True, [])
        assert len(site.installation.store.writers(entry.key)) == 1
        eventually(lambda: site.record(model)["stage"] is None and len(site.workers()) == 2, site.workers)
        endpoint = site.workers()

        postgres.stop()
        for command in (["show", model], ["reap"], ["submit", model_folder], ["run", model_folder]):
            message = site.command(*command, status=1, process=True).stderr
            assert "GUANACO_DATABASE_URL" in message
            assert PASSWORD not in message
        postgres.start()

        second = site.submit(model_folder, "--wait")
        assert "Reusing" in site.log(second)
        assert set(endpoint) < set(site.workers())
        assert (site.record(model)["endpoint_url"], site.statuses(model)) == (url, ["pending", "deployed"])
        assert {run["jobName"] for run in site.runs(model)} == {"deploy", "profile", "score"}
        assert not list(site.home.rglob("*.db"))
        assert PASSWORD not in (site.installation.settings.state_dir / "dagster" / "dagster.yaml").read_text()
        assert PASSWORD not in str([process.environ() for process in endpoint])

        forgetful = {"GUANACO_DATABASE_URL": ""}
        assert site.json("reap", env=forgetful) == []
        assert "is empty" in site.command("prune", "--delete", env=forgetful, status=1).stderr
        assert set(endpoint) < set(site.workers())


@pytest.mark.soak
@pytest.mark.parametrize(
    ("away", "seconds", "retry_seconds"),
    [("the weights store", 0, 1), ("the hub", 300, 5), ("the weights store", 300, 5)],
)
def test_five_queued_submissions_are_deployed_after_an_outage(
    tmp_path, minio, hub, tiny_model, away, seconds, retry_seconds
):
    hub.add("org/private", tiny_model, token="the-private-token")
    for number in range(4):
        hub.add(f"org/public-{number}", tiny_model)
    settings = {**in_s3(minio), "max_live": 5, "retry_seconds": retry_seconds}
    with listener() as webhook, Site(tmp_path, webhook_url=webhook.url, **settings) as site, site.up():
        [daemon] = site.processes("dagster._daemon.cli")
        with site.installation.registry.write():
            daemon.suspend()  # So that all five are queued when the outage begins.
        models = [site.submit(repo, hf_token=one.token) for repo, one in hub.repos.items()]
        began, hub.status = time.monotonic(), 503 if away == "the hub" else None
        if away != "the hub":
            minio.stop()
        daemon.resume()
        for model in models:
            site.wait_for(model, lambda record: f"waiting for {away}: next try" in (record["stage"] or ""))
        eventually(lambda: webhook.alerts, "the alert")
        time.sleep(max(seconds / 2 - (time.monotonic() - began), 0))
        if hub.status:
            hub.status, hub.headers = 429, {"RateLimit": '"api";r=0;t=100'}
        time.sleep(max(seconds - (time.monotonic() - began), 0))
        hub.status = None
        if away != "the hub":
            minio.start()
        for model in models:
            site.wait_for(model, lambda record: record["status"] != "pending", seconds=900)
            assert site.statuses(model) == ["pending", "deployed"], site.log(model)
        tries = sum(run["jobName"] == "deploy" for run in site.runs())
        print(f"All deployed {time.monotonic() - began - seconds:.0f} s after the outage, in {tries} runs.")
        [alert] = webhook.alerts
        assert f"waiting for {away}" in alert


def test_a_wrong_s3_secret_is_named_and_the_submission_is_kept(tmp_path, minio, tiny_model):
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    with Site(tmp_path, **in_s3(minio)) as site:
        file = site.submission_file(tiny_model)
        assert (
            "AWS_SECRET_ACCESS_KEY"
            in site.command("up", "--port", free_port(), "--dagster-port", free_port(), env=wrong, status=1).stderr
        )
        failed = site.json("run", file, env=wrong, status=1)
        assert "AWS_SECRET_ACCESS_KEY" in failed["failure_reason"]
        assert site.processes() == site.leases() == []
        assert site.json("run", file)["weights"]["model"]["uri"].startswith(f"s3://{BUCKET}/prefix/")
        assert site.record(failed["submission_id"])["status"] == "failed"


def test_a_full_disk_is_named_and_leaves_no_partial_weights(tmp_path, tiny_model):
    disk = tmp_path / "small-disk"
    disk.mkdir()
    # A mount that only this command sees, and that needs no root.
    script = 'mount -t tmpfs -o size=48k none "$0" && { "$@"; status=$?; find "$0" -type f >&2; exit $status; }'
    with Site(tmp_path, weights_uri=str(disk)) as site:
        file = site.submission_file(tiny_model)
        process = site.start("run", file, through=["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk])
        _, stderr = process.communicate()
        assert process.returncode == 1, stderr
        assert "full" in site.record("local-tiny_v1")["failure_reason"]
        assert not [line for line in stderr.splitlines() if line.startswith(str(disk)) and "/used-by/" not in line]
        assert site.processes() == site.leases() == []
        assert site.json("run", file)["status"] == "torndown"
