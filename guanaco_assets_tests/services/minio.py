"""A real MinIO server on loopback."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import requests

from guanaco_assets_tests.ports import free_port

BINARY = Path(__file__).parents[2] / ".services" / "minio" / "bin" / "minio"


class Minio:
    """Takes its keys from the AWS variables that the tests set. Data and port survive a restart."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._keys = {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        self._process = None
        self._address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        assert BINARY.is_file(), (
            "MinIO is not installed. Run: micromamba create -y -p .services/minio -c conda-forge minio-server"
        )
        self._folder.mkdir(parents=True, exist_ok=True)
        log = self._folder / "minio.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [BINARY, "server", "--address", self._address, self._folder / "data"],
                env={"HOME": str(self._folder), "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", **self._keys},
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                if requests.get(f"{self.url}/minio/health/cluster", timeout=2).ok:
                    return
            time.sleep(0.1)
        self.stop()
        raise AssertionError(f"MinIO did not start:\n{log.read_text()}")

    def stop(self):
        """By SIGKILL, as in a crash."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
