"""How many chats the relay lets through to an endpoint, and how many may wait."""

import asyncio
from contextlib import AsyncExitStack, suppress

from guanaco_assets.lifecycle.chat.gate import Gate, QueueFullError


async def let_through(gate, sizes):
    turns = []
    async with AsyncExitStack() as held:
        for slots in sizes:
            with suppress(QueueFullError):
                turns.append(await held.enter_async_context(gate.turn(slots)))
    return [turn.slots for turn in turns]


def test_a_narrowed_gate_widens_a_chat_at_a_time_and_never_past_the_slots():
    async def story():
        gate = Gate("model", 4, patience=0)
        assert await let_through(gate, [3, 2, 1, 1]) == [3, 1]
        assert await let_through(gate, [16, 1]) == [16]  # For the endpoint to refuse, with the reason.
        gate.narrow()
        for width in (1, 2, 3, 4, 4):
            assert await let_through(gate, [1] * 5) == [1] * width
            gate.widen()

    asyncio.run(story())


def test_those_who_would_wait_too_long_are_turned_away_as_soon_as_that_is_known(monkeypatch):
    now, served, turned_away = [0.0], [], []
    monkeypatch.setattr("guanaco_assets.lifecycle.chat.gate.time", type("Clock", (), {"monotonic": lambda: now[0]}))

    async def chat(gate, number):
        try:
            async with gate.turn(1):
                await asyncio.sleep(0.001)
                now[0] += 10
                served.append(number)
        except QueueFullError as full:
            turned_away.append((now[0], full.retry_after))

    async def story():
        gate = Gate("model", 1, patience=30)
        chats = [asyncio.create_task(chat(gate, number)) for number in range(20)]
        await asyncio.sleep(0)
        chats[1].cancel()  # Its client has left, so another moves up.
        await asyncio.wait(chats)

    asyncio.run(story())
    assert served == [0, 2, 3, 4, 5]
    assert turned_away == [(10, 30)] * 14
