"""How many chats the relay lets through to an endpoint."""

import asyncio
from contextlib import AsyncExitStack, suppress

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.chat import Gate


async def let_through(gate, sizes):
    turns = []
    async with AsyncExitStack() as held:
        for slots in sizes:
            with suppress(TransientError):
                turns.append(await held.enter_async_context(gate.turn(slots, asyncio.timeout(0))))
    return [turn.slots for turn in turns]


def test_a_narrowed_gate_widens_a_chat_at_a_time_and_never_past_the_slots():
    async def story():
        gate = Gate("model", 4)
        assert await let_through(gate, [3, 2, 1, 1]) == [3, 1]
        assert await let_through(gate, [16, 1]) == [16]  # For the endpoint to refuse, with the reason.
        gate.narrow()
        for width in (1, 2, 3, 4, 4):
            assert (await let_through(gate, [1] * 5), gate.is_narrowed) == ([1] * width, width < 4)
            gate.widen()

    asyncio.run(story())
