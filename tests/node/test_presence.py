"""Leaves, inaccurate fixes, and fixes that can never count, on simulated nodes."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import Drop, Fixes
from dense.ingest.bodies import ParsedFix
from dense.node import roster
from dense.node.device_presence import Standing
from dense.node.intake import batch_bytes
from dense.presence.settle import Presence
from tests.node.cluster import PERIOD_US, SECOND_US, Cluster, huddle, one_machine, trace_of, with_leaves


def one(cluster, host, device, *, lat=None, ago_s=0, leave=False):
    """Send a fix, a heartbeat or a leave, and return why it was dropped."""
    time_us = round((cluster.world.now() - ago_s) * SECOND_US)
    fix = ParsedFix(None, time_us, lat, lat and 90.0, leave=leave)
    return cluster.insist(lambda process: process.node.intake.accept_one("watch", device, fix), host)


def with_leaves_and_poor_fixes(rng, fixes):
    """Some rows become leaves, some inaccurate, and some arrive a period late."""
    return replace(
        with_leaves(rng, fixes),
        time_us=fixes.time_us - PERIOD_US * (rng.random(len(fixes)) < 0.3),
        accuracy=rng.choice(np.float32([np.nan, 20, 20, 3000]), len(fixes)),
    )


@pytest.mark.parametrize("seed", range(3))
def test_many_nodes_equal_one_machine_through_a_failover(tmp_path, seed):
    cluster, rng = Cluster(seed, tmp_path, 4), np.random.default_rng(seed)
    trace = {end_us: with_leaves_and_poor_fixes(rng, fixes) for end_us, fixes in trace_of(seed, 10).items()}

    async def scenario():
        await cluster.start(ttl_s=7)
        for number, (end_us, fixes) in enumerate(trace.items()):
            fixes = fixes if number else fixes.take(fixes.time_us >= end_us - PERIOD_US)
            trace[end_us] = fixes
            await asyncio.gather(*(cluster.send(fixes.take(slice(start, None, 3))) for start in (0, 1, 2, 0)))
            if number == 4:
                cluster.world.host(cluster.names[seed]).kill()
            await cluster.complete(end_us)
            await cluster.published(end_us)
        return await cluster.status()

    status = cluster.world.run(scenario(), limit_s=600)
    expected = one_machine(trace, 7 * SECOND_US)
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, expected))
    assert status.inaccurate == sum(period.inaccurate for period in expected) > 0
    assert any(len(period.clusters) for period in expected)


def test_a_leave_outlasts_its_node_and_yields_only_to_a_newer_fix(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def online():
        await asyncio.sleep(3)
        return (await cluster.status()).online

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster), "host0")
        seen = [await online()]
        await one(cluster, "host1", 3, leave=True)
        await one(cluster, "host1", 99, leave=True)
        seen.append(await online())
        cluster.world.host("host1").kill()
        await asyncio.sleep(15)
        for device in (3, 99):
            await one(cluster, "host2", device, lat=45.0, ago_s=19)
        assert await one(cluster, "host0", 3) is Drop.NOT_PRESENT
        seen.append(await online())
        await one(cluster, "host2", 3, lat=45.0)
        return [*seen, await online()]

    assert cluster.world.run(scenario()) == [12, 11, 11, 12]


@pytest.mark.parametrize("revoked", [False, True])
def test_a_device_whose_clock_runs_fast_is_out_by_the_next_period_and_stays_out(tmp_path, revoked):
    cluster = Cluster(0, tmp_path, 3)

    async def standing(device):
        await asyncio.sleep(3)
        return await cluster.insist(lambda process: process.presence.standing("watch", device))

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(replace(huddle(cluster, [3, 4]), accuracy=np.float32([200, 201])))
        for ahead_s in (10, 20):
            await one(cluster, "host1", 3, lat=45.0, ago_s=-ahead_s)
        assert [await standing(device) for device in (3, 4)] == [Standing.COUNTED, Standing.INACCURATE]
        if revoked:
            assert await cluster.insist(lambda process: process.presence.end("watch", 3), "host2")
            assert not await cluster.insist(lambda process: process.presence.end("watch", 99), "host2")
        else:
            await one(cluster, "host2", 3, leave=True, ago_s=-15)
        assert await standing(3) is Standing.ABSENT
        cluster.world.host("host2").kill()
        assert Standing.COUNTED not in [await standing(3) for _ in range(8)]
        assert (await standing(3), (await cluster.status()).online) == (Standing.ABSENT, 1)

    cluster.world.run(scenario())


def test_a_heartbeat_is_good_on_any_node_unless_no_node_has_its_device(tmp_path):
    cluster = Cluster(0, tmp_path, 4)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=8)
        await asyncio.sleep(1)
        assert await one(cluster, "host0", 1, lat=45.0) is None
        for step in range(60):  # while the fix waits, while periods close, and long past its ttl
            assert await one(cluster, cluster.names[step % 4], 1) is None
            await asyncio.sleep(0.23)
        assert [await one(cluster, host, 2) for host in cluster.names] == [Drop.NOT_PRESENT] * 4
        assert await one(cluster, "host1", 3, lat=45.0, ago_s=3600) is Drop.EXPIRED
        assert await one(cluster, "host1", 4, lat=45.0, ago_s=4) is None
        status = await cluster.status()
        cluster.world.host("host3").kill()
        for step in range(20):
            assert await one(cluster, cluster.names[step % 3], 1) is None
            await asyncio.sleep(0.5)
        return status

    tally = cluster.world.run(scenario()).tally
    assert (tally.received, tally.accepted, tally.dropped) == (67, 62, {"not_present": 4, "expired": 1})


def test_nothing_new_is_stored_while_an_old_node_may_read_it(tmp_path, monkeypatch):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        monkeypatch.setattr(roster, "all_upgraded", lambda peer: False)
        await cluster.send(replace(huddle(cluster), accuracy=np.full(12, 3000, np.float32)))
        assert await one(cluster, "host0", 3, leave=True) is Drop.UPGRADING
        await asyncio.sleep(3)

    cluster.world.run(scenario())
    assert len(cluster.present()) == 12 and b"accuracy" not in codec.pack(cluster.present())


@pytest.mark.parametrize("count", [1, 10, 41])
def test_batches_of_both_versions_are_read_together(count):
    fixes = Fixes.of(device=range(count), time_us=[5] * count, lat=[1] * count, lon=[2] * count, accuracy=[9] * count)
    old, new = (
        batch_bytes.by_period(Presence.arriving(fixes), 10, upgraded=upgraded)[10] for upgraded in (False, True)
    )
    assert len(old) == 41 * count and batch_bytes.count(old) == batch_bytes.count(new) == count
    accuracy = batch_bytes.decode([new, old, new]).fixes.accuracy
    assert (np.count_nonzero(accuracy == 9), np.count_nonzero(np.isnan(accuracy))) == (2 * count, count)
