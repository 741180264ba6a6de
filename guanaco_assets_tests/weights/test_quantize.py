import errno
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.weights.progress import Progress
from guanaco_assets.weights.quantize import quantize, quantize_to_folder
from guanaco_assets.weights.store.storage import verify
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import Manifest, QuantizeResult
from guanaco_assets_tests.weights.plans import facts_of, files_under, plan_for, ref_to
from guanaco_assets_tests.weights.tiny_models import edit_json, write_llama

WORKER = [sys.executable, "-m", "guanaco_assets.workers.quantize", "--a-label-for-ps"]


def to_folder(source, target, report=print):
    return quantize_to_folder(ref_to(source), facts_of(source), "q8", target, token=None, report=report)


def run_worker(stdin):
    done = subprocess.run(WORKER, input=stdin, capture_output=True, text=True, check=False)
    assert done.stderr == ""
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def test_weights_are_stored_with_their_companions_once(llama, tmp_path):
    edit_json(llama / "generation_config.json", eos_token_id=2)
    plan = plan_for(llama, tmp_path)
    result = quantize(plan, print)
    stored = files_under(open_store(plan.store).fetch(plan.key))
    assert stored == ["config.json", "generation_config.json", "model.gguf", "tokenizer.json"]
    assert list(plan.scratch_dir.iterdir()) == []
    lines = []
    assert quantize(plan.model_copy(update={"writer": "second"}), lines.append) == result
    assert lines == ["These weights are stored already."]


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_folder_that_changed_since_intake_is_refused(when, llama, tmp_path):
    def retrain(_=None):
        write_llama(llama, edit=lambda tensors: tensors["model.norm.weight"].put(0, 2))

    plan = plan_for(llama, tmp_path / "work")
    if when == "before":
        retrain()
    with pytest.raises(RefusedError, match="has changed since it was checked"):
        quantize(plan, retrain if when == "during" else print)
    assert files_under(tmp_path / "work") == []


def test_space_for_download_and_output_is_checked_first(hub, llama, tmp_path, monkeypatch):
    hub.add("org/tiny", llama)
    plan = plan_for("org/tiny", tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=plan.facts.download_bytes + 1))
    hub.transfers.clear()
    with pytest.raises(TransientError, match=r"too full: \d+ kB is needed and \d+ kB is free"):
        quantize(plan, print)
    assert hub.transfers == []


def test_a_disk_that_fills_on_the_way_leaves_nothing(llama, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("guanaco_assets.weights.output.write_at", full)
    with pytest.raises(TransientError, match="is full"):
        quantize(plan_for(llama, tmp_path / "work"), print)
    assert files_under(tmp_path / "work") == []


def test_progress_is_sparse(monkeypatch):
    clock, lines = SimpleNamespace(monotonic=lambda: second), []
    monkeypatch.setattr("guanaco_assets.weights.progress.time", clock)
    second = 0
    progress = Progress("Working", 8, lines.append)
    for second in range(8):
        progress.reach(second)
    assert lines == ["… Working: 38%", "… Working: 75%"]


def test_a_folder_gets_the_files_and_the_manifest(hub, llama, tmp_path):
    hub.add("org/tiny", llama)
    target = tmp_path / "new" / "out"
    result = to_folder("org/tiny", target)
    names = sorted(path.name for path in target.iterdir())
    assert names == ["config.json", "manifest.json", "model.gguf", "tokenizer.json"]
    assert Manifest.model_validate_json((target / "manifest.json").read_text()) == result.manifest
    verify(target, result.manifest)


@pytest.mark.parametrize("name", ["", "config.json"])
def test_nothing_is_overwritten(name, llama):
    before = facts_of(llama)
    with pytest.raises(RefusedError, match="not an empty folder"):
        to_folder(llama, llama / name)
    assert facts_of(llama).commit == before.commit


def test_ctrl_c_or_a_failed_check_leaves_no_folder(llama, tmp_path):
    def interrupt(line):
        if line.startswith("Checked"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        to_folder(llama, tmp_path / "new" / "out", interrupt)
    write_llama(llama, edit=lambda tensors: tensors["model.norm.weight"].put(0, np.nan))
    assert to_folder(llama, tmp_path / "new" / "out").manifest is None
    assert not (tmp_path / "new").exists()


def test_the_worker_reports_progress_then_the_result(llama, tmp_path):
    plan = plan_for(llama, tmp_path)
    status, (*progress, last) = run_worker(plan.model_dump_json() + "\n")
    assert status == 0
    assert {key for line in progress for key in line} == {"progress"}
    assert QuantizeResult.model_validate(last["result"]).manifest == open_store(plan.store).manifest(plan.key)


@pytest.mark.parametrize(("answer", "transient"), [(503, True), (401, False)])
def test_the_worker_says_whether_a_fault_may_pass(answer, transient, hub, llama, tmp_path):
    hub.add("org/tiny", llama)
    plan = plan_for("org/tiny", tmp_path)
    hub.status = answer
    status, lines = run_worker(plan.model_dump_json() + "\n")
    assert (status, lines[-1]["transient"]) == (1, transient)
    assert f"HTTP {answer}" in lines[-1]["error"]


def test_the_worker_is_quiet_without_a_plan_and_never_echoes_a_bad_one():
    assert run_worker("") == (0, [])
    status, [line] = run_worker('{"token": "hf_secret"}\n')
    assert (status, line["transient"]) == (1, False)
    assert "hf_secret" not in line["error"]


def test_a_terminated_worker_clears_its_scratch(hub, llama, tmp_path):
    hub.add("org/tiny", llama)
    plan = plan_for("org/tiny", tmp_path)
    hub.stalled.add("model.safetensors")
    with subprocess.Popen(WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        print(plan.model_dump_json(), file=worker.stdin, flush=True)
        assert "Downloading" in worker.stdout.readline()
        assert list(plan.scratch_dir.iterdir())
        worker.terminate()
    assert list(plan.scratch_dir.iterdir()) == []


def test_values_and_store_import_nothing_heavy():
    code = "import sys, guanaco_assets.weights.store.weights_store; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "gguf", "boto3", "huggingface_hub"}.isdisjoint(modules)
