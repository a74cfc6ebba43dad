import asyncio

import pytest

from dense_overlay.errors import Refused, Unreachable
from dense_overlay.simulation import World
from tests.overlay.cluster import boot, cluster, simulated, until


async def seconds_to_notice(world, delay_s, victim, fault):
    world.network.delay_s = delay_s
    peers = await cluster(world, 3)
    await asyncio.sleep(world.random.random())
    lost = peers.pop(victim)
    getattr(world.host(lost.address), fault)()
    return await until(lambda: not any(peer.members[lost.id].alive for peer in peers))


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("delay_s", [0.001, 0.075])
def test_a_lost_node_of_three_is_soon_known_dead(delay_s, victim, fault):
    for world in map(World, range(5)):
        assert world.run(seconds_to_notice(world, delay_s, victim, fault)) < 2.5


def record_deaths(peers):
    deaths = []
    for peer in peers:
        peer.table.watch("c/", lambda *_, peer=peer: deaths.extend(m.id for m in peer.members.values() if not m.alive))
    return deaths


@simulated
async def test_slow_links_slow_disks_and_short_stalls_change_nothing(world):
    world.network.delay_s, world.network.jitter_s, world.offload_s = 0.075, 0.03, 0.5
    peers = await cluster(world, 4)
    term, deaths = peers[0].term, record_deaths(peers)
    for _ in range(40):
        host = world.host(world.random.choice(peers).address)
        host.freeze()
        await asyncio.sleep(0.7)
        host.thaw()
        await asyncio.sleep(world.random.random())
    assert (peers[0].leading, peers[0].term, deaths) == (True, term, [])


@simulated
async def test_a_stalled_leader_condemns_nobody(world):
    peers = await cluster(world, 2)
    deaths = record_deaths(peers)
    world.host("h0").freeze()
    world.network.cut("h1", "h0")
    await asyncio.sleep(30)
    world.host("h0").thaw()
    world.network.heal()
    await asyncio.sleep(5)
    assert deaths == []


@simulated
async def test_a_cut_between_two_nodes_is_bridged_by_the_third(world):
    a, b, c = peers = await cluster(world, 3)
    term, deaths = a.term, record_deaths(peers)
    world.network.cut("h0", "h1")
    assert await b.call(a.id, "echo", b"x") == b"x"
    await b.commit({"k": b"v"})
    await asyncio.sleep(10)
    assert (a.link(b.id).relay, a.term, deaths) == (c.id, term, [])
    world.network.heal()
    await until(lambda: a.link(b.id).relay is None)


@simulated
async def test_a_minority_commits_nothing_and_returns_without_an_election(world):
    a, b, c = await cluster(world, 3)
    world.network.split(["h0"], ["h1", "h2"])
    with pytest.raises(Unreachable):
        await a.commit({"minority": b""})
    assert not a.leading
    await b.commit({"majority": b""})
    term = b.term
    world.network.heal()
    await until(lambda: c.members[a.id].alive and a.table.get("majority") == b"")
    assert (a.term, a.table.get("minority")) == (term, None)


@simulated
async def test_the_first_of_two_nodes_outlives_the_second(world):
    a, b = await cluster(world, 2)
    assert b.holds_all
    world.host("h1").kill()
    await a.commit({"k": b"v"}, timeout=0.1)


@simulated
async def test_a_spare_takes_the_vote_of_a_voter_that_stays_away(world):
    peers = await cluster(world, 4)
    (spare,) = [peer for peer in peers if not peer.holds_all]
    await spare.commit({"history": b"1"})
    world.host("h0").kill()
    await until(lambda: sorted(spare.voters) == sorted(peer.id for peer in peers[1:]))
    assert spare.table.get("history") == b"1"
    back = await boot(world, "h0")
    await back.joined()
    await until(lambda: not back.holds_all)
    assert back.table.get("history") is None
    assert await back.read("history") == [("history", b"1")]


@simulated
async def test_an_emptied_node_is_a_new_member_and_a_retired_one_stays_out(world):
    a, b, c = await cluster(world, 3)
    world.host("h1").kill(wipe=True)
    fresh = await boot(world, "h1", "h2")
    assert await until(lambda: sorted(a.voters) == sorted([a.id, fresh.id, c.id])) < 4
    assert not a.members[b.id].alive
    world.host("h2").kill()
    await fresh.retire(b.id)
    await fresh.retire(c.id)
    assert list(fresh.members) == sorted([a.id, fresh.id])
    with pytest.raises(Refused, match="retired"):
        await (await boot(world, "h2")).joined()
    with pytest.raises(Refused, match="no member"):
        await a.retire("misspelt")


@simulated
async def test_retiring_a_voter_straight_after_it_left_keeps_a_majority(world):
    peers = await cluster(world, 3)
    (leader,) = [peer for peer in peers if peer.leading]
    leaver = next(peer for peer in peers if peer.id == [node for node in leader.voters if node != leader.id][-1])
    assert await leaver.leave()
    await leaver.stop()
    await leader.retire(leaver.id)
    await until(lambda: leader.voters == (leader.id,))
    await leader.commit({"k": b"v"}, timeout=1)


@simulated
async def test_leaders_that_leave_one_by_one_hand_over_at_once_and_keep_their_votes(world):
    peers = await cluster(world, 5)
    while len(peers) > 3:
        leader = next(peer for peer in peers if peer.leading)
        peers.remove(leader)
        assert await leader.leave(timeout=2)
        await leader.stop()
        await peers[0].commit({f"without/{leader.id}": b""}, timeout=0.5)
    await asyncio.sleep(100)
    assert len(peers[0].voters) == 5


@simulated
async def test_a_cluster_whose_nodes_all_left_at_once_starts_again(world):
    peers = await cluster(world, 3)
    await peers[1].commit({"k": b"v"})

    async def shut_down(peer):
        assert await peer.leave()
        await peer.stop()

    await asyncio.gather(*map(shut_down, peers))
    peers = [await boot(world, peer.address) for peer in peers]
    await until(lambda: all(peer.ready.is_set() and len(peer.voters) == 3 for peer in peers))
    assert [peer.table.get("k") for peer in peers] == [b"v"] * 3


@simulated
async def test_the_leader_knows_every_load_and_links_are_measured(world):
    world.network.delay_s = 0.04
    peers = await cluster(world, 7)
    world.host("h6").cpu = 0.5
    peers[6].report(queue=12)
    await asyncio.sleep(1.5)
    loads = peers[0].loads
    assert list(loads) == list(peers[0].members)
    assert (loads[peers[6].id].cpu, loads[peers[6].id].gauges) == (0.5, {"queue": 12})
    assert peers[6].link(peers[0].id).delay_s == pytest.approx(0.04, abs=0.002)
