"""Which nodes a flow gets, and what follows its fixes there."""

import asyncio
from collections import Counter
from functools import partial
from random import Random

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import Fixes
from dense.node.assignments import balanced
from dense.node.backup.recovering import recover_disk
from dense.node.closing import crew, shard_runner
from dense.node.intake import batches
from dense.node.intake.writer import Intake
from dense.node.records import IDS
from tests.node.cluster import GRAPH, PERIOD_US, SECOND_US, Cluster, huddle, one_machine, trace_of
from tests.node.faults import inflict


@pytest.fixture(autouse=True)
def twenty_devices_per_node(monkeypatch, small_crowds_spread):
    monkeypatch.setattr(crew, "DEVICES_PER_NODE", 20)


def id_of(cluster, name):
    return cluster.processes[name].node.peer.id


async def waiting_fixes(cluster):
    """Count the stored fixes on each host that has any."""
    counts = Counter()
    for name in cluster.names:
        node = cluster.processes[name].node
        for flow in node.catalog.programs:
            counts[name] += await cluster.world.host(name).run(node._store.run(batches.backlog, flow))
    return +counts


def test_flows_are_shared_evenly_and_few_move():
    flows = [f"flow{number}" for number in range(12)]
    first = balanced(flows, {}, {"a": 3, "b": 0, "c": 0})
    assert Counter(first.values()) == {"a": 2, "b": 5, "c": 5}
    assert balanced(flows, first, {"a": 3, "b": 0, "c": 0}) == first
    joined = balanced(flows, first, {"a": 3, "b": 0, "c": 0, "d": 0})
    assert [joined[flow] for flow in flows if joined[flow] != first[flow]] == ["d"] * 3
    left = balanced(flows, joined, {"a": 3, "c": 0, "d": 0})
    assert {joined[flow] for flow in flows if left[flow] != joined[flow]} == {"b"}
    assert balanced(flows, first, {}) == {}


def test_small_flows_close_on_their_own_nodes_wherever_fixes_arrive_and_on_nodes_that_hold_no_log(
    tmp_path, monkeypatch
):
    cluster, streams, orders = Cluster(0, tmp_path, 4), ["watch", "side1", "side2", "side3"], []
    close = shard_runner.ShardRunner._close
    monkeypatch.setattr(shard_runner.ShardRunner, "_close", lambda *args: orders.append(args[1]) or close(*args))

    async def scenario():
        await cluster.start(clock="wall", ttl_s=60)
        for stream in streams[1:]:
            await cluster.submit_side(stream, clock="wall", ttl_s=60)
        await asyncio.sleep(1)
        for number, name in enumerate(cluster.names):
            for stream in streams:
                await cluster.send(huddle(cluster, range(3 * number, 3 * number + 3)), name, only=True, stream=stream)
        await asyncio.sleep(6)
        assert not await waiting_fixes(cluster)
        assert not all(cluster.processes[name].node.peer.holds_all for name in cluster.names)
        return [await cluster.status(stream) for stream in streams]

    statuses = cluster.world.run(scenario(), limit_s=100)
    assert sorted(each for status in statuses for each in status.devices.items()) == sorted(
        (id_of(cluster, name), 12) for name in cluster.names
    )
    assert orders and all(list(order.incarnations) == [order.coordinator] for order in orders)


def test_a_flow_grows_to_where_its_fixes_arrive_and_shrinks_again_with_the_same_results(tmp_path):
    cluster, trace, nodes = Cluster(0, tmp_path, 5), trace_of(0, 20), []
    trace = {end: fixes.take(slice(None if 2 <= n < 8 else 5)) for n, (end, fixes) in enumerate(trace.items())}

    async def scenario():
        await cluster.start()
        for end_us, fixes in trace.items():
            for half, name in enumerate(cluster.names[3:]):
                await cluster.send(fixes.take(slice(half, None, 2)), name, only=True)
            await cluster.complete(end_us)
            await cluster.published(end_us)
            nodes.append(set((await cluster.status()).devices))
        await asyncio.sleep(1)
        assert not await waiting_fixes(cluster)

    cluster.world.run(scenario(), limit_s=100)
    first, _, _, *entered = (id_of(cluster, name) for name in cluster.names)
    assert nodes[1] == nodes[-1] == {first} and nodes[7] == {first, *entered}
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, one_machine(trace, 5 * SECOND_US)))


