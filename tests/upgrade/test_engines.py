"""Simulated nodes that meet another engine, its journals or its stored values."""

import asyncio

import msgpack
import numpy as np
import pytest

from dense.core import codec
from dense.core.errors import NewerFormat
from dense.core.fixes import Fixes
from dense.node import roster
from dense.node.closing.orders import read_progress
from dense.node.flow import FLOWS
from dense_components.clustering import DynamicClustering
from dense_components.sampling import KSampling
from dense_components.tracking import EventTracking
from tests.node.cluster import SECOND_US, Cluster, one_machine, small_crowds_spread, trace_of  # noqa: F401

TTL_US = 5 * SECOND_US


async def publish(cluster, trace, ends):
    for end_us in ends:
        await asyncio.gather(*(cluster.send(trace[end_us].take(slice(start, None, 2))) for start in (0, 1)))
    await cluster.complete(ends[-1])
    await cluster.published(ends[-1])
    await asyncio.sleep(1)


async def crash_all(cluster):
    for name in cluster.names:
        cluster.world.host(name).kill()
    await asyncio.gather(*map(cluster.boot, cluster.names))
    await cluster.settled()


def add_rounds(monkeypatch, step):
    run = step.run

    def with_a_last_round(self, context, *inputs):
        output = yield from run(self, context, *inputs)
        yield from context.region.broadcast(0)
        return output

    monkeypatch.setattr(step, "run", with_a_last_round)


def by_device(fixes):
    return codec.pack(fixes.take(np.argsort(fixes.device)))


@pytest.mark.parametrize("size", [1, 3, 4])
def test_presence_and_events_outlast_a_crash_and_an_engine_with_other_rounds(size, tmp_path, monkeypatch):
    cluster, trace = Cluster(size, tmp_path, size), trace_of(size, 12)
    ends = list(trace)
    for number, end_us in enumerate(ends):  # a convoy whose members alone tell that it is the same
        lat, lon = np.full(8, 46 + number / 50), 90 + np.arange(8) * 1e-5
        convoy = Fixes.of(device=np.arange(8) + 1, time_us=np.full(8, end_us - 1), lat=lat, lon=lon)
        trace[end_us] = Fixes.concat([trace[end_us], convoy])

    async def scenario():
        await cluster.start()
        await publish(cluster, trace, ends[:6])
        before = by_device(cluster.present())
        monkeypatch.setattr(roster, "ENGINE", roster.ENGINE + 1)
        add_rounds(monkeypatch, DynamicClustering)
        await crash_all(cluster)
        for name in cluster.names:
            runner = cluster.processes[name].node._shard_runner
            for flow, shard in shards_of(name):
                await cluster.world.host(name).run(runner._load(flow, shard))
        assert by_device(cluster.present()) == before
        await publish(cluster, trace, ends[6:9])
        await crash_all(cluster)  # the journals now hold records of both engines
        await publish(cluster, trace, ends[9:])

    def shards_of(name):
        peer = cluster.world.host(name).peer
        (flow,) = cluster.processes[name].node.catalog.programs
        leader = next(host.peer for host in map(cluster.world.host, cluster.names) if host.peer.leading)
        return [(flow, shard) for shard in read_progress(leader, flow).shards if shard.keepers[0] == peer.id]

    cluster.world.run(scenario(), limit_s=300)
    found, expected = cluster.periods(), one_machine(trace, TTL_US)
    assert [period.online for period in found] == [period.online for period in expected]
    assert [period.sightings.event.tolist() for period in found] == [one.sightings.event.tolist() for one in expected]


@pytest.mark.parametrize("step", [EventTracking, KSampling])
@pytest.mark.parametrize("change", ["a round more", "a round fewer"])
def test_a_journal_that_replays_differently_under_the_same_engine_is_refused(change, step, tmp_path, monkeypatch):
    cluster, trace = Cluster(0, tmp_path, 1), trace_of(0, 4)
    ends = list(trace)

    async def scenario():
        if change == "a round fewer":
            add_rounds(monkeypatch, step)
        await cluster.start()
        await publish(cluster, trace, ends[:3])
        monkeypatch.undo()
        if change == "a round more":
            add_rounds(monkeypatch, step)
        await crash_all(cluster)
        await cluster.complete(ends[3])
        await asyncio.sleep(10)
        return await cluster.status()

    status = cluster.world.run(scenario(), limit_s=300)
    assert status.end_us == ends[2] and "does not replay as it was recorded" in status.error


def test_periods_wait_beside_a_newer_engine_and_go_on_without_it(tmp_path, caplog):
    cluster, trace = Cluster(0, tmp_path, 3), trace_of(0, 6)
    ends = list(trace)

    async def scenario():
        await cluster.start()
        await publish(cluster, trace, ends[:3])
        joining = cluster.boot("newer")
        cluster.world.host("newer").peer.info["engine"] = roster.ENGINE + 1
        await joining
        publishing = asyncio.create_task(publish(cluster, trace, ends[3:]))
        await asyncio.sleep(20)
        status = await cluster.status()
        assert status.end_us == ends[2] and roster.UPGRADE_WAIT in status.error
        assert status.tally.accepted == sum(map(len, trace.values()))
        cluster.world.host("newer").kill()
        await publishing

    cluster.world.run(scenario(), limit_s=300)
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, one_machine(trace, TTL_US)))
    assert caplog.text.count(roster.UPGRADE_WAIT) == 1


@pytest.mark.parametrize(
    ("change", "unknown"),
    [
        (lambda flow: flow.update(colour="red"), "the field 'colour'"),
        (lambda flow: flow["steps"][0].update({"\0": "runtime.Novelty"}), "the stored class 'runtime.Novelty'"),
        (lambda flow: flow["steps"][0].update(use="novelty"), "the step novelty"),
        (lambda flow: flow["steps"][0]["settings"].update(colour="red"), "this use of the setting colour"),
    ],
)
def test_a_flow_from_a_newer_version_is_named_as_the_reason(change, unknown, tmp_path):
    cluster, trace = Cluster(0, tmp_path, 1), trace_of(0, 2)

    async def scenario():
        await cluster.start()
        host = cluster.world.host(cluster.names[0])
        ((key, packed),) = host.peer.table.scan(FLOWS)
        change(flow := msgpack.unpackb(packed))
        await cluster.send(trace[min(trace)])
        await host.run(host.peer.commit({key: msgpack.packb(flow)}))
        if not host.peer.aside:
            await cluster.complete(min(trace))
            await asyncio.sleep(10)
        reason = host.peer.aside or (await cluster.status()).error
        await asyncio.sleep(30)
        await host.run(host.peer.commit({key: packed}))
        await publish(cluster, trace, [max(trace)])
        return reason

    assert f"does not know {unknown}" in cluster.world.run(scenario(), limit_s=300)
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, one_machine(trace, TTL_US)))


def test_a_value_that_lacks_a_field_is_not_taken_for_a_newer_one():
    with pytest.raises(NewerFormat, match="Upgrade it"):
        codec.unpack(msgpack.packb({"\0": "runtime.Account", "colour": "red"}))
    with pytest.raises(TypeError):
        codec.unpack(msgpack.packb({"\0": "runtime.Shard"}))
