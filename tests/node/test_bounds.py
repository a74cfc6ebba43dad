"""Journals, memory and catching up stay bounded, whatever keeps happening."""

import asyncio
import sqlite3

import pytest

from dense.core.fixes import Fixes
from dense.node.closing import journal, shard_runner
from tests.node.cluster import PERIOD_US, SECOND_US, START_US, Cluster, huddle, trace_of


async def journal_lengths(cluster):
    """The number of versions of each shard, on each node."""
    query = "SELECT count(DISTINCT version) FROM journal GROUP BY shard"
    lengths = []
    for name in cluster.names:
        lengths += await cluster.insist(lambda p: p.node._store.run(lambda db: db.execute(query).fetchall()), name)
    return [length for (length,) in lengths]


@pytest.mark.parametrize("size", [1, 3])
def test_a_journal_is_checkpointed_though_periods_close_back_to_back(tmp_path, monkeypatch, size):
    monkeypatch.setattr(shard_runner, "CHECKPOINT_PERIODS", 5)
    cluster, trace, lengths = Cluster(0, tmp_path, size), trace_of(0, 30), []

    async def scenario():
        await cluster.start()
        await cluster.send(Fixes.concat(list(trace.values())))
        await cluster.complete(max(trace))
        while len(cluster.results) < len(trace):
            lengths.extend(await journal_lengths(cluster))
            await asyncio.sleep(0.001)

    cluster.world.run(scenario(), limit_s=60)
    assert 1 < max(lengths) <= 7


def test_a_node_that_is_stopped_in_mid_close_stops_at_once_with_a_checkpoint(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(8)
        node = cluster.processes["host0"].node
        while any(here.shards for here in node._shard_runner.by_flow.values()):
            await asyncio.sleep(0.0001)
        began = cluster.world.now()
        await cluster.world.host("host0").run(node.stop())
        return cluster.world.now() - began, await journal_lengths(cluster)

    seconds, lengths = cluster.world.run(scenario())
    assert seconds < 1 and lengths == [1]


def test_a_disk_that_refuses_only_journals_neither_stalls_periods_nor_fills_the_others(tmp_path, monkeypatch):
    cluster, write = Cluster(0, tmp_path, 4), journal.write

    def write_but_on_one_node(database, entry):
        if database is cluster.processes["host3"].node._store._database:
            raise sqlite3.OperationalError("database or disk is full")
        write(database, entry)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(5)
        with monkeypatch.context() as patch:
            patch.setattr(journal, "write", write_but_on_one_node)
            await asyncio.sleep(40)
            lengths, published = await journal_lengths(cluster), len(cluster.results)
        await cluster.settled()
        await asyncio.sleep(5)
        return lengths, published, await cluster.status()

    lengths, published, status = cluster.world.run(scenario())
    assert published >= 21 and max(lengths) < published + 8
    assert status.error is None and status.online == 12 and len(status.devices) == 4


def test_a_device_with_a_slow_clock_does_not_hold_up_catching_up(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def report_from_the_past():
        while True:
            await cluster.send(Fixes.of(device=[1], time_us=[START_US], lat=[45.0], lon=[90.0]))
            await asyncio.sleep(0.5)

    async def scenario():
        await cluster.start(clock="wall")
        await asyncio.sleep(5)
        cluster.world.host("host0").kill()
        await asyncio.sleep(600)
        reporting = asyncio.create_task(report_from_the_past())
        await cluster.boot("host0")
        await asyncio.sleep(33)
        reporting.cancel()
        return cluster.world.now() * SECOND_US - (await cluster.status()).end_us

    assert cluster.world.run(scenario()) < 2 * PERIOD_US
    assert len(cluster.results) < 10


def test_a_stopped_flow_leaves_nothing_in_memory_or_on_disk(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await cluster.send(huddle(cluster))
        await asyncio.sleep(5)
        await cluster.insist(lambda p: p.apps.stop_app("watch"))
        await asyncio.sleep(25)
        return await journal_lengths(cluster)

    assert cluster.world.run(scenario()) == []
    for node in (process.node for process in cluster.processes.values()):
        assert not (
            node._shard_runner.by_flow
            or node._transport._mailboxes
            or node.intake.sealed_us
            or node.intake.backlog.flows
        )
