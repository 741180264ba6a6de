"""A judge's model that Guanaco serves in a temporary place, for safety or for battles. It is never a submission."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pydantic import SecretStr

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint
from guanaco_assets.lifecycle.installation import Installation, store_of
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.engines import choose_engine, endpoint_order, shape_of
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.lifecycle.stages.quantize import ensure_stored
from guanaco_assets.lifecycle.stages.wanted_weights import JUDGE, WantedWeights, vllm_for, wanted_format
from guanaco_assets.lifecycle.stages.workers import Order, hardware_of, run_worker
from guanaco_assets.lifecycle.views.judge_secrecy import JUDGES_LINE
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.openai_client import ChatClient, Server
from guanaco_assets.outages import Service
from guanaco_assets.predictor.plan import SPARE_TOKENS, EndpointInfo, PredictorConfig
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.logs import Level
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.submission.sources import locate_model
from guanaco_assets.submission.spec import GenerationParams, ModelRef
from guanaco_assets.weights.gguf.choice import is_chosen
from guanaco_assets.weights.profiles import loaded_bytes
from guanaco_assets.weights.values import AS_IS, FileFormat, key_slug

_PROFILE = "q8"
# A verdict needs a prefill of the policy and the conversation, which outlasts a chat's reply.
_TIMEOUT_IN_REPLIES = 5
# vLLM's slots share one cache, and each of llama.cpp's reserves a whole context.
_SLOTS_ON_GPUS = {"vllm": 64, "llama.cpp": 16}
# Thinking would make each verdict take many times as long. A template that always thinks still has room for it.
_TEMPLATE_VARIABLES = {"enable_thinking": False, "thinking": False}


@dataclass(frozen=True)
class JudgeModel:
    weights: WantedWeights
    answer_tokens: int
    slots: int = 1  # The most that it gets without a GPU.
    prompt_tokens: int = 12_000

    @property
    def name(self) -> str:
        ref = self.weights.ref
        return f"{'/'.join(filter(None, [ref.model_repo, ref.subfolder]))}@{self.weights.facts.commit[:7]}"

    @property
    def config(self) -> PredictorConfig:
        facts = self.weights.facts
        answer_tokens = min(self.answer_tokens, facts.context_length // 4)
        params = GenerationParams(
            temperature=0,
            best_of=1,
            stopping_words=(),
            max_input_tokens=min(self.prompt_tokens, facts.context_length - answer_tokens - SPARE_TOKENS),
            max_output_tokens=answer_tokens,
        )
        return PredictorConfig(
            submission_id=JUDGE,
            service_name=JUDGE,
            params=params,
            formatter=Formatter(),
            chat_template=facts.chat_template,
            template_variables=_TEMPLATE_VARIABLES,
            bos_token_id=facts.bos_token_id,
            vocab_size=facts.vocab_size,
            slots=self.slots,
            shape=shape_of(facts, _PROFILE),
            only_scores=facts.is_reward,
        )

    def order(self, installation: Installation, size_bytes: int, worker: str, hardware: str) -> Order:
        """Describes its endpoint, with as many slots as the hardware has use and room for."""
        engine = choose_engine(installation.settings, self.weights.file_format, hardware)
        most = _SLOTS_ON_GPUS[engine.name] if engine.gpus else self.slots
        config = self.config.model_copy(update={"slots": min(installation.settings.engine_slots or most, most)})
        loaded = loaded_bytes(self.weights.facts, _PROFILE, size_bytes)
        stored = {**self.weights.estimate, "size_bytes": size_bytes, "loaded_bytes": loaded}
        return endpoint_order(installation, config, [stored], worker, hardware, may_grow=not engine.gpus)


def judge_weights(settings: Settings, named: str, *, reward: bool | None) -> WantedWeights:
    """Runs the intake checks on a hub id or a folder. With `reward` None, it may be a reward model."""
    from guanaco_assets.weights.intake import inspect_model  # Brings the hub's client, which is slow to import.

    ref = _source(settings, named)
    if ref.is_local and not settings.backend.sees_local_files:
        raise RefusedError(f"A Job on the cluster cannot read {ref.private_place}.")
    facts = inspect_model(
        ref,
        token=judge_token(settings),
        profile=_PROFILE,
        max_parameters=settings.max_parameters,
        reward=reward,
        store=store_of(settings),
        vllm=vllm_for(settings, judge_format(settings)),
    )
    return WantedWeights(JUDGE, ref.at(facts.commit), facts, _PROFILE, facts.ready_format or judge_format(settings))


def judge_format(settings: Settings) -> FileFormat:
    """vLLM's image needs a GPU, so judges that were given hardware without one run on llama.cpp."""
    profile = settings.profile_of(settings.judge_hardware) if settings.judge_hardware else None
    return "gguf" if profile and not profile.gpus else wanted_format(settings)


