"""When background work may use an endpoint."""

import asyncio
from types import SimpleNamespace

import pytest

from guanaco_assets.predictor.load import PATIENCE_SECONDS, ChatsFirst, GiveWayError


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def order(clock):
    return ChatsFirst(lambda: clock.now)


async def finished(order, count, meanwhile=lambda: None):
    """How many of `count` pieces of background work, asked for at once, get to their end."""
    may_end = asyncio.Event()
    asked = asyncio.gather(*(order.background(may_end.wait) for _ in range(count)), return_exceptions=True)
    await asyncio.sleep(0)
    meanwhile()
    may_end.set()
    outcomes = await asked
    assert all(one is True or isinstance(one, GiveWayError) for one in outcomes)
    return outcomes.count(True)


def chat(order):
    with order.chat():
        pass


def test_a_chat_drops_background_work_which_waits_for_its_end(order):
    assert asyncio.run(finished(order, 3)) == 3
    assert asyncio.run(finished(order, 3, lambda: chat(order))) == 0
    with order.chat():
        assert asyncio.run(finished(order, 3)) == 0
    assert asyncio.run(finished(order, 3)) == 3


def test_steady_chats_leave_it_one_turn_now_and_then_but_only_after_a_reply(order, clock):
    with order.chat():
        for _ in range(2):
            assert asyncio.run(finished(order, 3, lambda: chat(order))) == 0
            clock.now += PATIENCE_SECONDS
            with pytest.raises(TimeoutError), order.chat():
                raise TimeoutError
            assert asyncio.run(finished(order, 3)) == 0
            chat(order)
            assert asyncio.run(finished(order, 3, lambda: chat(order))) == 1