def test_a_small_flow_gets_the_node_that_serves_its_area_and_no_other(tmp_path):
    cluster, infos = Cluster(0, tmp_path, 4), [{}, {"serves": [0, 0, 1, 1]}, {"serves": [89, 44, 91, 46]}, {}]

    async def scenario():
        await cluster.start(infos=infos)
        await cluster.send(fixes := huddle(cluster))
        await cluster.complete(until_us := int(fixes.time_us[0]) + PERIOD_US)
        await cluster.published(until_us)
        return await cluster.status()

    status = cluster.world.run(scenario(), limit_s=100)
    assert status.devices == {id_of(cluster, "host0"): 0, id_of(cluster, "host2"): 12}


def test_a_batch_counts_once_and_a_stranger_is_known_after_the_flow_has_moved(tmp_path):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=60)
        await asyncio.sleep(1)
        await cluster.send(fixes := huddle(cluster), "host4", only=True)
        assert sorted((await waiting_fixes(cluster)).values()) == [12, 12]
        for _ in range(2):
            await asyncio.sleep(3)
            (coordinator,) = cluster.coordinators("host4")
            await cluster.stop(coordinator)
            await asyncio.sleep(3)
            await cluster.send(fixes)
            await cluster.boot(coordinator)
            await cluster.settled()
        await asyncio.sleep(3)
        status = await cluster.status()
        absent = await cluster.insist(lambda p: p.node.roll_call.find_absent(status.flow, np.array([3, 99])))
        return status, absent

    status, absent = cluster.world.run(scenario(), limit_s=100)
    assert (status.tally.accepted, status.online, absent.tolist()) == (12, 12, [99])


@pytest.mark.parametrize("clock", ["replay", "wall"])
def test_fixes_that_the_flows_node_has_no_room_for_stay_where_they_arrived_and_count(tmp_path, clock):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        await cluster.start(clock=clock, ttl_s=60)
        await asyncio.sleep(1)
        await inflict(cluster, "crowded", "host0", [])
        await cluster.send(fixes := huddle(cluster), "host4", only=True)
        assert "host4" in await waiting_fixes(cluster)
        if clock == "replay":
            await cluster.complete(int(fixes.time_us[0]) + PERIOD_US)
        await asyncio.sleep(3)
        assert (await cluster.status()).online == 12 and not await waiting_fixes(cluster)

    cluster.world.run(scenario(), limit_s=100)


def test_a_forwarded_write_keeps_its_selection_its_ids_and_its_reasons(tmp_path):
    cluster = Cluster(0, tmp_path, 3)
    text = GRAPH.format(clock="wall", ttl_s=60).replace("gps-ingest", "gps-ingest, ids: keep, where: lat > 40")

    async def scenario():
        await cluster.form()
        await cluster.insist(lambda p: p.apps.submit(text, {}))
        await asyncio.sleep(1)
        fixes = Fixes.concat([huddle(cluster), huddle(cluster, range(12, 15), lat=30.0)])
        names = [(device, f"cab {device}") for device in range(15)]
        sending = partial(Intake.accept, stream="watch", fixes=fixes, dropped={"malformed": 1}, ids=lambda: names)
        tally = await cluster.insist(lambda p: sending(p.node.intake), "host2", only=True)
        assert cluster.processes["host2"].node.owner("watch", 45, 90) == id_of(cluster, "host0")
        return tally, b"".join(packed for _, packed in cluster.processes["host0"].node.peer.table.scan(IDS))

    tally, kept = cluster.world.run(scenario(), limit_s=100)
    assert (tally.accepted, tally.dropped) == (12, {"filtered": 3, "malformed": 1})
    assert b"cab 11" in kept and b"cab 12" not in kept


