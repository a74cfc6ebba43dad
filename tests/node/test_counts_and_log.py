"""What an operator is shown of resent fixes and of the cluster's changes, on simulated nodes."""

import asyncio
import logging

from dense.core.fixes import Fixes
from dense.ingest.bodies import ParsedFix
from tests.node.cluster import SECOND_US, Cluster, huddle


def test_a_resent_batch_counts_once_at_any_node_even_when_the_first_is_lost(tmp_path):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        await asyncio.sleep(1)
        fixes = huddle(cluster)
        receipts = [await cluster.send(fixes, "host1") for _ in range(2)]
        await asyncio.sleep(0.1)
        cluster.world.host("host1").kill()
        receipts += [await cluster.send(fixes, name) for name in ("host2", "host3", "host4")]
        await cluster.send(huddle(cluster))
        await asyncio.sleep(10)
        return receipts, await cluster.status()

    receipts, status = cluster.world.run(scenario())
    assert [receipt.accepted for receipt in receipts] == [12] * 5
    assert (status.tally.received, status.online) == (24, 12)


def test_batches_whose_rows_were_all_dropped_are_not_taken_for_repeats(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall")
        for _ in range(3):
            await cluster.insist(lambda p: p.node.intake.accept("watch", Fixes.of(), dropped={"malformed": 2}))
        return await cluster.status()

    assert cluster.world.run(scenario()).tally.dropped == {"malformed": 6}


def test_a_resent_single_fix_counts_once(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        await cluster.start(clock="wall", ttl_s=600)
        fix = ParsedFix(None, round(cluster.world.now() * SECOND_US), 45.0, 9.0)
        for device in (7, 7, 8, 7):
            assert await cluster.insist(lambda p, device=device: p.node.intake.accept_one("watch", device, fix)) is None
        return await cluster.status()

    assert cluster.world.run(scenario()).tally.received == 2


def test_each_survivor_logs_a_death_an_election_a_return_a_join_and_a_retirement_once(tmp_path, caplog):
    cluster = Cluster(0, tmp_path, 3)
    caplog.set_level(logging.INFO, "dense.node.cluster_log")

    def count(text):
        return sum(text in message for message in caplog.messages)

    async def scenario():
        await cluster.start(clock="wall")
        leader = next(host for host in map(cluster.world.host, cluster.names) if host.peer.leading)
        lost = leader.peer.id
        caplog.clear()
        leader.kill()
        await asyncio.sleep(15)
        assert count(f"Node {lost}, at {leader.name}, is dead") == count("leads, in term") == 2
        await cluster.boot(leader.name)
        await cluster.boot("host3")
        await asyncio.sleep(10)
        newcomer = cluster.world.host("host3").peer.id
        assert (count(f"Node {lost} is back"), count(f"Node {newcomer} has joined")) == (2, 3)
        await cluster.stop("host3")
        await asyncio.sleep(10)
        await leader.run(leader.peer.retire(newcomer))
        await asyncio.sleep(2)
        assert count(f"Node {newcomer} is stopping") == count(f"Node {newcomer} has been retired") == 3
        assert count("is dead") == 2

    cluster.world.run(scenario())
