from pathlib import Path

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.submit import request_again
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.grid import grid
from guanaco_assets.submission.sources import hub_request, read_source
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.values import ModelFacts

PAGE = "https://huggingface.co/org/name"
FILE = "Tiny-Q4_K_M.gguf"


@pytest.fixture(autouse=True)
def _among_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("blob").write_bytes(b"GGUF")
    for folder in ("files", "at-12:30", "files:Q8_0", "files/Q6_K"):
        Path(folder).mkdir()
        Path(folder, FILE).symlink_to(tmp_path / "blob")  # As in the hub's cache.


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("org/name:Q4_K_M", (None, None, "Q4_K_M")),
        ("org/name:Q4_K_M@v2", ("v2", None, "Q4_K_M")),
        ("org/name@refs/pr/1:UD-Q4_K_XL", ("refs/pr/1", None, "UD-Q4_K_XL")),
        ("hf.co/org/name:q8_0", (None, None, "q8_0")),
        ("hf.co/org/name:latest", (None, None, None)),
        ("org/name:a@b c.gguf", (None, None, "a@b c.gguf")),
        (f"org/name:{FILE}@v2", ("v2", None, FILE)),
        (f"{PAGE}?show_file_info={FILE}", (None, None, FILE)),
        (f"{PAGE}/tree/v2/big?a=b&show_file_info=big%2Fa+b.gguf#top", ("v2", "big", "a+b.gguf")),
        (f"{PAGE}?show_file_info=model.safetensors", (None, None, None)),
        (f"{PAGE}/blob/main/{FILE}", ("main", None, FILE)),
        (f"{PAGE}/resolve/v2/big/a%2Bb.GGUF?download=true", ("v2", "big", "a+b.GGUF")),
    ],
)
def test_a_choice_on_the_hub_is_read_here_and_again_by_a_server(source, expected):
    request = read_source(source)
    assert request.model == ModelRef(
        repo="org/name", **dict(zip(("revision", "subfolder", "choice"), expected, strict=True))
    )
    assert hub_request(request.spec.model_dump(exclude_unset=True)).model == request.model


@pytest.mark.parametrize(
    ("source", "place", "choice", "submission_id"),
    [
        (f"files/{FILE}", "files", FILE, "local-tiny-q4-k-m_v1"),
        ("./files:Q4_K_M", "files", "Q4_K_M", "local-files-q4-k-m_v1"),
        (f"files:Q6_K/{FILE}", "files", f"Q6_K/{FILE}", "local-tiny-q4-k-m_v1"),
        ("files:Q8_0", "files:Q8_0", None, "local-files-q8-0_v1"),
        ("at-12:30", "at-12:30", None, "local-at-12-30_v1"),
        ("at-12:30:F16", "at-12:30", "F16", "local-at-12-30-f16_v1"),
        (f"at-12:30/{FILE}", "at-12:30", FILE, "local-tiny-q4-k-m_v1"),
        ("s3://bucket/at-12:30/m-00001-of-00002.gguf", "s3://bucket/at-12:30", "m-00001-of-00002.gguf", "s3-m_v1"),
        ("s3://bucket/a:1:m.gguf", "s3://bucket/a:1", "m.gguf", "s3-m_v1"),
        ("s3://bucket/two:a/x-Q4_0.gguf", "s3://bucket/two", "a/x-Q4_0.gguf", "s3-x-q4-0_v1"),
        ("s3://bucket/phi:q4", "s3://bucket/phi", "q4", "s3-phi-q4_v1"),
        ("s3://bucket/run:IQ4_XS", "s3://bucket/run", "IQ4_XS", "s3-run-iq4-xs_v1"),
        ("s3://bucket/at-12:30", "s3://bucket/at-12:30", None, "s3-at-12-30_v1"),
        ("s3://bucket/m.gguf/", "s3://bucket/m.gguf", None, "s3-m-gguf_v1"),
        ("org/name:Q4_K_M", None, "Q4_K_M", "org-name-q4-k-m_v1"),
        ("someone/A-Long-Name-8B-Instruct-GGUF:Q5_K_S", None, "Q5_K_S", "someone-a-long-na-q5-k-s_8803_v1"),
    ],
)
def test_a_choice_survives_the_registry(registry, tmp_path, source, place, choice, submission_id):
    request = read_source(source)
    ref = request.model
    assert (ref.private_place and ref.private_place.removeprefix(f"{tmp_path}/"), ref.choice) == (place, choice)
    sizes = dict.fromkeys(("num_parameters", "context_length", "vocab_size", "download_bytes", "kv_bytes_per_token"), 1)
    facts = ModelFacts(commit="a" * 40, architecture="llama", url=ref.url, **sizes).model_dump(mode="json")
    with registry.write() as stored:
        one = stored.submissions.add(request.spec, facts, Submitter("ana", True), folder=ref.folder)
    assert one.id == submission_id
    assert one.source == ref.at("a" * 40)
    assert request_again(one, None).model == ref
    assert {variant.model for variant in grid(request, ["best_of=1,2"]).values()} == {ref}


def test_a_file_is_found_beside_the_submission_file_and_names_its_variants():
    Path("files/model.yaml").write_text(f"model_repo: {FILE}")
    request = read_source("files/model.yaml")
    assert request.model.private_source == str(Path("files").resolve() / FILE)
    assert grid(request, ["best_of=1,2"])["best_of=2"].spec.model_name == "Tiny-Q4_K_M best_of=2"


@pytest.mark.parametrize("field", ["base_repo", "reward_repo"])
def test_a_choice_is_not_silently_dropped_from_another_field(field):
    with pytest.raises(RefusedError, match=f"{field}: names a GGUF model"):
        hub_request({"model_repo": "org/name", field: "org/other:Q8_0"})


def test_a_folder_lists_the_gguf_files_one_level_down():
    assert set(LocalSource.in_folder(Path("files"), "").names) == {FILE, f"Q6_K/{FILE}"}