def test_a_small_flow_skips_no_period_around_the_absence_of_both_its_keepers(tmp_path):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(5)
        (region,) = (await cluster.status()).regions
        keepers = [name for name in cluster.names if id_of(cluster, name) in (region.owner, region.standby)]
        for victims in (keepers, cluster.names):  # the second time, periods wait and must then catch up
            for name in victims:
                cluster.world.host(name).kill()
            await asyncio.sleep(12)
        await asyncio.gather(*map(cluster.boot, cluster.names))
        await asyncio.sleep(10)

    cluster.world.run(scenario(), limit_s=100)
    periods = cluster.periods()
    assert set(np.diff([period.end_us for period in periods])) == {PERIOD_US}
    assert {(period.online, period.partial) for period in periods[1:]} == {(12, False), (0, True)}
    assert not periods[-1].partial and not any(len(period.ended) for period in periods)


def test_a_node_that_was_cut_off_in_mid_period_and_is_needed_no_more_gives_that_period_up(tmp_path):
    cluster = Cluster(2, tmp_path, 5)

    def is_closing(name):
        return any(here.lock.locked() for here in cluster.processes[name].node._shard_runner.by_flow.values())

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await asyncio.sleep(1)
        await cluster.send(huddle(cluster, range(30)), "host0", only=True)
        await asyncio.sleep(8)
        status = await cluster.status()
        (victim,) = (name for name in cluster.names[1:] if id_of(cluster, name) in status.devices)
        while not is_closing(victim):
            await asyncio.sleep(0.0005)
        await asyncio.sleep(0.006)
        cluster.world.host("host0").freeze()  # so that the victim has sent all it can, and only waits
        await asyncio.sleep(0.1)
        await inflict(cluster, "split", victim, [name for name in cluster.names if name != victim])
        cluster.world.host("host0").thaw()
        await asyncio.sleep(6)
        assert is_closing(victim)
        cluster.world.network.heal()
        await asyncio.sleep(6.5)
        assert id_of(cluster, victim) not in (await cluster.status()).devices
        return await cluster.insist(lambda p: p.node.roll_call.find_absent(status.flow, np.array([3, 99])))

    assert cluster.world.run(scenario(), limit_s=100).tolist() == [99]


def test_a_node_outside_the_crew_knows_which_of_its_strays_are_late_or_expired(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=6)
        await asyncio.sleep(4)
        await cluster.boot("host1")  # so that a route tells every node how far the flow has got
        await cluster.settled()
        sent = []
        for _ in range(2):
            await asyncio.sleep(3)
            sent.append(huddle(cluster))
            await asyncio.sleep(3)
        await inflict(cluster, "crowded", "host0", [])
        return await asyncio.gather(*(cluster.send(Fixes.concat(sent), name, only=True) for name in cluster.names))

    for tally in cluster.world.run(scenario(), limit_s=100):
        assert (tally.accepted, tally.late, tally.dropped) == (12, 12, {"expired": 12})


def test_recovering_from_a_folder_that_lacks_a_small_flow_names_those_that_have_it(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(5)
        (region,) = (await cluster.status()).regions
        (survivor,) = (name for name in cluster.names if id_of(cluster, name) not in (region.owner, region.standby))
        for name in cluster.names:
            cluster.world.host(name).kill()
        notes = recover_disk(cluster.world.host(survivor).disk, Random(0))
        assert f"were kept by node {region.owner} or {region.standby}." in notes[1]
        await cluster.boot(survivor)
        await cluster.send(huddle(cluster, range(7)), survivor, only=True)
        await asyncio.sleep(4)

    cluster.world.run(scenario(), limit_s=100)
    assert cluster.periods()[-1].online == 7 and not cluster.periods()[-1].partial
