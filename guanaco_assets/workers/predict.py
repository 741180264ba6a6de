"""Fetches a model's weights and serves them."""

import asyncio
import sys

from guanaco_assets.errors import GuanacoError
from guanaco_assets.predictor.server import serve
from guanaco_assets.serving.backend import event_of
from guanaco_assets.workers.parent import announce, send
from guanaco_assets.workers.plans import PredictPlan, files_in


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    plan = PredictPlan.model_validate_json(line)
    try:
        engine = plan.predictor.engine.name
        model = files_in(plan.weights_folder(plan.weights_key, announce), engine)
        reward_model = files_in(plan.weights_folder(plan.reward_key, announce), engine) if plan.reward_key else None
        announce("… loading the model")
        asyncio.run(serve(plan.predictor, model, lambda ready: send({"result": ready.model_dump()}), reward_model))
    except GuanacoError as error:
        send(event_of(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
