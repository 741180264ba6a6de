import gc
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from guanaco_assets.process import collect_less_often
from guanaco_assets.registry.registry import Registry
from guanaco_assets.settings import Settings
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.weights.fake_hub import FakeHub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = [
    "services/one_daemon/",
    "services/test_kills.py",
    "services/",
    "upgrade/",
    "cluster/test_lifecycle.py",
    "cluster/test_leftovers.py",
    "cli/test_run.py",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under nohup the commands would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

for name in [name for name in os.environ if name.startswith(("GUANACO_", "AWS_", "DAGSTER_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="guanaco-test",
    AWS_SECRET_ACCESS_KEY="guanaco-test-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENBLAS_NUM_THREADS="1",  # Its idle threads spin in every process that imports NumPy.
)
Site.shortcuts = True


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left with one when the others have finished."""

    def rank(item):
        return next((number for number, part in enumerate(LONGEST) if f"/{part}" in item.nodeid), len(LONGEST))

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector off what is imported. Walking it would stall the servers on our threads."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        collect_less_often()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the real home."""
    monkeypatch.setenv("GUANACO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def model_folder():
    """The real model, from the hub's own cache."""
    from huggingface_hub import snapshot_download

    patterns = ["model.safetensors", "config.json", "generation_config.json", "tokenizer*.json"]
    return Path(snapshot_download(MODEL, allow_patterns=patterns))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A model that the real engine loads in a moment, and that writes noise."""
    from guanaco_assets_tests.weights.tiny_models import write_llama

    return write_llama(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf-cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    with FakeHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


@pytest.fixture(scope="session")
def postgres():
    from guanaco_assets_tests.services.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def database(request):
    """The settings that choose a database. A test that takes this runs on both."""
    return {"database_url": request.getfixturevalue("postgres").new_database()} if request.param == "postgres" else {}


@pytest.fixture
def registry_url(home, database):
    return Settings(home=home, **database).registry_url


@pytest.fixture
def registry(registry_url):
    with closing(Registry(registry_url)) as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def empty_site(tmp_path):
    with Site(tmp_path, empty=True) as made:
        yield made


@pytest.fixture
def installation(tmp_path, database):
    with Site(tmp_path, lease_seconds=600, **database) as made:
        yield made.installation
