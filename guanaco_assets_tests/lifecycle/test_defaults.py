"""What intake makes of the settings that a submission leaves out."""

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.endpoints import predict_order
from guanaco_assets.lifecycle.stages.intake import check_request, parsers_of
from guanaco_assets.lifecycle.stages.submit import request_again, submit
from guanaco_assets.settings import Settings
from guanaco_assets.submission.defaults import for_own_template
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.spec import GenerationParams, parse_spec
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.predictor.scripted import TEMPLATE, write_scripted
from guanaco_assets_tests.samples import DEVELOPER
from guanaco_assets_tests.weights.plans import ref_to
from guanaco_assets_tests.weights.tiny_models import edit_json

PLAIN = "{% for one in messages %}<s>{{ one.role }}\n{{ one.content }}</s>{% endfor %}"
OPENING = "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
OPENAIS = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}


def model_in(folder, template=PLAIN + OPENING, context=32768, **generation_config):
    write_scripted(folder, template)
    edit_json(folder / "config.json", max_position_embeddings=context)
    edit_json(folder / "generation_config.json", **generation_config)
    return folder


def intake_of(folder, **values):
    request = parse_spec({"model_repo": "local/model", **values})
    return check_request(request.model_copy(update={"places": {"model_repo": ref_to(folder)}}), Settings(home=folder))


def lengths(intake):
    return intake.spec.generation_params.max_input_tokens, intake.spec.generation_params.max_output_tokens


@pytest.mark.parametrize("values", [{}, {"formatter": None}, {"formatter": "auto"}])
def test_a_model_with_a_template_answers_in_it_at_length(tmp_path, values):
    intake = intake_of(model_in(tmp_path), **values)
    wanted = GenerationParams(**OPENAIS, stopping_words=[], best_of=1, max_input_tokens=8192, max_output_tokens=2048)
    assert (intake.spec.formatter, intake.spec.generation_params.model_dump()) == ("auto", wanted.model_dump())
    assert intake.warnings == []


@pytest.mark.parametrize(("template", "values"), [(None, {}), (PLAIN, {"formatter": "pygmalion"})])
def test_a_role_play_formatter_and_a_model_with_no_template_keep_chaiverses_settings(tmp_path, template, values):
    spec = intake_of(model_in(tmp_path, template, temperature=0.3), **values).spec
    assert (spec.formatter, spec.generation_params) == (Formatter(), GenerationParams())


@pytest.mark.parametrize(
    ("chosen", "given", "changes"),
    [
        (
            {"temperature": 0.6, "top_p": 0.95, "top_k": 20},
            {"top_k": 5},
            {"temperature": 0.6, "top_p": 0.95, "top_k": 5},
        ),
        ({"do_sample": False, "temperature": 0.6}, {}, {"temperature": 0}),
        ({"do_sample": False, "repetition_penalty": 1.1}, {"temperature": 1}, {"repetition_penalty": 1.1}),
        ({"temperature": "warm", "top_p": None, "top_k": True, "min_p": 7}, {}, {}),
    ],
)
def test_sampling_is_the_submissions_then_the_models_then_openais(tmp_path, chosen, given, changes):
    params = intake_of(model_in(tmp_path, **chosen), generation_params=given).spec.generation_params
    assert params.model_dump(include=set(OPENAIS)) == OPENAIS | changes


@pytest.mark.parametrize(
    ("template", "context", "values", "expected"),
    [
        (TEMPLATE, 32768, {}, (8192, 8192)),
        (TEMPLATE, 32768, {"chat_template_kwargs": {"enable_thinking": False}}, (8192, 2048)),
        (TEMPLATE, 2048, {}, (1024, 1024)),
        (PLAIN, 2048, {}, (1536, 512)),
        (PLAIN, 2048, {"generation_params": {"max_input_tokens": 2000}}, (2000, 48)),
        (PLAIN, 32768, {"generation_params": {"max_output_tokens": 30000}}, (2768, 30000)),
        (PLAIN, 32768, {"formatter": "chatml", "generation_params": {"max_input_tokens": 30000}}, (30000, 64)),
    ],
)
def test_lengths_leave_room_to_think_within_the_context(tmp_path, template, context, values, expected):
    assert lengths(intake_of(model_in(tmp_path, template, context), **values)) == expected


def test_lengths_keep_one_requests_cache_within_4_gib():
    params = for_own_template(GenerationParams(), {}, 128_000, bytes_per_token=2**20, thinks=True)
    assert (params.max_input_tokens, params.max_output_tokens) == (2048, 2048)


def test_a_long_context_gets_fewer_slots_on_a_cpu(tmp_path, model_folder):
    with Site(tmp_path, engine_slots=None) as site, site.installation.registry.write() as registry:
        made = [intake_of(model_folder, **values) for values in ({}, {"quantization": "f16"}, {"formatter": "chatml"})]
        submissions = [submit(registry, one, DEVELOPER, evaluate_only=False) for one in made]
        weights = {"key": "k", "size_bytes": 1, "file_format": "gguf"}
    orders = [predict_order(site.installation, one, weights, "w", "local") for one in submissions]
    assert [one.plan.predictor.slots for one in orders] == [11, 5, 16]


def test_a_copy_keeps_the_settings_of_its_original_when_the_model_has_gained_a_template(tmp_path, registry):
    folder = model_in(tmp_path / "model", None)
    with registry.write() as writing:
        original = submit(writing, intake_of(folder), DEVELOPER, evaluate_only=False)
    model_in(folder, temperature=0.3)
    assert check_request(request_again(original, None), Settings(home=tmp_path)).spec == original.spec


def test_a_template_that_never_opens_the_reply_is_noticed(tmp_path):
    [warning] = intake_of(model_in(tmp_path, PLAIN)).warnings
    assert "never opens the assistant's turn" in warning
    assert "{% if add_generation_prompt %}<s>assistant{% endif %}" in warning


def test_parsers_come_from_the_template_unless_they_are_named(tmp_path):
    def parsers(**values):
        intake = intake_of(model_in(tmp_path, TEMPLATE), **values)
        return tuple(parsers_of(intake.spec, intake.facts).model_dump().values())

    assert parsers() == ("hermes", "qwen3")
    assert parsers(tool_call_parser="granite4", reasoning_parser="none") == ("granite4", None)
    assert parsers(formatter="chatml") == (None, None)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"chat_template_kwargs": {"enable_thinkin": False}}, "does not read enable_thinkin"),
        ({"chat_template_kwargs": {"a": float("inf")}}, "finite numbers"),
        (
            {"chat_template_kwargs": {"always_think": True}, "formatter": "chatml"},
            "needs the model's own chat template",
        ),
        ({"reasoning_parser": "qwen3", "formatter": "chatml"}, "reasoning_parser: needs"),
        ({"tool_call_parser": "--trust-remote-code"}, "tool_call_parser"),
        ({"generation_params": {"max_input_tokens": 32768}}, "more than the model's context"),
    ],
)
def test_a_setting_that_would_do_nothing_or_cannot_hold_is_refused(tmp_path, values, words):
    with pytest.raises(RefusedError, match=words):
        intake_of(model_in(tmp_path, TEMPLATE), **values)
