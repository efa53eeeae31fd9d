import asyncio
import time
from collections import defaultdict

import pytest

from handofftax.core.errors import CannotFinish
from handofftax.models.replicas import ConcurrencyLimit
from tests.models.calls import connect, prose, request
from tests.models.server import ChatServer, error, in_turn


async def many(client, calls, text="Hi."):
    return await asyncio.gather(*(client(request(text, episode=episode)) for episode in range(calls)))


async def test_a_given_concurrency_is_reached_at_once_and_never_passed():
    full = asyncio.Event()

    async def hold_until_full(call):
        if call.in_flight == 256:
            full.set()
        if call.number:
            await full.wait()
        return "Yes."

    with ChatServer(hold_until_full) as server:
        async with asyncio.timeout(60), connect(server, connection={"concurrency": 256}) as client:
            await many(client, 400)
    assert server.peak_in_flight == 256


async def test_concurrency_settles_at_what_the_server_takes():
    with ChatServer(lambda call: error(429) if call.in_flight > 20 else "Yes.", latency=0.1) as server:
        async with connect(server) as client:
            await many(client, 300)
    assert server.served_calls == 300
    assert server.peak_in_flight > 8
    assert len(client.faults) < 60


async def test_a_gate_recovers_from_a_burst_of_refusals():
    gate = ConcurrencyLimit(64, start_full=True)
    for _ in range(64):
        await gate.enter()
    for _ in range(64):
        gate.narrow()
        gate.leave()
    assert gate.limit == 1
    for _ in range(100):
        gate.widen()
    assert gate.limit == 64


async def test_a_cancelled_call_gives_its_place_back():
    gate = ConcurrencyLimit(1, start_full=True)
    await gate.enter()
    waiting = [asyncio.create_task(gate.enter()) for _ in range(3)]
    await asyncio.sleep(0)
    waiting[0].cancel()
    gate.leave()
    waiting[1].cancel()
    await asyncio.wait_for(waiting[2], 10)
    assert gate.demand == 1


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 1000}])
async def test_limits_a_minute_are_kept(limit):
    with ChatServer() as server:
        async with connect(server, connection=limit) as client:
            began = time.monotonic()
            await many(client, 7, prose(1000))
            assert time.monotonic() - began >= 6 * 60 / 1200


async def talk(client, episode, steps):
    for step in steps:
        await client(request(str(episode), episode=episode, step=step))


async def test_each_conversation_stays_on_one_replica():
    with ChatServer(latency=0.005) as one, ChatServer(latency=0.005) as other:
        async with connect(one, other) as client:
            await asyncio.gather(*(talk(client, episode, range(5)) for episode in range(20)))
    homes = defaultdict(set)
    for server in (one, other):
        assert len(server.calls) >= 25
        for call in server.calls:
            homes[call.last].add(server.port)
    assert [len(ports) for ports in homes.values()] == [1] * 20


@pytest.mark.parametrize("dies", [True, False])
async def test_conversations_leave_a_replica_that_dies_or_only_fails(dies):
    with ChatServer() as one, ChatServer() as other:
        async with connect(one, other) as client:
            await asyncio.gather(*(talk(client, episode, [1]) for episode in range(6)))
            assert one.served_calls and other.served_calls
            other.script = in_turn(error(500))
            if dies:
                other.stop()
            await asyncio.gather(*(talk(client, episode, [2, 3]) for episode in range(6)))
    assert one.served_calls + other.served_calls == 18


async def test_a_replica_that_is_dead_from_the_start_is_named():
    with ChatServer() as one, ChatServer() as other:
        other.stop()
        with pytest.raises(CannotFinish, match=f"Cannot reach {other.url}"):
            async with connect(one, other):
                pass
