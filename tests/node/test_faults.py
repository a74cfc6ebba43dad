"""Every promise, under seeded faults. `make simulate` runs 1,000 seeds."""

import asyncio
import json
import os
from collections import Counter

import numpy as np
import pytest

from dense.core import codec
from dense.core.fixes import Fixes
from dense.events.published import event_name
from dense.graph.component import RetryLater
from dense.node.closing import journal, shard_runner
from dense.node.intake import writer
from dense.presence.latest import greatest_rows
from dense_components.file import File
from tests.node.cluster import PERIOD_US, SECOND_US, Cluster, crowd, one_machine, trace_of

SEEDS = range(int(os.environ.get("DENSE_SEEDS", 30)))
PERIODS = 16
SINK = "  log: {use: file, input: events, path: events.jsonl}\n"
FIXES_LOST = "fewer fixes were counted than acknowledged"
PERIODS_DIFFER = "the periods differ from one machine's"
RECEIVED = {}  # notices, by cluster


@pytest.fixture(autouse=True)
def frequent_checkpoints_and_a_fickle_receiver(monkeypatch):
    monkeypatch.setattr("dense.node.intake.backlog.THIN_S", 0)

    async def deliver(self, notices, context):
        attempts[context.folder.parent] += 1
        if attempts[context.folder.parent] % 3 == 0:
            raise RetryLater(0.2)
        RECEIVED.setdefault(context.folder.parent, []).extend(notices)

    attempts = Counter()
    monkeypatch.setattr(File, "deliver", deliver)
    monkeypatch.setattr(shard_runner, "CHECKPOINT_PERIODS", 3)
    monkeypatch.setattr(journal, "PART_BYTES", 9000)


async def strike(cluster, victims, kinds):
    """One fault, for a while, and then its repair."""
    world, random = cluster.world, cluster.random
    kind, rest = random.choice(kinds), [name for name in cluster.names if name not in victims]
    for victim in victims:
        host = world.host(victim)
        if kind in ("kill", "wipe"):
            host.kill(wipe=kind == "wipe")
        elif kind == "freeze":
            host.freeze()
        elif kind == "split":
            world.network.split([victim], rest)
        elif kind == "link":
            world.network.split([victim], [random.choice(rest)])
        elif kind in ("mute", "deaf"):
            for other in rest:
                world.network.cut(*((victim, other) if kind == "mute" else (other, victim)))
    await asyncio.sleep(random.choice([0.05, 1, 4, 8]) * (0.5 + random.random()))
    world.network.heal()
    for victim in victims:
        if kind == "freeze":
            world.host(victim).thaw()
        elif not world.host(victim).up:
            cluster.boot(victim)
    if kind == "wipe":
        await cluster.settled()
        await asyncio.sleep(3)  # a second disk may be lost only once the first one's data has two copies again


async def torment(cluster, done, kinds, most_victims):
    random, network = cluster.random, cluster.world.network
    network.delay_s, network.jitter_s = random.choice([(0.001, 0.001), (0.01, 0.02), (0.04, 0.03)])
    network.duplication = random.choice([0, 0.05])
    for name in cluster.names:
        cluster.world.host(name).skew_s = random.uniform(-1, 1) * random.choice([0, 0.2, 3])
    while not done.is_set():
        await asyncio.sleep(random.uniform(0, 2))
        leaders = [name for name in cluster.names if cluster.world.host(name).peer.leading]
        victims = random.sample(cluster.names, random.randint(1, most_victims))
        if leaders and leaders[0] not in victims and random.random() < 0.3:
            victims[0] = leaders[0]
        await strike(cluster, victims, kinds)
        await cluster.settled()


def scatter(cluster, fixes):
    """Send a period's fixes in a few batches, to any nodes, one batch twice."""
    parts = [fixes.take(slice(start, None, 3)) for start in (0, 1, 2, 0)]
    return asyncio.gather(*(cluster.send(part) for part in parts))


def check_events_end_once_and_are_announced(cluster):
    seen, ended = set(), Counter()
    for period in cluster.periods():
        assert not (period.partial and len(period.ended))
        assert not set(period.sightings.event.tolist()) & set(ended)
        seen |= set(period.sightings.event.tolist())
        ended.update(period.ended.tolist())
    assert set(ended) <= seen and set(ended.values()) <= {1}
    notices = RECEIVED.pop(cluster.folder)
    assert {notice["subject"] for notice in notices} == set(map(event_name, seen))
    assert len({json.dumps(notice, sort_keys=True) for notice in notices}) == len({notice["id"] for notice in notices})


