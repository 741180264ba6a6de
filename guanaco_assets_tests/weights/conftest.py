import pytest

from guanaco_assets.weights.patience import Patience
from guanaco_assets_tests.weights.tiny_models import write_llama


@pytest.fixture
def pauses(monkeypatch):
    """Those that transfers make between their tries, which then take no time."""
    made = []
    monkeypatch.setattr(Patience, "_sleep", lambda self, seconds: made.append(seconds) or self._ended.is_set())
    return made


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama")
