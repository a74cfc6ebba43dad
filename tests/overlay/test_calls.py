import asyncio
import gc

import pytest

from dense_overlay.errors import Refused, Unreachable
from tests.overlay.cluster import boot, cluster, simulated, until


@simulated
async def test_failures_reach_the_caller_alike_from_near_and_far(world):
    a, b = await cluster(world, 2)

    async def handler(sender, body):
        if body == b"refuse":
            raise Refused(f"not for {sender}")
        await asyncio.sleep(1 / len(body))
        return b""

    a.handle("work", handler)
    for caller in (a, b):
        with pytest.raises(Refused, match=f"not for {caller.id}"):
            await caller.call(a.id, "work", b"refuse")
        with pytest.raises(Refused, match="ZeroDivisionError"):
            await caller.call(a.id, "work", b"")
        with pytest.raises(Refused, match="no method"):
            await caller.call(a.id, "play", b"")
        with pytest.raises(Unreachable, match="did not answer"):
            await caller.call(a.id, "work", b"x", timeout=0.5)


@simulated
async def test_a_call_to_a_lost_node_ends_long_before_its_timeout(world):
    a, *others = await cluster(world, 5)
    for victim, fault, limit_s in zip(others, ("kill", "freeze"), (1, 2.5), strict=False):
        getattr(world.host(victim.address), fault)()
        with pytest.raises(Unreachable):
            async with asyncio.timeout(limit_s):
                await a.call(victim.id, "echo", b"", timeout=100)


@simulated
async def test_a_frozen_host_stands_still_and_a_killed_one_runs_no_cleanup(world):
    (peer,) = await cluster(world, 1)
    host, steps = world.host("h0"), []

    async def work():
        try:
            while True:
                await asyncio.sleep(1)
                steps.append("step")
        finally:
            steps.append("cleanup")

    peer.spawn(work())
    host.freeze()
    await asyncio.sleep(5)
    assert steps == []
    host.thaw()
    await asyncio.sleep(1.5)
    host.disk.connect("own").executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1); BEGIN; DELETE FROM t")
    host.kill()
    del peer
    await asyncio.sleep(5)
    gc.collect()
    assert steps == ["step"]
    assert host.disk.connect("own").execute("SELECT x FROM t").fetchall() == [(1,)]


@simulated
async def test_the_dht_follows_joins_deaths_restarts_and_withdrawals(world):
    peers = await cluster(world, 1)
    await peers[0].advertise(["early"])
    assert await peers[0].find("early") == [peers[0].id]
    peers += [await boot(world, f"h{number}", "h0") for number in range(1, 24)]
    await until(lambda: all(len(peer.members) == 24 for peer in peers))
    await asyncio.gather(*(peer.advertise(["all", f"only/{peer.id}"]) for peer in peers))
    await asyncio.sleep(2)
    for peer in peers:
        assert await peer.find("early") == [peers[0].id]
        assert await peer.find("all") == list(peer.members)

    lost = [peer for peer in peers if not peer.holds_all][:8]
    for peer in lost:
        world.host(peer.address).freeze()
        peers.remove(peer)
    await asyncio.sleep(3)
    restarted = await boot(world, peers.pop().address)
    await restarted.joined()
    await peers[1].withdraw(["all"])
    await asyncio.sleep(2)
    async with asyncio.timeout(1):
        assert await restarted.find("all") == sorted(peer.id for peer in peers if peer is not peers[1])
        for peer in peers:
            assert await restarted.find(f"only/{peer.id}") == [peer.id]
        assert await peers[0].find(f"only/{lost[0].id}") == await peers[0].find("never") == []
