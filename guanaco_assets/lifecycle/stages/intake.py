"""Checks that a submitted model can be served, before anything is stored or downloaded."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import store_of
from guanaco_assets.lifecycle.stages.engines import choose_engine
from guanaco_assets.lifecycle.stages.wanted_weights import reward_profile, vllm_for, wanted_format
from guanaco_assets.predictor.formatter_checks import formatter_warnings
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.plan import VLLM_MAX_TEMPERATURE, RewardConfig
from guanaco_assets.predictor.prompt import Prompt, PromptBuilder, RewardPrompts
from guanaco_assets.predictor.shaping import may_think, parser_warnings, require_read
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.defaults import for_own_template
from guanaco_assets.submission.formatter import AUTO, PRESETS, Formatter, FormatterChoice, OwnTemplate
from guanaco_assets.submission.reply_options import Json
from guanaco_assets.submission.sources import locate_model
from guanaco_assets.submission.spec import GenerationParams, ModelRef, SubmissionRequest, SubmissionSpec
from guanaco_assets.weights.intake import inspect_model, read_tokenizer
from guanaco_assets.weights.profiles import require_profile
from guanaco_assets.weights.values import InspectedModel, ModelFacts

_PARSERS = ("tool_call_parser", "reasoning_parser")
_SAMPLE = Conversation(
    memory="Mara keeps the lighthouse on a small island.",
    prompt="A storm is coming in.",
    bot_name="Mara",
    user_name="You",
    chat_history=(
        Message(sender="Mara", message="Come in, before the rain starts."),
        Message(sender="You", message="Thanks! How long have you lived here?"),
    ),
)


@dataclass(frozen=True)
class Intake:
    """A request that passed, with the defaults that suit its model."""

    spec: SubmissionSpec
    ref: ModelRef
    facts: ModelFacts
    sample_prompt: Prompt
    warnings: list[str]


class _Reader:
    """Reads each model once, so that all the requests that name it get one commit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._read: dict[tuple[ModelRef, bool], tuple[ModelFacts, PromptTokenizer]] = {}

    def read(
        self, request: SubmissionRequest, ref: ModelRef, *, reward: bool = False
    ) -> tuple[ModelFacts, PromptTokenizer]:
        if (ref, reward) not in self._read:
            facts = _inspect(request, ref, self._settings, reward=reward)
            content = read_tokenizer(ref, facts, token=request.spec.token, store=store_of(self._settings))
            self._read[ref, reward] = facts, PromptTokenizer(content, facts.bos_token_id)
        return self._read[ref, reward]


def inspect_request(request: SubmissionRequest, settings: Settings) -> tuple[ModelRef, ModelFacts]:
    ref = request.model
    return ref, _inspect(request, ref, settings, reward=False)


def _inspect(request: SubmissionRequest, ref: ModelRef, settings: Settings, *, reward: bool) -> ModelFacts:
    spec, earlier = request.spec, ModelFacts.model_validate(request.earlier) if request.earlier else None
    if reward:
        earlier = earlier.reward.facts if earlier and earlier.reward else None
    return inspect_model(
        ref,
        token=spec.token,
        profile=reward_profile(spec.quantization) if reward else spec.quantization,
        max_parameters=settings.max_parameters,
        reward=reward,
        base=None if reward else _named_in(request, "base_repo"),
        store=store_of(settings),
        earlier=earlier,
        vllm=vllm_for(settings, wanted_format(settings)),
    )


def _named_in(request: SubmissionRequest, field: str) -> ModelRef | None:
    named = getattr(request.spec, field)
    try:
        return request.places.get(field) or (locate_model(named, None) if named else None)
    except ValueError as error:
        raise RefusedError(f"{field}: {error}.") from None


def _require_readable(ref: ModelRef, settings: Settings) -> None:
    if ref.is_local and not settings.backend.sees_local_files:
        raise RefusedError(
            f"{ref.private_place} is a folder on this machine, which a Job on the cluster cannot read. Copy it to S3 "
            "and submit its address, or upload it to the hub (`hf upload --private ORG/NAME FOLDER`) and submit "
            "ORG/NAME with its token."
        )


