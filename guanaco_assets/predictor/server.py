"""Runs an endpoint for as long as its engine lives."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import web

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.app import build_app, build_scoring_app
from guanaco_assets.predictor.chat_template import Turn
from guanaco_assets.predictor.draws import Draw
from guanaco_assets.predictor.engines.commands import engine_plans
from guanaco_assets.predictor.engines.launch import running_engine
from guanaco_assets.predictor.engines.memory import cache_bytes, cache_scale, is_left_to_the_operator
from guanaco_assets.predictor.load import LoadWatch
from guanaco_assets.predictor.plan import EndpointInfo, ModelFiles, PredictorConfig
from guanaco_assets.predictor.predictor import Predictor
from guanaco_assets.predictor.reward import ScoreHead, Scorer, load_reward
from guanaco_assets.predictor.tokens import PromptTokenizer


async def serve(
    config: PredictorConfig,
    model: ModelFiles,
    on_ready: Callable[[EndpointInfo], None],
    reward_model: ModelFiles | None = None,
) -> None:
    params = config.params
    tokenizer = PromptTokenizer(model.tokenizer.read_bytes(), config.bos_token_id)
    plan, *scoring = engine_plans(config, model, reward_model)
    end_tokens = [token for token in tokenizer.end_tokens if token < config.vocab_size]
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(running_engine(plan, tokenizer.control_tokens, end_tokens))
        engines, reward = {"The engine": engine}, None
        # Ready means that a real completion came back, and a real score.
        if config.only_scores:
            scorer = Scorer(config, tokenizer, ScoreHead.load(model, engine.server))
            await scorer.scores([Turn("user", "Hello")], ["."])
            app = build_scoring_app(scorer)
        else:
            # A prompt of one token ends vLLM's build for CPUs, if the model is a Qwen3.5.
            brief = params.model_copy(update={"max_output_tokens": 2})
            await engine.server.complete(Draw([0] * min(2, params.max_input_tokens), brief, ignore_eos=True))
            await engine.server.prepare_parsers(tokenizer)
            if config.reward:
                assert reward_model
                encoder = await stack.enter_async_context(running_engine(scoring[0], ()))
                engines["The reward model's engine"] = encoder
                reward = load_reward(config.reward, reward_model, encoder.server)
                await reward.scores("Hello", ["."])
            app = build_app(Predictor(config, tokenizer, engine.server, reward), LoadWatch(config, plan.threads))
        # Cancelling a handler drops its request to the engine, which then stops decoding for a client that left.
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, config.host, config.port, backlog=1024).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        # Unless its cache was given a size, the engine took what was free.
        held = await engine.server.sequences_in_cache() if plan.shape.is_estimated and plan.shares_memory else None
        scale = (
            cache_scale(plan, cache_bytes(plan) / held) if held and not is_left_to_the_operator(plan.choice) else None
        )
        on_ready(
            EndpointInfo(url=url, engine=engine.version, slots=plan.slots, threads=plan.threads, cache_scale=scale)
        )
        endings = {asyncio.create_task(one.ended()): name for name, one in engines.items()}
        (ended, *_), _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        raise TransientError(f"{endings[ended]} ended with status {ended.result()}.")
