"""A node that cannot do its part steps aside and comes back, and no copy is given up by accident."""

import asyncio
import logging
from random import Random

import pytest

from dense.ingest.refusals import Unavailable
from dense.node import records, roster
from dense.node.backup.recovering import recover_disk
from dense_overlay.errors import SetupError
from tests.node.cluster import GRAPH, Cluster, huddle


async def running(cluster):
    """Start a live stream with twelve devices that stay present, and return the hosts."""
    await cluster.start(clock="wall", ttl_s=3600)
    await cluster.send(huddle(cluster))
    await asyncio.sleep(6)
    return [cluster.world.host(name) for name in cluster.names]


async def online(cluster):
    await asyncio.sleep(8)
    status = await cluster.status()
    assert status.error is None and not status.partial and cluster.world.now() - status.end_us / 1e6 < 4
    return status.online


@pytest.mark.parametrize("database", ["flows", "overlay"])
@pytest.mark.parametrize(("fault", "reason"), [("set_full", "cannot write"), ("set_hung", "has not answered")])
@pytest.mark.parametrize("victim", [0, 1], ids=["leader", "follower"])
def test_a_node_with_a_sick_disk_says_why_and_comes_back(tmp_path, caplog, victim, fault, reason, database):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        hosts = await running(cluster)
        sick, well = hosts[victim], hosts[2].peer
        getattr(sick.disk, fault)(True, database)
        assert await online(cluster) == 12
        assert reason in sick.peer.aside and reason in well.members[sick.peer.id].aside
        assert sick.peer.id not in roster.working(well) and well.leader != sick.peer.id
        with pytest.raises(Unavailable, match=reason):
            await sick.run(cluster.processes[sick.name].node.intake.accept("watch", huddle(cluster)))
        getattr(sick.disk, fault)(False)
        assert await online(cluster) == 12
        assert sick.peer.aside is None and len(roster.working(well)) == 3

    cluster.world.run(scenario(), limit_s=100)
    assert caplog.text.count("steps aside") == 1


def test_a_full_lone_node_takes_a_lower_keep_size_and_a_stop(tmp_path):
    cluster = Cluster(0, tmp_path, 1)

    async def scenario():
        (host,) = await running(cluster)
        host.disk.set_full(True, "flows")
        await asyncio.sleep(5)
        apps = cluster.processes[host.name].apps
        await host.run(apps.submit(GRAPH.format(clock="wall", ttl_s=3600) + "keep_size: 2MB\n"))
        assert host.peer.aside and records.lookup(host.peer.table, "watch").graph.keep_bytes < 3e6
        await host.run(apps.stop_app("watch"))
        assert not records.lookup(host.peer.table, "watch").running

    cluster.world.run(scenario(), limit_s=100)


def test_a_task_that_dies_is_started_again_while_its_node_stands_aside(tmp_path, caplog):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        leader, other, _ = await running(cluster)
        leader.peer._monitor.tick = lambda *_: 1 / 0
        assert await online(cluster) == 12
        assert "Peer._tick failed" in other.peer.members[leader.peer.id].aside and not leader.peer.leading
        del leader.peer._monitor.tick
        await asyncio.sleep(30)
        assert len(roster.working(other.peer)) == 3

    cluster.world.run(scenario(), limit_s=100)
    assert len([record for record in caplog.records if record.levelno >= logging.ERROR]) == 1


@pytest.mark.parametrize("absence", ["kill", "freeze"])
def test_periods_go_on_while_a_voter_copies_the_table(tmp_path, absence):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        leader, _, away = await running(cluster)
        node = away.peer.id
        getattr(away, absence)()
        cluster.world.network.split([away.name], cluster.names[:2])
        leader.peer.replica.kept_entries = 2
        await leader.run(leader.peer.commit({f"bulk/{number}": bytes(100_000) for number in range(20)}))
        await cluster.insist(lambda p: p.apps.submit(GRAPH.format(clock="wall", ttl_s=60).replace("watch", "other")))
        await asyncio.sleep(10)
        cluster.world.network.throttle(leader.name, away.name, 100_000)
        cluster.world.network.heal()
        away.thaw() if away.up else cluster.boot(away.name)
        await asyncio.sleep(5)
        published = len(cluster.results)
        await asyncio.sleep(10)
        assert len(cluster.results) >= published + 4
        assert "copying" in away.peer.aside and node not in roster.working(leader.peer)
        cluster.world.network.rates.clear()
        await cluster.settled()

    cluster.world.run(scenario(), limit_s=300)