def check_request(request: SubmissionRequest, settings: Settings) -> Intake:
    return _check(request, settings, _Reader(settings))


def check_grid(variants: Mapping[str, SubmissionRequest], settings: Settings) -> list[Intake]:
    """Checks variants of one model, which are keyed by what differs. A refusal names the first that fails."""
    reader, passed = _Reader(settings), []
    for label, request in variants.items():
        try:
            passed.append(_check(request, settings, reader))
        except RefusedError as refusal:
            raise RefusedError(f"{label}: {refusal}") from None
    if (fixed := passed[0].facts.fixed_quantization) and len({one.spec.quantization for one in passed}) > 1:
        raise RefusedError(f"The model is already in {fixed}, so its quantization cannot vary. Submit each file.")
    return passed


def _check(request: SubmissionRequest, settings: Settings, reader: _Reader) -> Intake:
    spec, ref = request.spec, request.model
    for place in request.places.values():
        _require_readable(place, settings)
    facts, tokenizer = reader.read(request, ref)
    require_profile(facts, spec.quantization, ref.model_repo)  # The variants of a grid share one reading.
    if facts.base:
        _require_readable(facts.base.ref, settings)
    if facts.needs_newer_engine and not choose_engine(settings, "gguf", settings.hardware).program:
        raise RefusedError(facts.needs_newer_engine)
    spec, of_profile = _with_usable_profile(spec, facts, settings)
    spec, prompts = _with_defaults(spec, facts, tokenizer)
    request, params = request.model_copy(update={"spec": spec}), spec.generation_params
    sample = prompts.from_conversation(_SAMPLE)
    warnings = [
        *request.warnings,
        *facts.warnings,
        *of_profile,
        *formatter_warnings(prompts.formatter, facts.chat_template, tokenizer),
        *parser_warnings(prompts.formatter, parsers_of(spec, facts), spec.reasoning_parser),
    ]
    if settings.engine == "vllm" and facts.ready_format == "gguf":
        warnings.append("A GGUF file runs on llama.cpp, not on vLLM, so its speed and cost are llama.cpp's.")
    elif settings.engine == "vllm":
        warnings += _vllm_warnings(spec, facts)
    reward = None
    if reward_ref := _named_in(request, "reward_repo"):
        reward, reward_warnings = _check_reward(request, reward_ref, params, reader)
        warnings += reward_warnings
    facts = facts.to_record(reward, with_template=spec.formatter == AUTO)
    if not any(one and one.is_on_the_hub for one in (ref, facts.base and facts.base.ref, reward_ref)):
        spec = spec.model_copy(update={"hf_token": None})
    return Intake(spec, ref, facts, sample, warnings)


def _with_usable_profile(
    spec: SubmissionSpec, facts: ModelFacts, settings: Settings
) -> tuple[SubmissionSpec, list[str]]:
    """Also returns warnings."""
    chosen, fixed = "quantization" in spec.model_fields_set, facts.fixed_quantization
    if fixed and chosen and spec.quantization == "q8" and "8" not in fixed:
        return spec, [f"It is already in {fixed}, and is served so, not at q8."]
    if not (facts.has_experts and facts.is_quantized_at_loading(spec.quantization) and _is_on_cpus(settings)):
        return spec, []
    cause = "With no GPU, vLLM cannot round a mixture of experts to FP8 as it loads"
    if chosen:
        raise RefusedError(f"{cause}. Choose `quantization: f16`.")
    return spec.model_copy(update={"quantization": "f16"}), [f"{cause}, so it is served at f16."]


def _is_on_cpus(settings: Settings) -> bool:
    with suppress(RefusedError):  # vLLM is not installed, so this machine will not serve it.
        return not choose_engine(settings, "safetensors", settings.hardware).gpus
    return False


