import json
from pathlib import Path

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.sources import hub_request, read_source

EXAMPLES = Path(__file__).parents[2] / "examples"
PAGE = "https://huggingface.co/org/name"
TOKEN = "hf_" + "Secret" * 6


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_file(content, name="model.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(name)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("org/name", ("org/name", None, None)),
        (" org/name/ ", ("org/name", None, None)),
        ("gpt2", ("gpt2", None, None)),
        ("org/name@refs/pr/1", ("org/name", "refs/pr/1", None)),
        ("hf.co/org/name.git", ("org/name", None, None)),
        (f"{PAGE}?library=transformers#use", ("org/name", None, None)),
        (f"{PAGE}/discussions/3", ("org/name", None, None)),
        (f"{PAGE}/commit/abc", ("org/name", "abc", None)),
        (f"{PAGE}/tree/v2/a/b", ("org/name", "v2", "a/b")),
        (f"{PAGE}/tree/refs%2Fpr%2F1", ("org/name", "refs/pr/1", None)),
        (f"{PAGE}/tree/refs/pr/1/a", ("org/name", "refs/pr/1", "a")),
        (f"{PAGE}/blob/main/a/config.json", ("org/name", "main", "a")),
        ("https://huggingface.co/gpt2/tree/main", ("gpt2", "main", None)),
    ],
)
def test_hub_sources(source, expected):
    spec = read_source(source).spec
    assert (spec.model_repo, spec.revision, spec.subfolder) == expected


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "not a Hugging Face model"),
        ("a/b/c", "not a Hugging Face model"),
        ("a" * 5000, "not a Hugging Face model"),
        ("https://example.com/org/name", "not a Hugging Face model"),
        ("https://huggingface.co/datasets/org/name", "not a Hugging Face model"),
        ("https://huggingface.co//[", "not a Hugging Face model"),
        ("org/name:", "not a Hugging Face model"),
        ("org/name:Q4 K", "org/name:Q4_K_M for one"),
        ("./absent", "no folder .*absent"),
        ("./absent:Q4_K_M", "no folder .*absent"),
        ("absent.gguf", "no file .*absent.gguf"),
        ("~nobody-at-all/model", "no folder"),
        ("absent.yaml", "Cannot read absent.yaml"),
    ],
    ids=lambda text: text[:40],
)
def test_sources_that_name_no_model(source, words):
    with pytest.raises(RefusedError, match=words):
        read_source(source)


def test_a_revision_or_subfolder_given_twice_must_agree():
    assert hub_request({"model_repo": "org/name@a", "revision": "a"}).spec.revision == "a"
    assert hub_request({"model_repo": f"{PAGE}/tree/main/a", "subfolder": ""}).spec.subfolder == "a"
    with pytest.raises(RefusedError, match="Keep one"):
        hub_request({"model_repo": "org/name@a", "revision": "b"})


@pytest.mark.parametrize("name", ["My Model", "named.json"])
def test_a_folder_is_named_for_itself_and_found_beside_the_file(tmp_path, name):
    folder = tmp_path / "work" / name
    folder.mkdir(parents=True)
    for read in (read_source(f"work/{name}/"), read_file(f"model_repo: {name}", "work/model.yaml")):
        assert (read.spec.model_repo, read.model.folder) == (f"local/{name}", folder.resolve())
    with pytest.raises(RefusedError, match="no revisions"):
        read_file(f"model_repo: {folder}\nrevision: main")


def test_a_remote_caller_cannot_name_a_folder(tmp_path):
    (tmp_path / "org/name").mkdir(parents=True)
    assert hub_request({"model_repo": "org/name"}).model.folder is None
    for values in ({"model_repo": str(tmp_path)}, {"model_repo": "org/name", "folder": str(tmp_path)}):
        with pytest.raises(RefusedError):
            hub_request(values)


@pytest.mark.parametrize("example", ["demo.yaml", "chaiverse.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_examples_read_the_same_however_they_are_saved(example, encoding):
    original = read_source(str(EXAMPLES / example))
    assert original.warnings == ()
    text, as_json = (EXAMPLES / example).read_text(), original.spec.model_dump_json(indent=2)
    for content, name in ((text, "a.yml"), (f"```yaml\n{text}```\n", "b.yaml"), (as_json, "c.JSON"), (as_json, "d")):
        assert read_file(content.replace("\n", "\r\n").encode(encoding), name).spec == original.spec


def test_yaml_does_not_reinterpret_text():
    spec = read_file("model_repo: a/b\nrevision: 1.10\nmodel_name: no\nsubfolder: !!bool 007").spec
    assert (spec.revision, spec.model_name, spec.subfolder) == ("1.10", "no", "007")


def test_an_emoji_escaped_as_json_does_is_whole_in_yaml():
    assert read_file(json.dumps({"model_repo": "a/b", "model_name": "\N{ROCKET}"})).spec.model_name == "\N{ROCKET}"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.yaml", "", "holds no submission"),
        ("a.yaml", "- a/b", "holds no submission"),
        ("a.yaml", "model_repo: a/b\nmodel_repo: a/c", "model_repo is given twice"),
        ("a.json", '{"model_repo": "a/b", "model_repo": "a/c"}', "model_repo is given twice"),
        ("a.yaml", "model_repo: a/b\n---\nmodel_repo: a/c", "several documents"),
        ("a.yaml", "model_repo:\xa0a/b\nrevision: c", "no-break spaces"),
        ("a.yaml", "model_repo: !!python/name:os.getcwd a", "not valid YAML"),
        ("a.yaml", "model_repo: !!map a", "not valid YAML"),
        ("a.yaml", f'model_repo: a/b\nhf_token: "{TOKEN}', "line 2"),
        ("a.yaml", f"hf_token: *{TOKEN}", "line 1"),
        ("a.yaml", f"{{model_repo: a/b, hf_token:{TOKEN}}}", "unknown key"),
        ("a.json", f'{{\n"hf_token": "{TOKEN}",}}', "line 2.*no comma"),
        ("a.yaml", "a: " + "[" * 32 + "]" * 32, "more than 32 deep"),
        ("a.json", '{"a": ' + "[" * 32 + "]" * 32 + "}", "more than 32 deep"),
        ("a.json", "[" * 100_000, "more than 32 deep"),
        ("a.yaml", "#" * 1_000_001, "limit of 1 MB"),
        ("a.yaml", b"\nmodel_name: Zo\xeb", "line 2: the text is not UTF-8"),
        ("a.bin", b"GGUF\3\0\0\0", "not a text file"),
    ],
    ids=lambda given: ascii(given[:30]),
)
def test_a_malformed_file_is_refused_with_the_cause_and_without_its_token(name, content, words):
    with pytest.raises(RefusedError, match=words) as caught:
        read_file(content, name)
    assert "Secret" not in str(caught.value)


def test_only_a_caller_on_this_machine_may_name_a_folder_as_the_reward(tmp_path):
    (tmp_path / "scorer").mkdir()
    (file := tmp_path / "submission.yaml").write_text("model_repo: org/name\nreward_repo: scorer")
    request = read_source(str(file))
    assert (request.spec.reward_repo, request.places["reward_repo"].folder) == ("local/scorer", tmp_path / "scorer")
    with pytest.raises(RefusedError, match="reward_repo: is not a Hugging Face model"):
        hub_request({"model_repo": "org/name", "reward_repo": str(tmp_path / "scorer")})
    assert hub_request({"model_repo": "org/name", "reward_repo": "default"}).spec.reward_repo is None
