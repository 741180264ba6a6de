"""What the routes of one server share."""

import asyncio
from functools import partial
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.admin.sign_in import key_holders
from guanaco_assets.lifecycle.aliases.routing import Router
from guanaco_assets.lifecycle.chat import Chats
from guanaco_assets.lifecycle.competition.battles import count_ballots, record_posts
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Registry
from guanaco_assets.web.batches import Batches
from guanaco_assets.web.board import Board
from guanaco_assets.web.ranking import Ranking
from guanaco_assets.web.rate_limit import RateLimit
from guanaco_assets.web.relay import Relay

# Anyone may ask, so writes are spaced out: they take turns with the votes.
_WRITE_EVERY_SECONDS = 2
_ANSWER_SECONDS = 4


class Health:
    def __init__(self, registry: Registry) -> None:
        self._check = Batches[None, bool](partial(_check, registry))  # A silent database holds one thread, not all.

    async def registry_is_up(self) -> bool:
        try:
            return await asyncio.wait_for(self._check(None), _ANSWER_SECONDS)
        except (TransientError, PoolTimeoutError, TimeoutError):
            return False


def _check(registry: Registry, askers: list[None]) -> list[bool]:
    with registry.read() as reading:
        due = abs(reading.now - reading.moments.get(Moment.HEALTH_CHECKED)) >= _WRITE_EVERY_SECONDS
    if due:
        with registry.write() as writing:
            writing.moments.set(Moment.HEALTH_CHECKED, writing.now)
    # So small a write may find room where a vote does not.
    return [not registry.was_just_full] * len(askers)


_HUB_CHECKS_AT_ONCE = 4
_IMPORTS_AT_ONCE = 2
_LOOKUPS_AT_ONCE = 2


class ServerState:
    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.settings = installation.settings
        self.registry = installation.registry
        self.chats = Chats(installation, for_others=True)
        self.aliases = Router(self.chats)
        self.relay = Relay(self.chats, self.aliases)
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
        # The shared threads may all be waiting to write. So that chats and monitoring go on, these only read.
        self.lookup_threads = CapacityLimiter(_LOOKUPS_AT_ONCE)
        self.metrics_threads = CapacityLimiter(1)


async def state_of(request: Request) -> ServerState:
    state: ServerState = request.app.state.guanaco
    return state


State = Annotated[ServerState, Depends(state_of)]
