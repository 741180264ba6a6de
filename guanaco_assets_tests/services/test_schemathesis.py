"""Requests generated from the OpenAPI document, valid and not, on real endpoints and both databases."""

import subprocess
import sys
from pathlib import Path

import pytest

from guanaco_assets_tests.web.front_door import FrontDoor

pytestmark = pytest.mark.services

LIVE = "local-tiny_v1"
SPARED = "/models/{submission_id}/(deactivate|teardown)"
CONFIG = f"""
[dictionaries.ids]
values = ["{LIVE}", "local-tiny_v2"]

[dictionaries.repos]
values = ["org/tiny"]

[parameters]
"body.model" = {{ dictionary = "ids", probability = 0.8 }}
"body.model_repo" = {{ dictionary = "repos", probability = 0.8 }}
"path.submission_id" = {{ dictionary = "ids", probability = 0.8 }}
"""


@pytest.mark.parametrize("database", ["postgres", pytest.param("sqlite", marks=pytest.mark.soak)], indirect=True)
def test_no_generated_request_gets_a_server_error(tmp_path, monkeypatch, database, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    with FrontDoor(tmp_path, **database) as door:
        monkeypatch.setenv("GUANACO_HOME", str(door.site.home))
        assert LIVE in [door.deploy(tiny_model) for _ in range(2)]
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{door.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {door.keys['admin']}", "--phases", "coverage,fuzzing"),
            *("--checks", "not_a_server_error,response_schema_conformance", "--suppress-health-check", "all"),
            *("--max-examples", "20", "--generation-deterministic", "--request-timeout", "120"),
        ]
        for which in ("--exclude-path-regex", "--include-path-regex"):  # What ends the endpoints comes last.
            pattern = SPARED.replace("{", r"\{").replace("}", r"\}")
            done = subprocess.run([*command, which, pattern], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            print(done.stdout)
        assert door.site.statuses(LIVE)[2] == "inactive"  # So the requests did reach real submissions.
