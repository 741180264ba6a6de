"""A reward model on the real engine, outside any endpoint."""

import asyncio

from guanaco_assets.lifecycle.stages.engines import shape_of
from guanaco_assets.predictor.engines.launch import running_engine
from guanaco_assets.predictor.plan import EnginePlan, RewardConfig
from guanaco_assets.predictor.reward import load_reward
from guanaco_assets.submission.formatter import Formatter
from guanaco_assets.workers.plans import files_in
from guanaco_assets_tests.predictor.engines import BUNDLED, format_for
from guanaco_assets_tests.weights.plans import converted, facts_of


def scores_by(folder, work, given, replies, formatter="pygmalion", engine=BUNDLED):
    files = files_in(converted(folder, work, "f16", reward=True, file_format=format_for(engine)).parent, engine.name)
    facts = facts_of(folder, reward=True)
    config = RewardConfig(
        formatter=Formatter.model_validate(formatter), bos_token_id=facts.bos_token_id, prompt_tokens=120, window=250
    )
    plan = EnginePlan(
        model_path=files.weights,
        slots=1,
        tokens_per_slot=256,
        threads=1,
        api_key="k",
        for_scoring=True,
        choice=engine,
        shape=shape_of(facts),
    )

    async def score():
        async with running_engine(plan, ()) as encoder:
            return await load_reward(config, files, encoder.server).scores(given, replies)

    return asyncio.run(score())
