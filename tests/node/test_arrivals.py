"""Nodes find the same arrivals as a replay, whichever of them fails."""

import asyncio
from dataclasses import replace

import pytest

from dense.core import codec
from dense.core.units import DAY_US, HOUR_US, Radius
from dense.events.published import Pattern
from dense.node import records
from dense.node.backup.routine import gather_routine
from dense.node.members import member_lists
from dense.period import StepChain
from dense.replay.detection import to_publish
from dense.replay.periods import ReplayState
from dense.replay.settings import DetectOptions, DetectSettings
from dense.simulate.cabs import Cabs
from tests.node import cluster as nodes
from tests.node.faults import DOWN, NETWORK, torment
from tests.node.test_faults import scatter


@pytest.mark.parametrize(("size", "faulty_periods"), [(1, 0), (3, 12), pytest.param(3, 59, marks=pytest.mark.thorough)])
def test_nodes_find_a_replays_arrivals(size, faulty_periods, tmp_path, monkeypatch):
    graph = nodes.GRAPH.replace("period: 2s", "period: 1h").replace("100m, min_points: 5", "300m, min_points: 10")
    monkeypatch.setattr(nodes, "GRAPH", graph.replace("gps-ingest", "gps-ingest, ids: keep"))
    monkeypatch.setattr("dense.node.intake.backlog.THIN_S", 0)
    monkeypatch.setattr("dense.node.closing.shard_runner.CHECKPOINT_PERIODS", 5)
    cabs, earlier_us = Cabs(devices=100, days=3), 210 * 7 * DAY_US  # than the simulated clocks
    fixes = cabs.fixes(40)
    fixes = replace(fixes, time_us=fixes.time_us - earlier_us)
    ends = range(cabs.start_us - earlier_us + 12 * HOUR_US, cabs.end_us - earlier_us - HOUR_US, HOUR_US)
    trace = {end: fixes.take(slice(*fixes.time_us.searchsorted([end - HOUR_US, end]))) for end in ends}
    cluster = nodes.Cluster(size, tmp_path, size)

    listed = {}

    async def members(process):
        await process.node.peer.commit({})
        return {end_us: each async for end_us, each in member_lists(process.node.peer, "watch", None)}

    async def scenario():
        await cluster.start(ttl_s=1200)
        done, faults = asyncio.Event(), []
        for end_us, due in trace.items():
            if end_us == ends.stop - faulty_periods * HOUR_US:
                faults.append(asyncio.create_task(torment(cluster, done, [*DOWN, *NETWORK], most_victims=1)))
            await scatter(cluster, due)
            await asyncio.sleep(0.4)
            await cluster.complete(end_us)
        await cluster.published(ends[-1])
        done.set()
        assert len(await asyncio.gather(*faults)) == (size > 1)
        listed.update(await cluster.insist(members))
        return await cluster.insist(lambda p: gather_routine(p.node.peer, records.find(p.node.peer.table, "watch")))

    routine = cluster.world.run(scenario(), limit_s=1200)
    settings = DetectSettings(DetectOptions(), Radius(300), 10, HOUR_US, 1200 * 10**6)
    chain, replay = StepChain.of(replace(settings.graph(), auto_tz=True)), ReplayState()
    published = [to_publish(replay.close(chain, end_us, due), members=True) for end_us, due in trace.items()]
    expected = [period for period, _, _ in published]
    for period, _, in_file in published:
        for event in period.sightings.event.tolist():
            on_nodes = listed[period.end_us].devices_of(event)
            assert len(on_nodes) and sorted(on_nodes) == sorted(in_file.device[in_file.event == event])
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, expected))
    assert codec.pack(routine) == codec.pack(replay.learnt(chain))
    assert any(Pattern.ARRIVALS in period.sightings.pattern for period in expected)
