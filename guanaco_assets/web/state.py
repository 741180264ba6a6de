"""What the routes of one server share."""

from functools import partial
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request

from guanaco_assets.lifecycle.admin.sign_in import key_holders
from guanaco_assets.lifecycle.aliases.routing import Router
from guanaco_assets.lifecycle.chat import Chats
from guanaco_assets.lifecycle.competition.ballots import count_ballots
from guanaco_assets.lifecycle.competition.battles import record_posts
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.web.batches import Batches
from guanaco_assets.web.board import Board
from guanaco_assets.web.health import Health
from guanaco_assets.web.ranking import Ranking
from guanaco_assets.web.rate_limit import RateLimit
from guanaco_assets.web.relay import Relay

_HUB_CHECKS_AT_ONCE = 4
_IMPORTS_AT_ONCE = 2


class ServerState:
    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.settings = installation.settings
        self.registry = installation.registry
        chats = Chats(installation, for_others=True)
        self.aliases = Router(chats)
        self.relay = Relay(chats, self.aliases)
        self.cast_ballot = Batches(partial(count_ballots, installation))
        self.record_post = Batches(partial(record_posts, installation))
        self.key_holder = Batches(partial(key_holders, installation))
        self.board = Board(installation)
        self.ranking = Ranking(installation)
        self.rate_limit = RateLimit(installation.settings.votes_per_minute)
        self.health = Health(installation.registry)
        # Each kind of slow work has threads of its own, so that it holds up neither the pages nor another kind.
        self.hub_threads = CapacityLimiter(_HUB_CHECKS_AT_ONCE)
        self.import_threads = CapacityLimiter(_IMPORTS_AT_ONCE)
        self.vote_reading_threads = CapacityLimiter(1)


async def state_of(request: Request) -> ServerState:
    state: ServerState = request.app.state.guanaco
    return state


State = Annotated[ServerState, Depends(state_of)]
