"""The safety judge and the battle judge that the settings name."""

from dataclasses import dataclass
from functools import partial

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE
from guanaco_assets.lifecycle.evaluations.judge_model import JudgeModel, judge_at, judge_timeout, judge_weights
from guanaco_assets.lifecycle.stages.wanted_weights import JUDGE
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.judges.asking import Asker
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
from guanaco_assets.measurement.openai_client import ChatClient
from guanaco_assets.outages import Service
from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.weights.values import ModelFacts

_CHECK_GUARD = "Check GUANACO_GUARD_URL, GUANACO_GUARD_MODEL and GUANACO_GUARD_API_KEY."
_CALLS_AT_ONCE = 4
_ANSWER_TOKENS = 512
_PROMPT_TOKENS = 10_000  # The longest prompt, at three characters a token.
_CHECK_BATTLE_JUDGE = "Check GUANACO_BATTLE_JUDGE, GUANACO_BATTLE_JUDGE_URL and GUANACO_BATTLE_JUDGE_API_KEY."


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

    @property
    def at_once(self) -> int:
        return self.model.slots if self.model else _CALLS_AT_ONCE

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

    def connect(self, served_at: str | None) -> BattleJudge:
        settings, timeout = self.settings, judge_timeout(self.settings)
        url = served_at or settings.battle_judge_url
        assert url
        if self._is_reward:
            return RewardBattleJudge(partial(EndpointClient(url, JUDGE).scores, timeout=timeout))
        server = judge_at(url, settings.battle_judge_api_key, served=bool(served_at))
        client = ChatClient(server, self.model_name, _CHECK_BATTLE_JUDGE, Service.BATTLE_JUDGE)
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
        slots = min(settings.engine_slots or _CALLS_AT_ONCE, _CALLS_AT_ONCE)
        model = JudgeModel(weights, _ANSWER_TOKENS, slots, _PROMPT_TOKENS)
    return ChosenJudge(settings, model.name, model)
