"""The engines that an endpoint needs. The predictor and the maker of its Pod both work this out."""

import secrets

import psutil

from guanaco_assets.cores import usable_cores
from guanaco_assets.predictor.plan import SPARE_TOKENS, EnginePlan, ModelFiles, PredictorConfig


def engine_plans(
    config: PredictorConfig, model: ModelFiles, reward_model: ModelFiles | None = None
) -> list[EnginePlan]:
    """The model's, then the reward model's if there is one."""
    params, choice = config.params, config.engine
    plan = EnginePlan(
        model_path=model.weights,
        slots=config.slots,
        tokens_per_slot=params.max_input_tokens + params.max_output_tokens + SPARE_TOKENS,
        candidates=params.best_of,
        prompt_tokens=params.max_input_tokens,
        threads=config.threads or _default_threads(),
        # In a Pod, loopback is the Pod's alone, and the key would be on show in its manifest.
        api_key="pod" if choice.own_container else secrets.token_hex(16),
        choice=choice,
        shape=config.shape,
        port=config.port + 1 if choice.own_container else 0,
        shares_memory=not (choice.own_container and choice.gpus) or config.reward is not None,
    )
    if config.only_scores:
        return [plan.model_copy(update={"for_scoring": True})]
    if config.reward is None:
        return [plan]
    assert reward_model
    scoring = {
        "model_path": reward_model.weights,
        # On one slot llama.cpp scores a request's candidates in turn, and each reuses the conversation's prefill.
        "slots": 1 if choice.name == "llama.cpp" else config.slots,
        "tokens_per_slot": config.reward.window + SPARE_TOKENS,
        "prompt_tokens": config.reward.prompt_tokens,
        "shape": config.reward.shape,
        "port": plan.port and plan.port + 1,
        "for_scoring": True,
    }
    return [plan, plan.model_copy(update=scoring)]


def _default_threads() -> int:
    allowed = usable_cores()
    # Two threads on one core only contend, but a small virtual machine may show two CPUs as one core.
    return min(allowed, max(psutil.cpu_count(logical=False) or allowed, 2))
