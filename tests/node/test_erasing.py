"""Forgetting a device while nodes fail. tests/web/test_erasing.py searches real files for it."""

import asyncio
import os
from functools import partial

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import Fixes
from dense.core.units import HOUR_US
from dense.node import members
from dense.node.closing import crew, journal, shard_runner
from dense.node.records import lookup
from dense.presence.forgotten import Forgotten, tag_of
from tests.node.cluster import GRAPH, PERIOD_US, SECOND_US, START_US, Cluster, huddle, one_machine, trace_of
from tests.node.faults import DOWN, NETWORK, SICKNESS, torment

SEEDS = range(int(os.environ.get("DENSE_SEEDS", 15)) // 15)
VICTIM = 3 * 0x123456789ABCDF  # one of the gathering


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(shard_runner, "CHECKPOINT_PERIODS", 3)
    monkeypatch.setattr(journal, "PART_BYTES", 9000)


async def start_keeping_ids(cluster, clock, ttl_s):
    await cluster.start(clock=clock, ttl_s=ttl_s)
    text = GRAPH.format(clock=clock, ttl_s=ttl_s).replace("gps-ingest", "gps-ingest, ids: keep")
    await cluster.insist(lambda process: process.apps.submit(text, {}))
    await asyncio.sleep(1)


def send(cluster, fixes):
    named = [(device, f"bus-{device:016x}") for device in fixes.device.tolist()]
    return cluster.insist(lambda process: process.node.intake.accept("watch", fixes, ids=lambda: named))


async def erased(cluster, number, until="done"):
    async def ask(process):
        return process.node.forgetting.status("watch", number)

    while not (status := await cluster.insist(ask))["done"] and (until == "done" or status["working"]):
        await asyncio.sleep(0.5)
    return status


def holders(cluster, device, fixes):
    """The hosts whose databases have the device's key, its id or one of its latitudes, in a free page too."""
    traces = [
        np.int64(device).tobytes(),
        b"bus-%016x" % device,
        *map(np.float64.tobytes, fixes.lat[fixes.device == device]),
    ]
    disks = {name: cluster.world.host(name).disk for name in cluster.names}
    images = {
        name: b"".join(disk.connect(each).serialize() for each in ("flows", "overlay")) for name, disk in disks.items()
    }
    return [name for name, image in images.items() if any(trace in image for trace in traces)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("per_node", [2, crew.DEVICES_PER_NODE])
def test_a_device_is_erased_and_the_others_periods_stay_exact_whichever_node_fails(
    seed, per_node, tmp_path, monkeypatch
):
    monkeypatch.setattr(crew, "DEVICES_PER_NODE", per_node)
    cluster, trace = Cluster(seed, tmp_path, size=[3, 4, 6][seed % 3]), trace_of(seed, 12)
    ends, everything = list(trace), Fixes.concat(list(trace.values()))
    cut_us = ends[5]

    async def scenario():
        await start_keeping_ids(cluster, "replay", ttl_s=5)
        done = asyncio.Event()
        kinds = [*DOWN, *NETWORK, *SICKNESS, "wipe", "rollback", "link"]
        for end_us in ends[:8]:  # the last two wait in batches
            await send(cluster, trace[end_us])
        assert holders(cluster, VICTIM, everything)
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=1))
        await cluster.complete(cut_us)
        await cluster.published(cut_us)
        await asyncio.sleep(cluster.random.uniform(0, 2))
        number = await cluster.insist(lambda process: process.node.forgetting.forget("watch", [VICTIM]))
        await asyncio.sleep(cluster.random.uniform(0, 2))
        await erased(cluster, number, until="the running nodes are done")
        for end_us in ends[6:]:
            await send(cluster, trace[end_us])
            await asyncio.sleep(cluster.random.uniform(0, 2))
            await cluster.complete(end_us)
        await cluster.published(ends[-1])
        done.set()
        await faults
        await asyncio.sleep(5)
        for node, member in list(cluster.world.host("host0").peer.members.items()):
            if not member.alive:  # its disk was lost
                await cluster.insist(lambda process, node=node: process.node.peer.retire(node))
        number = max(number, cluster.processes["host0"].node.catalog.erasures.last)  # a retry may have replaced it
        assert (await erased(cluster, number))["seen"]
        assert not holders(cluster, VICTIM, everything) and holders(cluster, 4 * VICTIM // 3, everything)

        async def lists(process):
            peer, app = process.node.peer, lookup(process.node.peer.table, "watch")
            await peer.commit({})
            found = {end_us: each async for end_us, each in members.member_lists(peer, "watch", None)}
            devices = np.unique(np.concatenate([each.device for each in found.values()]))
            return found, devices, await members.ids_of(peer, app, devices, ends[0], ends[-1])

        return await cluster.insist(lists)

    lists, devices, ids = cluster.world.run(scenario(), limit_s=900)
    before = one_machine(trace, 5 * SECOND_US)[:6]
    gone = Fixes.of(device=[VICTIM], time_us=[cut_us], lat=[np.inf], lon=[np.inf])  # as if it had left
    rest = {end: each.take(each.device != VICTIM) if end > cut_us else each for end, each in trace.items()}
    rest[cut_us + PERIOD_US] = Fixes.concat([rest[cut_us + PERIOD_US], gone])
    expected = one_machine(rest, 5 * SECOND_US)
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, before + expected[6:]))
    for period in expected[6:]:
        sizes = [len(lists[period.end_us].devices_of(event)) for event in period.sightings.event.tolist()]
        assert sizes == period.sightings.size.tolist()
    assert len(devices) > 20 and ids == {device: f"bus-{device:016x}" for device in devices.tolist()}


