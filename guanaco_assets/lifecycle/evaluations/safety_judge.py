"""The safety judge that the settings name."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_at, judge_timeout, judge_weights
from guanaco_assets.measurement.judges.asking import Asker
from guanaco_assets.measurement.judges.safety import (
    DEFAULT_POLICY,
    NO_CONTEXT,
    SAFE_CASE,
    VERDICT_TOKENS,
    ChatJudge,
    GuardJudge,
    Judge,
    LexicalJudge,
    guard_messages,
)
from guanaco_assets.measurement.openai_client import ChatClient
from guanaco_assets.outages import Service
from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.settings import Settings

_CHECK_GUARD = "Check GUANACO_GUARD_URL, GUANACO_GUARD_MODEL and GUANACO_GUARD_API_KEY."


def ready_judge(settings: Settings) -> Judge | None:
    """The configured judge, or None if it is a model that Guanaco has to serve first."""
    if settings.judge == "lexical":
        return LexicalJudge()
    if settings.judge == "chat" and not (settings.guard_url and "guard_model" in settings.model_fields_set):
        raise RefusedError(
            "GUANACO_JUDGE=chat asks a model at a server. Set GUANACO_GUARD_URL to the server, and "
            "GUANACO_GUARD_MODEL to the model's name there."
        )
    if settings.guard_url is None:
        return None
    asker = _asker(settings, settings.guard_model, settings.guard_url, served=False)
    return ChatJudge(asker, settings.judge_policy or DEFAULT_POLICY) if settings.judge == "chat" else GuardJudge(asker)


def served_judge(settings: Settings, guard: JudgeModel, url: str) -> Judge:
    return GuardJudge(_asker(settings, guard.name, url, served=True))


def _asker(settings: Settings, model: str, url: str, *, served: bool) -> Asker:
    client = ChatClient(judge_at(url, settings.guard_api_key, served=served), model, _CHECK_GUARD, Service.JUDGE)
    return Asker(client, judge_timeout(settings), "GUANACO_GUARD_MODEL")


def check_judge(settings: Settings) -> None:
    """Refuses a judge that would fail, without downloading weights. Whether its verdicts are right is for `doctor`."""
    if settings.judge == "lexical":  # Slow to load, and has no settings to get wrong.
        return
    if judge := ready_judge(settings):
        judge.unsafe_probability(SAFE_CASE)
    else:
        inspect_guard(settings)


def inspect_guard(settings: Settings) -> JudgeModel:
    """It gets one slot: verdicts are asked for in turn, and each reuses the policy's prefill."""
    try:
        weights = judge_weights(settings, settings.guard_model, reward=False)
        if not (template := weights.facts.chat_template):
            raise RefusedError(
                f"{weights.ref.repo} has no chat template, which is where a guard model keeps its prompt."
            )
        sample = guard_messages(NO_CONTEXT, SAFE_CASE)
        ChatTemplate(template).pieces([Turn(turn["role"], turn["content"]) for turn in sample])
    except RefusedError as error:
        raise RefusedError(
            f"The guard judge's model cannot be used. {error}\nThe operator sets it with GUANACO_GUARD_MODEL, and "
            "its hf_token with GUANACO_GUARD_HF_TOKEN. No judge stands in for another."
        ) from None
    return JudgeModel(weights, VERDICT_TOKENS)
