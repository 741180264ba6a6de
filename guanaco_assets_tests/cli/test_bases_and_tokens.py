"""`--base`, and which of a submission's models the user's own token reaches."""

import json

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.quantize import quantize_order
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_weights
from guanaco_assets.submission.sources import read_source
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import write_adapter

TOKEN = "the-private-token"
SIGNED_IN = {"HF_TOKEN": TOKEN}


def tokens_of(site, submission_id):
    """The one in the registry, and then that of each worker."""
    with site.installation.registry.read() as registry:
        submission, token = registry.submissions.get(submission_id), registry.submissions.token(submission_id)
    wanted = wanted_weights(site.installation.settings, submission)
    return [token, *(quantize_order(site.installation, submission_id, one, "w", token).plan.token for one in wanted)]


def test_a_typed_base_outranks_the_files_and_is_found_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("base", "work/base", "work/org/name"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work/model.yaml").write_text("model_repo: org/adapter\nbase_repo: base")
    assert read_source("work/model.yaml").places["base_repo"].folder == tmp_path / "work/base"
    assert read_source("work/model.yaml", "base").places["base_repo"].folder == tmp_path / "base"
    on_the_hub = read_source("work/model.yaml", "org/name@v2")
    assert (on_the_hub.spec.base_repo, on_the_hub.places) == ("org/name@v2", {})
    for wrong in ("", "./absent"):
        with pytest.raises(RefusedError, match="--base: "):
            read_source("org/adapter", wrong)


def test_each_command_takes_a_base_and_only_one_on_the_hub_keeps_the_token(site, hub, tmp_path):
    hub.add("org/base", base := cases.write_case("llama3", tmp_path / "base"), token=TOKEN)
    adapter = write_adapter("lora-trained-tokens", tmp_path / "adapter", "org/absent")
    file = site.folder / "adapter.json"
    file.write_text(json.dumps({"model_repo": str(adapter), "generation_params": {"max_output_tokens": 8}}))
    assert site.json("check", file, "--base", "org/base", env=SIGNED_IN)["base_repo"] == "org/base"
    assert site.json("quantize", file, tmp_path / "out", "--base", base)["check"]["passed"]
    assert "org/other was not found" in site.command("run", file, "--base", "org/other", status=1).stderr
    far = site.json("submit", file, "--base", "org/base", env=SIGNED_IN)
    assert tokens_of(site, far["submission_id"]) == [TOKEN, TOKEN]
    write_adapter("lora-trained-tokens", near := tmp_path / "near", base)
    file.write_text(file.read_text().replace(str(adapter), str(near)))
    for flags in ([], ["--base", base]):
        one, _ = site.json("submit", file, *flags, "--vary", "best_of=1,2", env=SIGNED_IN)
        assert tokens_of(site, one["submission_id"]) == [None, None]


def test_a_folders_private_reward_model_gets_the_token_whenever_it_is_read(site, hub, tiny_model, tmp_path):
    hub.add("org/scorer", cases.write_case("gpt2-reward", tmp_path / "scorer"), token=TOKEN)
    file = site.submission_file(tiny_model, reward_repo="org/scorer")
    first = site.json("submit", file, env=SIGNED_IN)["submission_id"]
    assert tokens_of(site, first) == [TOKEN, None, TOKEN]
    site.command("deactivate", first)
    assert tokens_of(site, first) == [None, None, None]
    for command in ("redeploy", "resubmit"):
        assert tokens_of(site, site.json(command, first, env=SIGNED_IN)["submission_id"]) == [TOKEN, None, TOKEN]
