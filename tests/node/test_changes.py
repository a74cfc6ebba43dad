"""Nodes that join and leave, and graphs that change, while fixes flow."""

import asyncio

import numpy as np
import pytest

from dense.core import codec
from dense.events.state import RegionRoutine, TrackingState
from dense.node import records
from dense.traces.formats.routine_file import encode_routine
from dense_components.stream_clustering import StreamClustering
from tests.node.cluster import GRAPH, SECOND_US, Cluster, huddle, one_machine, trace_of

REPLAY = GRAPH.format(clock="replay", ttl_s=5)


async def replay(cluster, trace, changes):
    """Send a trace, a period a second, and start each change at its period without waiting for it."""
    under_way = []
    for number, (end_us, fixes) in enumerate(trace.items()):
        if number in changes:
            await asyncio.gather(*under_way)
            under_way.append(asyncio.create_task(changes[number]()))
        await asyncio.gather(*(cluster.send(fixes.take(slice(start, None, 2))) for start in (0, 1)))
        if number % 3 == 2 or end_us == max(trace):
            await cluster.complete(end_us)
        await asyncio.sleep(cluster.random.random())
    await asyncio.gather(*under_way)
    await cluster.published(max(trace))
    await asyncio.sleep(1)


def packed(periods):
    return list(map(codec.pack, periods))


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_node_grows_into_a_cluster_and_leaves_it(seed, tmp_path):
    cluster, trace = Cluster(seed, tmp_path, 1), trace_of(seed, 20)
    cluster.world.network.delay_s = cluster.world.network.jitter_s = 0.01

    async def join(*names):
        await asyncio.gather(*map(cluster.boot, names))
        cluster.names += names

    async def leave(name):
        await cluster.settled()
        await cluster.stop(name)
        cluster.names.remove(name)

    changes = {
        2: lambda: join("host1"),
        5: lambda: join("host2", "host3"),
        9: lambda: leave("host0"),
        14: lambda: cluster.stop("host1"),
    }

    async def scenario():
        await cluster.start()
        await replay(cluster, trace, changes)

    cluster.world.run(scenario(), limit_s=300)
    assert packed(cluster.periods()) == packed(one_machine(trace, 5 * SECOND_US))


@pytest.mark.parametrize("victim", [1, 2])
def test_a_disk_may_be_lost_while_another_of_three_nodes_is_stopped(victim, tmp_path):
    cluster, trace = Cluster(0, tmp_path, 3), trace_of(0, 9)

    async def mishap():
        await cluster.stop("host0")
        await asyncio.sleep(5)
        cluster.world.host(f"host{victim}").kill(wipe=True)
        await cluster.boot("host0")

    async def scenario():
        await cluster.start()
        await replay(cluster, trace, {4: mishap})

    cluster.world.run(scenario(), limit_s=120)
    assert packed(cluster.periods()) == packed(one_machine(trace, 5 * SECOND_US))


def test_timing_may_change_in_mid_close_and_no_fix_is_lost(tmp_path):
    cluster = Cluster(0, tmp_path, 3)
    cluster.world.network.delay_s = 0.02
    timings = [("3s", 600), ("1s", 300), ("7s", 900), ("2s", 600)]

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        for number, (period, ttl_s) in enumerate(timings):
            await cluster.send(huddle(cluster, range(12 * number, 12 * number + 12)))
            while not any(h.lock.locked() for h in cluster.processes["host0"].node._shard_runner.by_flow.values()):
                await asyncio.sleep(0.005)
            text = GRAPH.format(clock="wall", ttl_s=ttl_s).replace("period: 2s", f"period: {period}")
            await cluster.insist(lambda p, text=text: p.apps.submit(text, {}))
            await asyncio.sleep(8)
        cluster.world.host("host1").kill()
        await asyncio.sleep(8)

    cluster.world.run(scenario(), limit_s=120)
    periods = [period for period in cluster.periods() if period.online]
    assert periods[-1].online == 48 and (np.diff([period.online for period in periods]) >= 0).all()
    assert len({event for period in periods for event in period.sightings.event.tolist()}) == 1
    assert not cluster.changed and not any(len(period.ended) for period in periods)


def learnt_routine():
    state = {"local": RegionRoutine(), "shared": TrackingState()}
    one_machine(trace_of(1, 12, start_us=1_599_000_000 * SECOND_US), 5 * SECOND_US, state)
    return encode_routine(state["routine"])


@pytest.mark.parametrize(
    ("usual", "other"),
    [("dynamic-clustering", "stream-clustering, half_life: 3s"), ("tracking", "tracking, saved_routine: routine")],
)
def test_a_steps_own_state_outlives_restarts_and_failover(usual, other, tmp_path):
    trace, files, outcomes = trace_of(0, 15), {"routine": learnt_routine()}, []

    async def restart(cluster, names, *, wipe=False):
        await cluster.settled()
        for name in names:
            cluster.world.host(name).kill(wipe=wipe)
        await asyncio.sleep(3)
        await asyncio.gather(*map(cluster.boot, names))

    async def scenario(cluster):
        await cluster.start()
        await cluster.insist(lambda p: p.apps.submit(REPLAY.replace(usual, other), files))
        faults = {4: lambda: restart(cluster, cluster.names), 9: lambda: restart(cluster, ["host1"], wipe=True)}
        await replay(cluster, trace, faults if len(cluster.names) > 1 else {})

    for size in (1, 3):
        cluster = Cluster(0, tmp_path / str(size), size)
        cluster.world.run(scenario(cluster), limit_s=300)
        outcomes.append(cluster.periods())
    assert packed(outcomes[0]) == packed(outcomes[1])
    assert any(len(period.sightings) for period in outcomes[0])
    assert packed(outcomes[0]) != packed(one_machine(trace, 5 * SECOND_US))


@pytest.mark.parametrize("size", [1, 3])
def test_a_step_that_keeps_failing_holds_up_only_its_own_application(size, tmp_path, monkeypatch):
    cluster, trace, run = Cluster(0, tmp_path, size), trace_of(0, 9), StreamClustering.run

    def fail_where_a_device_is(self, turn, presence):
        clustered = yield from run(self, turn, presence)
        if turn.end_us > min(trace) and 0 in presence.fixes.device:
            raise ZeroDivisionError("no luck")
        return clustered

    async def scenario():
        await cluster.start()
        text = REPLAY.replace("name: watch", "name: other").replace("dynamic-", "stream-")
        await cluster.insist(lambda p: p.apps.submit(text.replace("gps-ingest", "gps-ingest, stream: watch"), {}))
        await replay(cluster, trace, {})
        return records.find(cluster.world.host("host0").peer.table, "other")

    monkeypatch.setattr(StreamClustering, "run", fail_where_a_device_is)
    other = cluster.world.run(scenario(), limit_s=60)
    assert packed(cluster.periods()) == packed(one_machine(trace, 5 * SECOND_US))
    assert not other.running and other.failure.startswith("stream-clustering failed: ZeroDivisionError: no luck")
