import errno

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import StoreLocation
from guanaco_assets_tests.weights.stored import weights_in


@pytest.fixture
def store(tmp_path):
    return open_store(StoreLocation(uri=str(tmp_path / "store"), cache_dir=tmp_path / "cache"))


def test_a_full_disk_may_pass_and_leaves_nothing(store, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(TransientError, match="store is full"):
        store.put(*weights_in(tmp_path / "weights"), "a")
    assert list((tmp_path / "store").iterdir()) == []


def test_a_file_in_the_folders_place_is_refused(store, tmp_path):
    (tmp_path / "store").touch()
    with pytest.raises(RefusedError, match="Not a directory"):
        store.check()