def test_regions_whose_two_nodes_were_away_are_erased_when_they_return(tmp_path):
    cluster = Cluster(1, tmp_path, size=5)
    devices = [(number + 1) * 0x123456789ABCDF for number in range(12)]

    async def scenario():
        await start_keeping_ids(cluster, "wall", ttl_s=3600)
        await send(cluster, fixes := huddle(cluster, devices, lat=45.00012345))
        await asyncio.sleep(6)
        (region,) = {(each.owner, each.standby) for each in (await cluster.status()).regions}
        away = [name for name in cluster.names if cluster.world.host(name).peer.id in region]
        for name in away:
            cluster.world.host(name).kill()
        await asyncio.sleep(10)
        number = await cluster.insist(lambda process: process.node.forgetting.forget("watch", [VICTIM]))
        status = await erased(cluster, number, until="the running nodes are done")
        nobody = fixes.take(slice(0))
        assert not status["done"] and len(status["pending"]) == 2 and holders(cluster, VICTIM, nobody) == away
        for name in away:  # one at a time, so that the first copies its journal to a node that has been wiped
            await cluster.boot(name)
            await asyncio.sleep(10)
        await erased(cluster, number)
        assert (await send(cluster, fixes)).dropped == {"forgotten": 1}
        await asyncio.sleep(6)
        assert not holders(cluster, VICTIM, nobody) and cluster.periods()[-1].online == 11

    cluster.world.run(scenario(), limit_s=900)


def test_a_fix_dated_ahead_is_erased_too_and_a_later_one_starts_afresh(tmp_path):
    cluster = Cluster(1, tmp_path, size=1)

    async def scenario():
        await start_keeping_ids(cluster, "wall", ttl_s=3600)
        ahead = huddle(cluster, [VICTIM], lat=45.00012345)
        ahead.time_us[:] += 10 * SECOND_US
        await send(cluster, ahead)
        await erased(cluster, await cluster.insist(lambda process: process.node.forgetting.forget("watch", [VICTIM])))
        assert (await send(cluster, ahead)).dropped == {"forgotten": 1}
        await asyncio.sleep(14)
        assert not holders(cluster, VICTIM, ahead) and not any(period.online for period in cluster.periods())
        await send(cluster, huddle(cluster, [VICTIM]))
        await asyncio.sleep(4)
        assert cluster.periods()[-1].online == 1

    cluster.world.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_devices_are_erased_from_a_live_stream_while_several_nodes_fail_at_once(seed, tmp_path):
    cluster = Cluster(seed, tmp_path, size=[5, 3, 1, 7][seed % 4])
    devices = [(number + 1) * 0x123456789ABCDF for number in range(20)]
    victims, sent = devices[:6], []

    async def forget(process, device):
        return await process.node.forgetting.forget("watch", [device])

    async def scenario():
        await start_keeping_ids(cluster, "wall", ttl_s=3600)
        done, kinds = asyncio.Event(), [*DOWN, *NETWORK, "full", "hung"]
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=min(len(cluster.names), 3)))
        for count, victim in enumerate(victims):
            sent.append(huddle(cluster, devices[count:]))
            sent[-1].lat[:] += np.random.default_rng(count).normal(0, 1e-4, len(sent[-1]))
            await send(cluster, sent[-1])
            await asyncio.sleep(cluster.random.uniform(0, 4))
            number = await cluster.insist(partial(forget, device=victim))
            await send(cluster, sent[-1])
        done.set()
        await faults
        await asyncio.sleep(10)
        await erased(cluster, number)
        assert not [host for victim in victims for host in holders(cluster, victim, Fixes.concat(sent))]
        assert cluster.periods()[-1].online == len(devices) - len(victims)

    cluster.world.run(scenario(), limit_s=900)


def test_a_crowd_that_erases_itself_at_once_shares_its_commits(tmp_path):
    cluster, devices = Cluster(1, tmp_path, size=3), list(range(1, 301))

    def forget(device):
        return cluster.insist(lambda process: process.node.forgetting.forget("watch", [device], by_itself=True))

    async def scenario():
        await cluster.start(clock="wall", ttl_s=3600)
        await send(cluster, huddle(cluster, [0, *devices]))
        replica = cluster.world.host("host0").peer.replica
        before = replica.position.at
        numbers = await asyncio.gather(*map(forget, devices))
        assert sorted(numbers) == devices and replica.position.at - before < 30
        assert (await erased(cluster, max(numbers)))["seen"]
        await asyncio.sleep(4)
        assert cluster.periods()[-1].online == 1

    cluster.world.run(scenario())


