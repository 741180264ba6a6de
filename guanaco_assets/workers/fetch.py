"""A predictor's init container: brings weights from the store, and verifies them against their manifest."""

import sys

from guanaco_assets.errors import GuanacoError
from guanaco_assets.serving.backend import event_of
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.workers.parent import announce, send
from guanaco_assets.workers.plans import FetchPlan


def main() -> None:
    plan = FetchPlan.model_validate_json(sys.stdin.readline())
    try:
        store = open_store(plan.store)
        for key in plan.keys:
            store.fetch(key, announce)
    except GuanacoError as error:
        send(event_of(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