def replay_with_one_fault_at_a_time(seed, folder):
    cluster = Cluster(seed, folder, size=[3, 3, 4, 6][seed // 2 % 4])
    trace = trace_of(seed, PERIODS)

    async def scenario():
        await cluster.start(extra=SINK)
        done = asyncio.Event()
        kinds = ["kill", "wipe", "freeze", "split", "mute", "deaf", "link"]
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=1))
        for end_us, fixes in trace.items():
            await scatter(cluster, fixes)
            await asyncio.sleep(cluster.random.uniform(0, 2))
            if cluster.random.random() < 0.7 or end_us == max(trace):
                await cluster.complete(end_us)
        await cluster.published(max(trace))
        done.set()
        await faults
        await asyncio.sleep(5)
        return await cluster.status()

    status = cluster.world.run(scenario(), limit_s=600)
    assert not cluster.changed, "a published period changed"
    sent = sum(len(fixes) + len(fixes.take(slice(0, None, 3))) for fixes in trace.values())
    assert status.tally.accepted >= sent, FIXES_LOST
    expected = one_machine(trace, 5 * SECOND_US)
    assert list(map(codec.pack, cluster.periods())) == list(map(codec.pack, expected)), PERIODS_DIFFER
    check_events_end_once_and_are_announced(cluster)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_replay_gives_one_machines_periods_whichever_node_fails(seed, tmp_path):
    replay_with_one_fault_at_a_time(seed, tmp_path)


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_a_live_stream_loses_no_acknowledged_fix_when_several_nodes_fail_at_once(seed, tmp_path):
    cluster = Cluster(seed, tmp_path, size=[1, 3, 5, 5, 7][seed % 5])
    rng, acknowledged = np.random.default_rng(seed), []

    async def report(number):
        fixes = crowd(rng, number, round(cluster.world.now() * SECOND_US))
        witnesses = Fixes.of(
            device=-1 - 9 * number - np.arange(9), time_us=fixes.time_us[:9], lat=fixes.lat[:9], lon=fixes.lon[-9:]
        )
        fixes = Fixes.concat([fixes, witnesses])
        await scatter(cluster, fixes)
        acknowledged.append(fixes)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=3600, extra=SINK)
        done, reports = asyncio.Event(), []
        kinds = ["kill", "freeze", "split", "mute", "deaf"]
        faults = asyncio.create_task(torment(cluster, done, kinds, most_victims=min(len(cluster.names), 3)))
        for number in range(PERIODS):
            reports.append(asyncio.create_task(report(number)))
            await asyncio.sleep(2)
        done.set()
        await asyncio.gather(faults, *reports)
        until_us = (cluster.world.now() + 8) * SECOND_US
        while ((await cluster.status()).end_us or 0) < until_us:
            await asyncio.sleep(1)
        last = cluster.periods()[-1]
        await asyncio.sleep(5)
        cluster.world.network.duplication = 0
        while any(h.lock.locked() for p in cluster.processes.values() for h in p.node._shard_runner.holdings.values()):
            await asyncio.sleep(0.01)
        return last, cluster.present()

    last, present = cluster.world.run(scenario(), limit_s=600)
    sent = Fixes.concat(acknowledged)
    expected = sent.take(greatest_rows(sent))
    for column in ("device", "time_us", "lat", "lon"):
        found, wanted = (getattr(fixes, column)[np.argsort(fixes.device)] for fixes in (present, expected))
        np.testing.assert_array_equal(found, wanted)
    assert not cluster.changed and not last.partial and last.online == len(expected)
    assert set(np.diff([period.end_us for period in cluster.periods() if period.online])) == {PERIOD_US}
    check_events_end_once_and_are_announced(cluster)


def test_the_simulation_catches_a_node_that_acknowledges_without_its_standby(tmp_path, monkeypatch):
    async def keep_nothing(self, copy):
        pass

    with monkeypatch.context() as planted:
        planted.setattr(writer.Intake, "_keep", keep_nothing)
        with pytest.raises(AssertionError, match=f"^({FIXES_LOST}|{PERIODS_DIFFER})"):
            for seed in range(30):
                replay_with_one_fault_at_a_time(seed, tmp_path / str(seed))
    replay_with_one_fault_at_a_time(seed, tmp_path / "mended")  # the same seed passes without the bug
