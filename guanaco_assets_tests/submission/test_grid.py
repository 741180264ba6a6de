import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.grid import grid
from guanaco_assets.submission.spec import parse_spec

BASE = parse_spec(
    {"model_repo": "org/tiny", "formatter": "llama3", "hf_token": "sesame", "generation_params": {"top_k": 7}}
)


def test_each_combination_is_named_by_what_differs_and_keeps_the_rest():
    found = grid(BASE, ["generation_params.Best-Of = 1, 4", "temperature=0.5", "quantization=q8,q4"])
    specs = [one.spec for one in found.values()]
    assert [(one.model_name, one.generation_params.best_of, one.quantization) for one in specs] == [
        (f"tiny best_of={best_of} quantization={bits}", best_of, bits) for best_of in (1, 4) for bits in ("q8", "q4")
    ]
    kept = {(one.formatter, one.token, one.generation_params.top_k, one.generation_params.temperature) for one in specs}
    assert kept == {(BASE.spec.formatter, "sesame", 7, 0.5)}


def test_an_input_length_that_was_left_out_still_shrinks_and_a_long_name_gives_way():
    base = parse_spec({"model_repo": "org/tiny", "model_name": "n" * 100})
    specs = [one.spec for one in grid(base, ["max_output_tokens=16,128"]).values()]
    assert [one.generation_params.fitted_to(256).max_input_tokens for one in specs] == [240, 128]
    assert specs[1].model_name == f"{'n' * 78} max_output_tokens=128"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["best_of"], "lacks a key or a value"),
        (["best_of=1,"], "lacks a key or a value"),
        (["bestof=1,4"], r"Did you mean best_of\?"),
        (["revision=a,b"], "cannot vary 'revision'. It takes quantization"),
        (["best_of=1,99"], "(?s)--vary best_of=99 needs mending.*16, not 99"),
        (["formatter=chatml,vicunna"], r"Did you mean vicuna\?"),
        (["quantization=q8,s0"], "s0 repeats an earlier value"),
        (["best_of=1,2", "best_of=4"], "names best_of twice"),
        (["best_of=4"], "only one model"),
        (["best_of=1,2,3,4,5,6", "quantization=q8,q4,f16"], "18 models, and the limit is 16"),
    ],
)
def test_a_slip_is_named(options, words):
    with pytest.raises(RefusedError, match=words):
        grid(BASE, options)
