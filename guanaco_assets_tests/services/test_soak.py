"""Random kills and outages, while submissions and votes keep coming. SOAK_SEED chooses another sequence."""

import os
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import boto3
import psutil
import pytest
import requests
import sqlalchemy as sa

from guanaco_assets.registry.tables import battles
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.samples import add_submission, pairs_in
from guanaco_assets_tests.services.listener import listener
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.services.postgres import Postgres

pytestmark = [pytest.mark.services, pytest.mark.soak]

BUCKET, TOKEN = "guanaco-weights", "the-private-token"
PROCESSES = {
    "run worker": ["multiprocessing.spawn"],
    "quantize worker": ["guanaco_assets.workers.", "-quantize-"],
    "predictor": ["workers.predict"],
    "engine": ["workers.engine"],
    "daemon": ["dagster._daemon.cli"],
    "code server": ["dagster._cli"],
    "guanaco up": ["guanaco up"],
}
WEIGHTS = {"run worker": 4, "quantize worker": 3, "predictor": 2, "engine": 2, "daemon": 2, "code server": 1}
WEIGHTS |= {"guanaco up": 1, "hub": 3, "store": 3, "judge": 2, "database": 1}
UNFINISHED = {"NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING"}
# Kills may use up a model's tries. An outage may not, and neither may anything else.
KILLED = (
    "killed",
    "died",
    "ended before its work did",
    "dropped the connection",
    "ended with status",
    "No answer from",
)


class Voter(threading.Thread):
    """Sends each vote until it is acknowledged, as a client would."""

    def __init__(self, site, key):
        super().__init__(daemon=True)
        self.site, self.headers = site, {"Authorization": f"Bearer {key}"}
        self.a, self.b = (add_submission(site.installation.registry, status=Status.TORNDOWN).id for _ in range(2))
        self.acknowledged, self.enough = [], threading.Event()

    def run(self):
        while not self.enough.is_set():
            vote = {
                "model_a": self.a,
                "model_b": self.b,
                "winner": "tie",
                "battle_id": f"vote-{len(self.acknowledged)}",
            }
            while not self._post(vote):
                time.sleep(0.2)
            self.acknowledged.append(vote["battle_id"])
            time.sleep(0.2)

    def _post(self, vote):
        with suppress(requests.RequestException):
            url = f"http://127.0.0.1:{self.site.port}/battles"
            answer = requests.post(url, json=[vote], headers=self.headers, timeout=60)
            assert answer.status_code in (200, 503), answer.text
            return answer.ok
        return False


class Weather:
    def __init__(self, site, hub, minio, postgres, judge, model_folder):
        self.site, self.hub, self.model_folder = site, hub, model_folder
        self.chance = random.Random(int(os.environ.get("SOAK_SEED", "1")))
        self.models, self.away, self.struck, self.running = [], {}, Counter(), ExitStack()
        self.services = {
            "hub": (lambda: setattr(hub, "status", 503), lambda: setattr(hub, "status", None)),
            "judge": (lambda: setattr(judge, "status", 503), lambda: setattr(judge, "status", 200)),
            "store": (minio.stop, minio.start),
            "database": (postgres.stop, postgres.start),
        }

    def strike(self):
        """The draws are the same in each run with one seed, though what they hit depends on timing."""
        [kind] = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        lasting, calm = self.chance.uniform(2, 15), self.chance.uniform(0, 6)
        if kind in self.services:
            self.end_outages(kind)
            self.services[kind][0]()
            self.away[kind] = time.monotonic() + lasting
            self.struck[kind] += 1
        else:
            self.kill(kind, which=lasting)
        print(f"{time.strftime('%X')} fault {self.struck.total()}: {kind}", flush=True)
        self.go_on(calm)

    def kill(self, kind, which):
        self.hub.stalled = {"model.safetensors"} if kind == "quantize worker" else set()
        if victims := self.go_on(20, until=lambda: self.site.processes(*PROCESSES[kind])):
            with suppress(psutil.NoSuchProcess):
                victims[int(1000 * which) % len(victims)].kill()
                self.struck[kind] += 1
        self.hub.stalled = set()
        if kind == "guanaco up":
            self.end_outages(*self.away)
            self.running.close()
            self.running.enter_context(self.site.up())

    def go_on(self, seconds, until=lambda: None):
        deadline = time.monotonic() + seconds
        while not (found := until()) and time.monotonic() < deadline:
            self.end_outages(*(kind for kind, end in self.away.items() if end < time.monotonic()))
            if not {"hub", "database"} & set(self.away):
                self.keep_work_coming()
            time.sleep(0.25)
        return found

    def end_outages(self, *kinds):
        for kind in kinds:
            if self.away.pop(kind, None):
                self.services[kind][1]()

    def keep_work_coming(self):
        with self.site.installation.registry.read() as registry:
            counts = registry.submissions.counts()
        if counts["pending"] + counts["deployed"] < 3:
            self.submit("--evaluate-only")

    def submit(self, *flags):
        repo, token = f"org/model-{len(self.models)}", TOKEN if len(self.models) % 2 else None
        self.hub.add(repo, self.model_folder, token=token)
        self.models.append(self.site.submit(repo, *flags, hf_token=token))
        return self.models[-1]


