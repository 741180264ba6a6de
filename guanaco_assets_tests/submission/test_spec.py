import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.sources import hub_request
from guanaco_assets.submission.spec import GenerationParams, SubmissionSpec
from guanaco_assets_tests.submission.chaiverse import SUBMITTED

TOKEN = "hf_" + "Secret" * 6


def request(**values):
    return hub_request({"model_repo": "org/name", **values})


def refusal(**values):
    with pytest.raises(RefusedError) as caught:
        request(**values)
    return str(caught.value)


@pytest.mark.parametrize("label", SUBMITTED)
def test_what_people_submitted_to_chaiverse(label):
    params, formatter = SUBMITTED[label]
    if params.get("best_of") == 64:
        assert "best_of: should be less than or equal to 16, not 64" in refusal(generation_params=params)
        return
    read = request(generation_params=params, formatter=formatter)
    kept = read.spec.model_dump(mode="json")
    assert params.items() <= kept["generation_params"].items()
    assert (formatter or {}).items() <= kept["formatter"].items()
    assert read.warnings == ()
    assert SubmissionSpec.model_validate(kept).model_dump(mode="json") == kept


def test_the_defaults():
    spec = request().spec
    assert spec.quantization == request(quantization="s0").spec.quantization == "q8"
    assert spec.generation_params.model_dump(mode="json") == {
        "temperature": 1,
        "top_p": 1,
        "min_p": 0,
        "top_k": 40,
        "stopping_words": ["\n"],
        "best_of": 8,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repetition_penalty": 1,
        "max_input_tokens": 1024,
        "max_output_tokens": 64,
    }


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("temperature", [0, 5], [-0.1, float("nan"), float("inf"), True, "warm"]),
        ("top_p", [0, 1], [-0.01, 1.01]),
        ("min_p", [0, 1], [-0.01, 1.01]),
        ("top_k", [0, 1], [-2, 1.5, 2**31]),
        ("presence_penalty", [-2, 2], [-2.1, 2.1]),
        ("frequency_penalty", [-2, 2], [-2.1, 2.1]),
        ("repetition_penalty", [0.01], [-1]),
        ("max_input_tokens", [1, 200_000], [0, 2**31]),
        ("max_output_tokens", [1, 200_000], [0, 2**31]),
        ("best_of", [1, 16], [0, 17]),
        ("stopping_words", [(), ("b", "a")], [[1], {"a": "b"}, ["\ud800"]]),
    ],
)
def test_the_bounds(name, allowed, refused):
    for value in allowed:
        assert getattr(request(generation_params={name: value}).spec.generation_params, name) == value
    for value in refused:
        assert f"generation_params.{name}" in refusal(generation_params={name: value})


def test_what_other_tools_write_for_off():
    given = {"top_k": -1, "repetition_penalty": 0, "stopping_words": ""}
    off = GenerationParams(top_k=0, repetition_penalty=1, stopping_words=())
    assert request(generation_params=given).spec.generation_params == off


def test_auto_is_kept_by_name():
    kept = request(formatter=" Auto", reward_formatter="auto").spec.model_dump(mode="json")
    assert kept["formatter"] == kept["reward_formatter"] == SubmissionSpec.model_validate(kept).formatter == "auto"


def test_all_errors_come_in_one_message():
    message = refusal(model_repo="a b", quantization="q3", formatter="chatlm", generation_params={"top_p": 2}, x=1)
    named = [line.split(":")[0].strip() for line in message.splitlines()[1:]]
    assert named == ["model_repo", "quantization", "generation_params.top_p", "formatter", "x"]


def test_a_flood_of_errors_is_cut_short():
    assert refusal(generation_params={"stopping_words": [1] * 1000}).endswith("and 960 more.")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"revison": "main"}, "Did you mean revision?"),
        ({"generation_params": {"temprature": 1}}, "Did you mean temperature?"),
        ({"generation_params": {"max_tokens": 1}}, "Did you mean max_output_tokens?"),
        ({"reward_formatter": {"bot_templat": ""}}, "Did you mean bot_template?"),
        ({"formatter": "chatlm"}, "Did you mean chatml?"),
        ({"temperature": 1}, "belongs under generation_params."),
        ({"generation_params": {"formatter": "chatml"}}, "belongs at the top level."),
        ({"formatter": ["chatml"]}, "formatter: should be a mapping"),
        ({"formatter": {"memory_template": None}}, 'write "" for an empty template'),
        ({"formatter": {"memory_template": "\ud800"}}, "lone surrogate"),
        ({"model_name": "\ud800"}, "lone surrogate"),
        ({"model_name": "a\x1b[31m"}, "no control characters"),
        ({"subfolder": "a/../.."}, "inside the repo"),
        ({"model_repo": None}, "model_repo: is required"),
    ],
)
def test_a_refusal_names_the_mend(values, words):
    assert words in refusal(**values)


def test_names_may_hold_emoji_and_blank_ones_are_left_out():
    name = "Zoë \N{WOMAN}\N{ZERO WIDTH JOINER}\N{ROCKET}"
    assert request(model_name=name).spec.model_name == name
    assert request(model_name="", revision=" ", reward_repo="", subfolder="").spec == request().spec


@pytest.mark.parametrize("key", ["hf_token", "hf_auth_token"])
def test_a_token_is_held_but_never_shown(key):
    read = request(**{key: f" {TOKEN}\n"})
    assert read.spec.token == TOKEN
    assert TOKEN not in f"{read!r} {read.model_dump_json()}"


@pytest.mark.parametrize(
    "values",
    [
        {"hf_token": "Secret Secret"},
        {"hf_token": ["Secret"]},
        {"hf_token": 7777777},
        {"hf_tokn": "Secret"},
        {f"hf_token:{TOKEN}": None},
        {"model_repo": "https://me:Secret@huggingface.co/org/name"},
        {"hf_token": "Secret", "generation_params": "Secret"},
    ],
)
def test_a_token_is_never_echoed_in_an_error(values):
    message = refusal(**values)
    assert "Secret" not in message
    assert "7777777" not in message


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"platform": "x"}, "platform is ignored"),
        ({"cluster_name": "x"}, "cluster_name is ignored"),
        ({"validate_params": False}, "validate_params is ignored"),
        ({"reward_formatter": "vicuna"}, "no reward_repo"),
        ({"generation_params": {"stopping_words": "\\n"}}, "a backslash and an n"),
        ({"formatter": {"user_template": "{msg}"}}, "never sees what a user writes"),
    ],
)
def test_warnings(values, words):
    (warning,) = request(**values).warnings
    assert words in warning


def test_only_an_input_length_that_was_left_out_shrinks():
    def fitted(context, **params):
        return request(generation_params=params).spec.generation_params.fitted_to(context)

    assert fitted(1024).max_input_tokens == 960
    assert fitted(1088, max_input_tokens=1024) == GenerationParams(max_input_tokens=1024)
    with pytest.raises(RefusedError, match="context of 1087"):
        fitted(1087, max_input_tokens=1024)
    with pytest.raises(RefusedError, match="context of 64"):
        fitted(64)