def judge_token(settings: Settings) -> str | None:
    return settings.guard_hf_token.get_secret_value() if settings.guard_hf_token else None


def judge_timeout(settings: Settings) -> float:
    return _TIMEOUT_IN_REPLIES * settings.reply_timeout_seconds


def judge_client(
    settings: Settings, url: str, key: SecretStr | None, model: str, fix: str, service: Service, *, served: bool
) -> ChatClient:
    """One that Guanaco has `served` gets no key, and as long as its engine works, since a CPU can take minutes."""
    server = Server(f"The judge at {url}", url, key.get_secret_value() if key and not served else None, direct=served)
    progress = partial(EndpointClient(url, JUDGE).progress, judge_timeout(settings)) if served else None
    return ChatClient(server, model, fix, service, progress=progress)


def is_a_judges(installation: Installation, key: str) -> bool:
    """Whether stored weights are of a configured judge's model, at any commit. The hub is not asked."""
    settings = installation.settings
    guard = settings.guard_model if settings.serves_safety_judge else None
    for named in filter(None, [guard, None if settings.battle_judge_url else settings.battle_judge]):
        with suppress(RefusedError):
            if _is_of(_source(settings, named), installation, key):
                return True
    return False


def _is_of(ref: ModelRef, installation: Installation, key: str) -> bool:
    slug = key.rpartition("-")[0]
    if slug.endswith(AS_IS) and (manifest := installation.store.manifest(key)) and manifest.gguf_sources:
        place = f"{ref.address_of('')}/"
        names = [one.removeprefix(place) for one in manifest.gguf_sources if one.startswith(place)]
        return bool(names) and is_chosen(names, ref.choice)
    return not ref.choice and slug in (key_slug(ref, one) for one in (_PROFILE, AS_IS))


def _source(settings: Settings, named: str) -> ModelRef:
    try:
        return locate_model(named, settings.home)
    except ValueError as error:
        raise RefusedError(f"{named}: {error}.") from None


class _JudgesStep(Step):
    """Marks what the judge's workers log, since the log is a developer's and the judge is the operator's."""

    @classmethod
    def of(cls, step: Step) -> "_JudgesStep":
        same = cls(step.attempt, step.lease, step.submission)
        same._stage = step._stage
        return same

    def log(self, entry: str, level: Level = "INFO") -> None:
        super().log(f"{JUDGES_LINE}{entry}", level)


def prepare_endpoint(step: Step, model: JudgeModel, purpose: Purpose) -> AbstractContextManager[EndpointInfo]:
    """Stores the model's weights, and returns a context in which it runs.

    Both take a temporary place, so the step must hold no other.
    """
    manifest, _ = ensure_stored(_JudgesStep.of(step), model.weights, judge_token(step.settings))
    shutil.rmtree(step.installation.downloads / step.submission.id / model.weights.role, ignore_errors=True)
    return _serving(step, model, purpose, manifest.size_bytes)


@contextmanager
def _serving(step: Step, model: JudgeModel, purpose: Purpose, size_bytes: int) -> Iterator[EndpointInfo]:
    release_endpoint(step.holder)  # It may hold the very hardware for which the judge would wait.
    with temporary_place(step, purpose, own_hardware=True, hardware=step.settings.hardware_of_judges) as task:
        step.begin("starting the judge")
        with step.write() as registry:
            # Not before its turn, or it would wait for every other task that has these weights.
            registry.leases.update(task, weights_key=model.weights.key)
        order = model.order(step.installation, size_bytes, task.id, hardware_of(task))
        endpoint = EndpointInfo.model_validate(run_worker(_JudgesStep.of(step), task, order))
        with step.write() as registry:
            registry.leases.update(task, url=endpoint.url)
        yield endpoint