def _with_defaults(
    spec: SubmissionSpec, facts: ModelFacts, tokenizer: PromptTokenizer
) -> tuple[SubmissionSpec, PromptBuilder]:
    """Every setting is then spelt out, so a later change of a default leaves a stored submission as it was measured."""
    chosen = "formatter" in spec.model_fields_set
    if facts.chat_template and not chosen:
        spec = spec.model_copy(update={"formatter": AUTO})
    if spec.formatter != AUTO and (named := [name for name in _PARSERS if getattr(spec, name)]):
        raise RefusedError(f"{named[0]}: needs the model's own chat template. Leave it out, or use `formatter: auto`.")
    formatter, parsers = formatter_of(spec.formatter, facts, spec.chat_template_kwargs), parsers_of(spec, facts)
    try:
        prompts = PromptBuilder.of(formatter, tokenizer, facts.context_length)
    except RefusedError as error:
        raise RefusedError(str(error) if chosen else f"{error} Or name a formatter: {', '.join(PRESETS)}.") from None
    require_read(spec.chat_template_kwargs, prompts.formatter, parsers)
    params = spec.generation_params
    if spec.formatter == AUTO:
        thinks = may_think(prompts.from_conversation(_SAMPLE), parsers)
        params = for_own_template(params, facts.sampling, facts.context_length, facts.kv_bytes_per_token, thinks=thinks)
    params = params.fitted_to(facts.context_length)
    return spec.model_copy(update={"generation_params": params}), replace(prompts, window=params.max_input_tokens)


def _vllm_warnings(spec: SubmissionSpec, facts: ModelFacts) -> Iterator[str]:
    if spec.generation_params.temperature > VLLM_MAX_TEMPERATURE:
        yield f"vLLM takes no temperature above {VLLM_MAX_TEMPERATURE}, so that is what it gets."
    if spec.quantization != "f16" and not (facts.linear_parameters or facts.ready_format):
        yield f"vLLM cannot read {facts.architecture} quantized, so it is served in 16 bits."


def _check_reward(
    request: SubmissionRequest, ref: ModelRef, params: GenerationParams, reader: _Reader
) -> tuple[InspectedModel, list[str]]:
    spec = request.spec
    try:
        facts, tokenizer = reader.read(request, ref, reward=True)
        formatter = formatter_of(spec.reward_formatter, facts)
        config = RewardConfig.fitted(formatter, params, facts.bos_token_id, facts.context_length)
        RewardPrompts(config, tokenizer).build(_SAMPLE, ["All my life."])
    except RefusedError as error:
        raise RefusedError(f"reward_repo: {error}") from None
    used = PromptBuilder.of(formatter, tokenizer, config.window).formatter
    found = [*facts.warnings, *formatter_warnings(used, facts.chat_template, tokenizer, "reward_formatter")]
    if params.best_of == 1:
        found.append("With best_of 1 it has nothing to choose from. Raise best_of.")
    facts = facts.to_record(with_template=spec.reward_formatter == AUTO)
    return InspectedModel(ref=ref, facts=facts), [f"reward_repo: {warning}" for warning in found]


def parsers_of(spec: SubmissionSpec, facts: ModelFacts) -> Parsers:
    if spec.formatter != AUTO:
        return Parsers()
    return Parsers.of(facts.chat_template or "", spec.tool_call_parser, spec.reasoning_parser)


def formatter_of(
    choice: FormatterChoice | None, facts: ModelFacts, variables: Json | None = None
) -> Formatter | OwnTemplate:
    if not isinstance(choice, str):
        return choice or Formatter()
    if not facts.chat_template:
        raise RefusedError(
            "The formatter `auto` follows the model's chat template, and it has none that can be read. Add a "
            f"chat_template.jinja of at most 100,000 characters, or name one of {', '.join(PRESETS)}."
        )
    return OwnTemplate(source=facts.chat_template, special_tokens=facts.special_tokens, variables=variables or {})