def test_restarting_one_of_five_moves_no_seat(tmp_path):
    cluster = Cluster(0, tmp_path, 5)

    async def scenario():
        hosts = await running(cluster)
        voters = hosts[1].peer.voters
        await cluster.stop("host0")
        await asyncio.sleep(30)
        assert all(host.peer.holds_all and host.peer.voters == voters for host in hosts[1:])
        await cluster.boot("host0")
        assert hosts[0].peer.holds_all and await online(cluster) == 12

    cluster.world.run(scenario(), limit_s=100)


def test_a_voter_restored_from_a_snapshot_catches_up_and_counts_again(tmp_path):
    cluster = Cluster(0, tmp_path, 3)

    async def scenario():
        _, restored, other = await running(cluster)
        image = restored.disk.image()
        await cluster.boot(restored.name)
        await asyncio.sleep(5)
        await cluster.send(huddle(cluster, range(20, 25)), restored.name)
        restored.kill()
        restored.disk.roll_back(image)
        await cluster.boot(restored.name)
        await cluster.send(huddle(cluster, range(30, 33)), restored.name)
        assert await online(cluster) == 20
        other.kill()
        assert await online(cluster) == 20

    cluster.world.run(scenario(), limit_s=100)


def test_the_only_voter_is_refused_if_it_was_restored_from_a_snapshot(tmp_path):
    cluster = Cluster(0, tmp_path, 2)

    async def scenario():
        voter, _ = await running(cluster)
        image = voter.disk.image()
        await asyncio.sleep(20)
        voter.kill()
        voter.disk.roll_back(image)
        cluster.boot(voter.name)
        await asyncio.sleep(5)
        assert "recover the cluster from that node's folder" in voter.peer.aside and not voter.peer.leading

    cluster.world.run(scenario(), limit_s=100)


@pytest.mark.parametrize(("size", "votes"), [(2, False), (3, True), (4, False)])
def test_any_surviving_folder_founds_the_cluster_again_and_the_old_members_halt(tmp_path, size, votes):
    cluster = Cluster(0, tmp_path, size)

    async def scenario():
        hosts = await running(cluster)
        for number in range(8):  # everywhere, so that every node has a region
            await cluster.send(huddle(cluster, range(100 * number + 100, 100 * number + 120), lat=5.0 * number))
        await asyncio.sleep(12)
        survivor = next(host for host in reversed(hosts) if (host.peer.id in host.peer.voters) == votes)
        held_all, own = survivor.peer.holds_all, (await cluster.status()).devices[survivor.peer.id]
        await cluster.send(huddle(cluster, range(20, 25)), survivor.name)
        for host in hosts:
            host.kill()
        notes = " ".join(recover_disk(survivor.disk, Random(0)))
        assert "are missing" in notes and ("no history" not in notes) == held_all
        await cluster.boot(survivor.name)
        assert own and 177 >= await online(cluster) >= (177 if size == 2 else own + 5)
        assert len(await survivor.run(survivor.peer.read("p/watch/"))) >= (12 if held_all else 3)

        others = [host for host in hosts if host is not survivor]
        for host in others:
            cluster.boot(host.name)
        await asyncio.sleep(5)
        assert all("founded again" in host.peer.aside for host in others)
        assert not any(host.peer.leading for host in others) and len(survivor.peer.members) == 1
        with pytest.raises(SetupError, match="founded again"):
            cluster.boot(others[0].name)
        for host in others:
            host.kill(wipe=True)
            await cluster.boot(host.name)
        await cluster.settled()
        assert await online(cluster) >= own + 5

    cluster.world.run(scenario(), limit_s=200)


@pytest.mark.parametrize(("size", "sick"), [(1, 1), (3, 2), (3, 3)])
def test_a_stream_that_too_few_nodes_work_on_says_why(tmp_path, size, sick):
    cluster = Cluster(0, tmp_path, size)

    async def scenario():
        hosts = (await running(cluster))[-sick:]
        for host in hosts:
            host.peer.step_aside("a test", "It is unwell.")
        await asyncio.sleep(5)
        error = (await cluster.status()).error
        assert all(f"Node {host.peer.id} stands aside. It is unwell." in error for host in hosts)
        for host in hosts:
            host.peer.step_back("a test")
        assert await online(cluster) == 12

    cluster.world.run(scenario())
