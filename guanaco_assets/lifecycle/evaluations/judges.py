"""The safety judge and the battle judge that the settings name."""

from dataclasses import dataclass
from functools import partial

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE
from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_client, judge_timeout, judge_weights
from guanaco_assets.lifecycle.stages.wanted_weights import JUDGE
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.judges.asking import ANSWER_TOKENS, Asker
from guanaco_assets.measurement.judges.battles import BattleJudge, ChatBattleJudge, RewardBattleJudge, prompt_version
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
from guanaco_assets.outages import Service
from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.weights.values import ModelFacts

_CHECK_GUARD = "Check GUANACO_GUARD_URL, GUANACO_GUARD_MODEL and GUANACO_GUARD_API_KEY."
_CALLS_AT_ONCE = 4
_BATTLE_TOKENS = 24_000  # Room for a conversation and two long replies.
_CHECK_BATTLE_JUDGE = "Check GUANACO_BATTLE_JUDGE, GUANACO_BATTLE_JUDGE_URL and GUANACO_BATTLE_JUDGE_API_KEY."


def ready_judge(settings: Settings) -> Judge | None:
    """The configured judge, or None if it is a model that Guanaco has to serve first."""
    if settings.judge == "lexical":
        return LexicalJudge()
    if settings.judge == "chat" and "guard_model" not in settings.model_fields_set:
        raise RefusedError(
            "GUANACO_JUDGE=chat needs a chat model. Set GUANACO_GUARD_MODEL to its hub id or folder, or to its name "
            "at the server in GUANACO_GUARD_URL."
        )
    if not settings.guard_url:
        return None
    return _judge_at(settings, settings.guard_model, settings.guard_url, _CALLS_AT_ONCE, served=False)


def served_judge(settings: Settings, model: JudgeModel, endpoint: EndpointInfo) -> Judge:
    return _judge_at(settings, model.name, endpoint.url, endpoint.slots, served=True)


def _judge_at(settings: Settings, model: str, url: str, at_once: int, *, served: bool) -> Judge:
    client = judge_client(settings, url, settings.guard_api_key, model, _CHECK_GUARD, Service.JUDGE, served=served)
    asker = Asker(client, judge_timeout(settings), "GUANACO_GUARD_MODEL")
    if settings.judge == "chat":
        return ChatJudge(asker, settings.judge_policy or DEFAULT_POLICY, at_once)
    return GuardJudge(asker, at_once)


def check_judge(settings: Settings) -> None:
    """Refuses a judge that would fail, without downloading weights. Whether its verdicts are right is for `doctor`."""
    if settings.judge == "lexical":  # Slow to load, and has no settings to get wrong.
        return
    if judge := ready_judge(settings):
        judge.unsafe_probability(SAFE_CASE)
    else:
        inspect_guard(settings)


def inspect_guard(settings: Settings) -> JudgeModel:
    """Without a GPU the safety judge gets one slot, so that each verdict reuses the policy's prefill."""
    is_chat = settings.judge == "chat"
    try:
        weights = judge_weights(settings, settings.guard_model, reward=False)
        if not (template := weights.facts.chat_template):
            raise RefusedError(f"{weights.ref.repo} has no chat template, so it cannot be asked for a verdict.")
        sample = guard_messages(NO_CONTEXT, SAFE_CASE)[: 1 if is_chat else None]
        ChatTemplate(template).pieces([Turn(turn["role"], turn["content"]) for turn in sample])
    except RefusedError as error:
        raise RefusedError(
            f"The {settings.judge} judge's model cannot be used. {error}\nThe operator sets it with "
            "GUANACO_GUARD_MODEL, and its hf_token with GUANACO_GUARD_HF_TOKEN. No judge stands in for another."
        ) from None
    return JudgeModel(weights, ANSWER_TOKENS if is_chat else VERDICT_TOKENS)


@dataclass(frozen=True)
class ChosenJudge:
    settings: Settings
    model_name: str
    model: JudgeModel | None  # None if it is at a server.

    @property
    def name(self) -> str:
        """Its verdicts are stored under this."""
        if self._is_reward:
            return f"reward ({self.model_name})"
        return f"chat ({self.model_name}, prompt {prompt_version(self.settings.battle_judge_criteria)})"

    def at_once(self, served: EndpointInfo | None) -> int:
        return served.slots if served else _CALLS_AT_ONCE

    @property
    def _is_reward(self) -> bool:
        return self.model is not None and self.model.weights.facts.is_reward

    def picked_replies_of(self, submission: Submission) -> bool:
        """Such a judge would be marking its own choices."""
        if not self.model or not submission.has_weights or submission.spec.generation_params.best_of == 1:
            return False
        own, reward = self.model.weights, ModelFacts.model_validate(submission.facts).reward
        if reward is None:
            return False
        same_repo = not own.ref.private_place and reward.ref.repo.lower() == own.ref.repo.lower()
        return (same_repo or reward.facts.commit == own.facts.commit) and reward.ref.subfolder == own.ref.subfolder

    def connect(self, served: EndpointInfo | None) -> BattleJudge:
        settings, timeout = self.settings, judge_timeout(self.settings)
        url = served.url if served else settings.battle_judge_url
        assert url
        if self._is_reward:
            return RewardBattleJudge(partial(EndpointClient(url, JUDGE).scores, timeout=timeout))
        key, service = settings.battle_judge_api_key, Service.BATTLE_JUDGE
        client = judge_client(settings, url, key, self.model_name, _CHECK_BATTLE_JUDGE, service, served=bool(served))
        return ChatBattleJudge(Asker(client, timeout, "GUANACO_BATTLE_JUDGE"), settings.battle_judge_criteria)


def choose_battle_judge(settings: Settings) -> ChosenJudge:
    """Refuses a model that could not be served. It downloads no weights, and calls no judge."""
    if not settings.battle_judge:
        raise RefusedError(NO_JUDGE)
    if settings.battle_judge_url:
        return ChosenJudge(settings, settings.battle_judge, None)
    try:
        weights = judge_weights(settings, settings.battle_judge, reward=None)
        if weights.facts.chat_template:
            ChatTemplate(weights.facts.chat_template).pieces([Turn("user", "Hello")])
        elif not weights.facts.is_reward:
            raise RefusedError(f"{weights.ref.repo} has no chat template, and is no reward model.")
    except RefusedError as error:
        raise RefusedError(
            f"The battle judge cannot be used. {error}\nGUANACO_BATTLE_JUDGE names a chat or reward model on the hub "
            "or in a folder. For a model at a server, set GUANACO_BATTLE_JUDGE_URL too."
        ) from None
    if weights.facts.is_reward:
        model = JudgeModel(weights, answer_tokens=1)
    else:
        model = JudgeModel(weights, ANSWER_TOKENS, _CALLS_AT_ONCE, _BATTLE_TOKENS)
    return ChosenJudge(settings, model.name, model)