def test_erasures_without_end_leave_the_disk_to_the_periods(tmp_path):
    cluster, rewrites = Cluster(1, tmp_path, size=1), []

    async def scenario():
        await cluster.start(clock="replay")
        peer = cluster.world.host("host0").peer

        async def slow_wipe(wipe=peer.wipe):
            rewrites.append(await asyncio.sleep(4))
            return await wipe()

        peer.wipe = slow_wipe
        for device in range(60):
            number = await cluster.insist(lambda process, one=device: process.node.forgetting.forget("watch", [one]))
            await asyncio.sleep(2)
        versions = cluster.world.host("host0").disk.connect("flows").execute("SELECT DISTINCT version FROM journal")
        assert len(rewrites) == 3 and len(versions.fetchall()) == 1
        await erased(cluster, number)

    cluster.world.run(scenario())


def test_erasures_go_on_while_a_step_keeps_failing(tmp_path, monkeypatch):
    cluster = Cluster(1, tmp_path, size=1)

    async def scenario():
        await cluster.start(clock="wall")
        monkeypatch.setattr("dense_components.clustering.DynamicClustering.run", lambda *_: 1 / 0)
        for device in range(2):
            await asyncio.sleep(3)
            number = await cluster.insist(lambda process, one=device: process.node.forgetting.forget("watch", [one]))
            await erased(cluster, number)
        assert "ZeroDivisionError" in (await cluster.status()).error

    cluster.world.run(scenario(), limit_s=60)


def test_a_former_leaders_late_rewrite_puts_no_device_back_in_the_table_or_the_log(tmp_path):
    cluster = Cluster(1, tmp_path, size=3)

    async def scenario():
        await start_keeping_ids(cluster, "wall", ttl_s=3600)
        await send(cluster, fixes := huddle(cluster, [VICTIM, *range(11)]))
        await asyncio.sleep(4)
        table = cluster.world.host("host0").peer.table
        page, other = table.scan("w/"), Forgotten({tag_of(5): 0})
        await erased(cluster, await cluster.insist(lambda process: process.node.forgetting.forget("watch", [VICTIM])))
        await cluster.insist(lambda process: process.apps._clearing._rewrite(page, "watch", other), "host0")
        assert not holders(cluster, VICTIM, fixes.take(slice(0)))
        assert set(codec.unpack(table.get(page[0][0])).device) == set(fixes.device) - {VICTIM, 5}

    cluster.world.run(scenario())


@pytest.mark.parametrize("use", ["stream-clustering", "rtdbstream"])
def test_a_summary_is_learnt_again_without_the_device(use, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.node.cluster.GRAPH", GRAPH.replace("dynamic-clustering", use))

    def summaries_after_erasing(victims_lat):
        cluster = Cluster(1, tmp_path, size=1)

        async def scenario():
            await cluster.start(ttl_s=60)
            fixes = huddle(cluster, [VICTIM, *range(11)])
            fixes.time_us[:], fixes.lat[0] = START_US, victims_lat
            await cluster.send(fixes)
            await cluster.complete(START_US + PERIOD_US)
            await cluster.published(START_US + PERIOD_US)
            await erased(cluster, await cluster.insist(lambda p: p.node.forgetting.forget("watch", [VICTIM])))
            await cluster.complete(START_US + 2 * PERIOD_US)
            await cluster.published(START_US + 2 * PERIOD_US)
            (flow,) = cluster.processes["host0"].node._shard_runner.by_flow.values()
            (shard,) = flow.shards.values()
            assert cluster.periods()[-1].sightings.size.tolist() == [11]
            return [codec.pack(shard.state.local[key]) for key in shard.program.chain.summaries]

        return cluster.world.run(scenario())

    assert summaries_after_erasing(45.0001) == summaries_after_erasing(46.0)


def test_members_and_ids_go_with_the_periods_that_need_them(tmp_path):
    cluster = Cluster(1, tmp_path, size=1)
    text = GRAPH.replace("period: 2s", "period: 1h\nkeep_size: 20KB").replace("gps-ingest", "gps-ingest, ids: keep")

    async def scenario():
        await cluster.boot("host0")
        await cluster.insist(lambda process: process.apps.submit(text.format(clock="replay", ttl_s=3600), {}))
        for hour in range(96):
            fixes = huddle(cluster, [*range(11), 100 + hour // 24])
            fixes.time_us[:] = START_US + hour * HOUR_US
            await send(cluster, fixes)
        await cluster.complete(START_US + 96 * HOUR_US)
        await asyncio.sleep(20)
        table = cluster.world.host("host0").peer.table
        assert [key[1:] for key, _ in table.scan("w/")] == [key[1:] for key, _ in table.scan("p/")]
        listed, named = (
            {device for _, packed in table.scan(prefix) for device in codec.unpack(packed).device.tolist()}
            for prefix in ("w/", "i/")
        )
        assert 103 in listed and listed <= named and 100 not in named

    cluster.world.run(scenario())
