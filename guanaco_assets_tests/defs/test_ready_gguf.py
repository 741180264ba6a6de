"""A GGUF model that someone else made goes through the lifecycle as it is."""

import pytest

from guanaco_assets_tests.weights.tiny_gguf import write_gguf


@pytest.mark.slow
def test_a_split_model_is_chosen_by_its_tag_stored_as_it_is_and_served(site, tmp_path):
    write_gguf(tmp_path / "models/F32/tiny-F32.gguf", split_max_tensors=8)
    (tmp_path / "models/tiny-Q4_0.gguf").write_bytes(b"Another model, which is never read.")
    record = site.run_here(f"{tmp_path / 'models'}:f32", "--skip", "latency_table", "--require", "stress_passed")

    stored = site.installation.store.fetch(record["weights"]["model"]["key"])
    parts = sorted((tmp_path / "models/F32").iterdir())
    assert [path.read_bytes() for path in sorted(stored.glob("*.gguf"))] == [part.read_bytes() for part in parts]
    assert "as it is, in F32, on llama.cpp" in site.command("show", record["submission_id"]).stdout