@pytest.mark.parametrize("faults", [6, pytest.param(200, marks=pytest.mark.timeout(7200))])
def test_random_kills_and_outages_leave_everything_settled(tmp_path, hub, tiny_model, faults):
    with Minio(tmp_path / "minio") as minio, Postgres() as postgres, listener() as judge:
        settings = {"database_url": postgres.new_database(), "lease_seconds": 10, "max_attempts": 5, "retry_seconds": 1}
        settings |= {"weights_uri": f"s3://{BUCKET}/", "s3_endpoint_url": minio.url, "max_live": 3}
        with Site(tmp_path, judge="guard", guard_url=judge.url, **settings) as site:
            weather = Weather(site, hub, minio, postgres, judge, tiny_model)
            with weather.running:
                weather.running.enter_context(site.up())
                voter = Voter(site, site.json("keys", "create", "app", "--admin")["key"])
                voter.start()
                while weather.struck.total() < faults:
                    weather.strike()
                weather.end_outages(*weather.away)
                assert voter.is_alive()
                voter.enough.set()
                voter.join()
                outcomes = Counter(settled(site, model) for model in weather.models)
                assert_nothing_is_left(site, minio, weather.models)
                assert_counted_once(site, voter.acknowledged)
                assert site.wait_until_measured(weather.submit())["status"] == "deployed"
    print(f"{dict(weather.struck)}\n{dict(outcomes)}, {len(voter.acknowledged)} votes")


def settled(site, model):
    record = site.wait_for(model, lambda one: one["status"] in ("torndown", "failed"), seconds=900)
    if record["status"] == "failed":
        reasons = [record["failure_reason"]]
    else:
        results = {"latency_table": record["latencies"], "family_friendly_score": record["family_friendly"]}
        reasons = [record["measurement_errors"][name] for name, result in results.items() if not result]
    for reason in reasons:
        assert any(words in reason for words in KILLED), site.log(model)
        assert site.log(model).count("was interrupted") + site.statuses(model).count("pending") >= 5, site.log(model)
    return "killed too often" if reasons else "measured"


def assert_nothing_is_left(site, minio, models):
    state = site.installation.settings.state_dir
    eventually(lambda: not site.workers() and not site.leases(), site.leases)
    eventually(lambda: not UNFINISHED & {run["status"] for run in site.runs()}, site.runs)
    eventually(lambda: not [*state.glob("scratch/*"), *state.glob("downloads/*"), *state.glob("workers/*")], "folders")
    eventually(lambda: all(entry.complete for entry in site.installation.store.entries()), "the store to be swept")
    s3 = boto3.client("s3", endpoint_url=minio.url)
    assert not s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads")
    folders = {tuple(one["Key"].split("/")[:2]) for one in s3.list_objects_v2(Bucket=BUCKET)["Contents"]}
    assert set(Counter(key for key, _ in folders if key != "used-by").values()) == {2}, "A manifest and one writer."
    with site.installation.registry.read() as registry:
        assert not any(map(registry.submissions.token, models))
        assert registry.waits.current() == []


def assert_counted_once(site, acknowledged):
    with site.installation.registry.read() as registry:
        assert sorted(registry.connection.execute(sa.select(battles.c.battle_id)).scalars()) == sorted(acknowledged)
        assert [sum(outcomes) for _, _, *outcomes in pairs_in(registry)] == [len(acknowledged)]
