"""An endpoint's HTTP application: KServe's V1 protocol, and the errors and metrics of every route."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, Histogram, generate_latest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.predictor.answers import message_of
from guanaco_assets.predictor.bodies import LikelihoodBody, PredictBody, SamplingBody, read_body
from guanaco_assets.predictor.draws import Draw
from guanaco_assets.predictor.engine import together
from guanaco_assets.predictor.load import ChatsFirst, GiveWayError, LoadWatch
from guanaco_assets.predictor.openai_routes import OpenAIRoutes
from guanaco_assets.predictor.plan import CHAIVERSE_MODEL_NAME
from guanaco_assets.predictor.predictor import Given, Predictor
from guanaco_assets.predictor.prompt import Prompt
from guanaco_assets.predictor.reward import Scorer
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.documents import MAX_BYTES
from guanaco_assets.submission.reply import error_body

_CLIENT_LEFT = 499


def build_app(predictor: Predictor, watch: LoadWatch) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(predictor.metrics) + await predictor.engine.metrics()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def progress(_: web.Request) -> web.Response:
        return web.json_response({"progress": await predictor.engine.progress()})

    kserve, openai = KServeRoutes(predictor), OpenAIRoutes(predictor)
    middlewares = [watch.count, _measuring(predictor), _errors_as_json, ChatsFirst().middleware]
    app = web.Application(client_max_size=MAX_BYTES, middlewares=middlewares)
    app.add_routes(
        [
            _health(predictor.healthy),
            web.get("/metrics", metrics),
            web.get("/guanaco/load", watch.answer),
            web.get("/guanaco/progress", progress),
            web.get("/v1/models", openai.models),
            web.post("/v1/completions", openai.completions, name="completions"),
            web.post("/v1/chat/completions", openai.chat_completions, name="chat"),
            web.get("/v1/models/{name:[^/:]+}", kserve.ready),
            web.post("/v1/models/{name:[^/:]+}:predict", kserve.predict, name="predict"),
            web.post("/v1/models/{name:[^/:]+}:exchange", kserve.exchange, name="exchange"),
            web.post("/v1/models/{name:[^/:]+}:likelihood", kserve.likelihood, name="likelihood"),
        ]
    )
    return app


def build_scoring_app(scorer: Scorer) -> web.Application:
    app = web.Application(client_max_size=MAX_BYTES, middlewares=[_errors_as_json])
    app.add_routes([_health(scorer.head.encoder.healthy), web.post("/v1/models/{name:[^/:]+}:score", scorer.answer)])
    return app


def _health(is_healthy: Callable[[], Awaitable[bool]]) -> web.RouteDef:
    async def health(_: web.Request) -> web.Response:
        healthy = await is_healthy()
        return web.json_response({"healthy": healthy}, status=200 if healthy else 503)

    return web.get("/health", health)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusedError as error:
        message, status = str(error), 400
    except GiveWayError as error:
        message, status = str(error), 429
    except TransientError as error:
        message, status = str(error), 503
    except ConnectionError:
        message, status = "The client left.", _CLIENT_LEFT
    except web.HTTPRequestEntityTooLarge:
        message, status = f"The body is over the limit of {MAX_BYTES / 1e6:g} MB.", 413
    except web.HTTPClientError as error:
        message, status = error.text or error.reason, error.status
    in_kserve_form = "name" in request.match_info
    return web.json_response({"error": message} if in_kserve_form else error_body(message, status), status=status)


def _measuring(predictor: Predictor) -> Middleware:
    seconds = Histogram(
        "guanaco_request_seconds",
        "How long requests for a reply took.",
        ["route", "status"],
        buckets=(0.25, 0.5, 1, 2, 3.7, 5, 8, 12, 20, 60, 180, 600),
        registry=predictor.metrics,
    )
    running = Gauge("guanaco_requests_running", "Requests for a reply in progress.", registry=predictor.metrics)

    @web.middleware
    async def measure(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (route := request.match_info.route.name):
            return await handler(request)
        started, status = time.perf_counter(), _CLIENT_LEFT
        try:
            with running.track_inprogress():
                response = await handler(request)
            status = response.status
            return response
        except Exception:
            status = 500
            raise
        finally:
            seconds.labels(route, status).observe(time.perf_counter() - started)

    return measure


class KServeRoutes:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    async def ready(self, request: web.Request) -> web.Response:
        name = self._known_name(request)
        ready = await self._predictor.healthy()
        return web.json_response({"name": name, "ready": ready}, status=200 if ready else 503)

    async def predict(self, request: web.Request) -> web.Response:
        self._known_name(request)
        body = await read_body(request, PredictBody)
        draws = [(await self._prepared(given))[1] for given in body.instances]
        drawn = await together(map(self._predictor.candidates, body.instances, draws))
        return web.json_response({"predictions": [best.shown.strip() for best, *_ in drawn]})

    async def exchange(self, request: web.Request) -> web.Response:
        """A verb of our own: one conversation's reply, with what the model and the reward saw."""
        self._known_name(request)
        conversation = await read_body(request, Conversation)
        prompt, draw = await self._prepared(conversation)
        candidates = await self._predictor.candidates(conversation, draw)
        reply, tokens = candidates[0].text.strip(), sum(one.tokens for one in candidates)
        rewarded = await asyncio.to_thread(self._predictor.reward_input, conversation, prompt, reply)
        texts = {"model_input": prompt.text, "reward_input": rewarded, "model_output": reply}
        usage = {"prompt_tokens": len(prompt.token_ids), "completion_tokens": tokens}
        choice = {"message": message_of(candidates[0]), "finish_reason": candidates[0].finish_reason}
        return web.json_response({**texts, **choice, "usage": usage, "prompt_shortened": prompt.cut_to is not None})

    async def likelihood(self, request: web.Request) -> web.Response:
        """A verb of our own: how well the model predicts a text, after a conversation or another text."""
        self._known_name(request)
        body = await read_body(request, LikelihoodBody)
        return web.json_response((await self._predictor.likelihood(body.after, body.text)).model_dump())

    async def _prepared(self, given: Given) -> tuple[Prompt, Draw]:
        return await asyncio.to_thread(self._predictor.prepare, given, SamplingBody())

    def _known_name(self, request: web.Request) -> str:
        name, config = request.match_info["name"], self._predictor.config
        if name not in (config.service_name, config.submission_id, CHAIVERSE_MODEL_NAME):
            raise web.HTTPNotFound(text=f"No such model. This endpoint serves {config.service_name}.")
        return name
