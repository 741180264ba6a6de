"""Adapters that peft saved, on architectures that no family describes, against peft's own merge."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from guanaco_assets_tests.predictor.engines import SERVICES
from guanaco_assets_tests.weights.by_name import tensors_of, values_in, write_by_name

pytestmark = pytest.mark.vllm
PYTHON = SERVICES / "vllm" / "bin" / "python"
CHANGES = {
    "olmo2-added-tokens": {"vocab_size": 104, "tie_word_embeddings": False},
    "olmo2-dora-on-a-tied-embedding": {"tie_word_embeddings": False},
    "llava": {"tie_word_embeddings": False},
}


def by_one_name(tensors):
    """Transformers saves a head that it untied without the prefix of the text model."""
    return {name.replace("language_model.lm_head", "lm_head"): one for name, one in tensors.items()}


def check_case(case):
    result, check = write_by_name(case / "base", case / "adapter", case / "ours")
    assert check.passed
    assert (result.changes, result.warnings) == (CHANGES.get(case.name, {}), ())
    assert {one.dtype for one in tensors_of(case / "ours").values()} == {"BF16"}
    base, ours, theirs = (by_one_name(values_in(case / name)) for name in ("base", "ours", "merged"))
    # The head of peft's merge is a copy, even where it still equals the embedding.
    if "lm_head.weight" not in ours and (head := theirs.pop("lm_head.weight", None)) is not None:
        assert np.array_equal(head, next(one for name, one in ours.items() if "embed_tokens" in name or "wte" in name))
    assert ours.keys() == theirs.keys()
    assert any(not np.allclose(one, theirs[name][: len(one)], atol=0.01) for name, one in base.items())
    for name, values in ours.items():
        # Float32 sums in another order can round to the next BF16.
        np.testing.assert_allclose(values, theirs[name], rtol=2**-7, atol=1e-7, err_msg=name)
    return sum(np.count_nonzero(one != theirs[name]) for name, one in ours.items()), sum(map(np.size, ours.values()))


def test_each_merge_is_that_of_peft(tmp_path, subtests):
    subprocess.run([PYTHON, "-P", Path(__file__).with_name("merge_with_peft.py"), tmp_path], check=True)
    assert CHANGES.keys() < {case.name for case in tmp_path.iterdir()}
    for case in sorted(tmp_path.iterdir()):
        with subtests.test(case.name):
            differing, total = check_case(case)
            print(f"{case.name}: {differing} of {total:,} values differ")
            assert differing < total / 1000
