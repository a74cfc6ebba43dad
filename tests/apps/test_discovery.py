"""Components and streams are found through the DHT, by real node logic on simulated hosts."""

import asyncio
from dataclasses import replace

import pytest

from dense.core.errors import InputError
from dense.node.hosting.directory import ComponentFinder, find_flows, find_servers
from dense_overlay.discovery import COPIES, contact
from tests.apps.test_faults import disturb
from tests.apps.town import CARDS, Town, graph

COLLECT = "out: {use: collect, input: events}"


async def listed(town, host=None):
    return {each["use"]: each["nodes"] for each in await town.on(lambda host: host.apps.components(), host)}


async def check_all_is_found(town, host, flow):
    """Ask afresh, so that nothing remembered can hide a lost offer."""
    peer, everyone = host.node.peer, sorted(each.id for each in town.up())
    finder = ComponentFinder(peer)
    for use in ("collect", "burn"):
        having = sorted(each.id for each in town.up() if use in town.extras.get(each.name, ()))
        assert await town.on(lambda _, use=use: finder.holders(use), host) == having
        assert (use in await town.on(lambda _: finder.names(), host)) == bool(having)
    assert await town.on(lambda _: finder.holders("webhook"), host) == everyone
    assert await town.on(lambda _: find_servers(peer, "phones"), host) == everyone
    assert await town.on(lambda _: find_flows(peer, "phones"), host) == {flow}


def test_a_component_is_found_once_its_node_is_ready_and_only_while_it_has_it(tmp_path):
    async def scenario(town):
        asker = town.hosts["host0"]
        with pytest.raises(InputError, match="No node has a component named 'collect'"):
            await town.submit(graph("watch", COLLECT))
        town.extras["host2"] = ["collect"]
        await town.boot("host2")
        await town.submit(graph("watch", COLLECT))
        assert (await listed(town, asker))["collect"] == [town.hosts["host2"].id]
        with pytest.raises(InputError, match=r"'colect'.*Did you mean .?collect"):
            await town.submit(graph("other", COLLECT.replace("collect", "colect")))

        town.kill(town.hosts["host2"])
        await asyncio.sleep(3)
        assert "collect" not in await listed(town, asker)
        await town.boot("host2")
        await asyncio.sleep(0.1)
        assert "collect" in await listed(town, asker)
        town.extras["host2"] = []
        await town.boot("host2")
        with pytest.raises(InputError, match="No node has a component named 'collect'"):
            await town.submit(graph("other", COLLECT))
        assert "collect" not in await listed(town, asker)

    Town(tmp_path, 3, extras={"host2": []}).run(scenario)


def test_a_step_that_one_node_lacks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(CARDS, "novel", replace(CARDS["burn"], use="novel", role="step", inputs=["events"]))
    monkeypatch.setattr("dense.node.apps.submission.is_built_in", lambda use: True)  # as after an upgrade

    async def scenario(town):
        with pytest.raises(InputError, match=f"runs on every node, and {town.hosts['host2'].id} does not have it"):
            await town.submit(graph("watch", "new: {use: novel, input: events}"))

    Town(tmp_path, 3, extras={"host0": ["novel"], "host1": ["novel"]}).run(scenario)


def test_an_application_shares_only_a_stream_that_is_on_offer(tmp_path):
    async def scenario(town):
        peer = town.follower().node.peer
        first, second = await asyncio.gather(town.submit(graph("watch")), town.submit(graph("second")))
        assert first.app.flow == second.app.flow
        await asyncio.sleep(1)
        for host in town.up():
            await town.on(lambda host: host.node.peer.withdraw(["stream/phones"]), host)
        third = await town.submit(graph("third"))
        assert third.app.flow != first.app.flow
        await asyncio.sleep(1)
        assert await find_flows(peer, "phones") == {first.app.flow, third.app.flow}
        for name in ("watch", "second", "third"):
            await town.on(lambda host, name=name: host.apps.stop_app(name))
        await asyncio.sleep(1)
        assert await find_servers(peer, "phones") == []

    Town(tmp_path, 3).run(scenario)


def test_a_node_of_the_last_release_is_found(tmp_path):
    """Such a node offers only `component/USE`, and has its components' names in its member record."""

    async def scenario(town):
        await town.submit(graph("watch"))
        old = town.world.host("old").boot(join=town.names, info={"components": ["ancient"]})
        await old.start()
        await old.joined()
        await old.advertise(["component/ancient"])
        assert (await listed(town))["ancient"] == [old.id]
        assert old.id in await find_servers(town.leader().node.peer, "phones")
        with pytest.raises(InputError, match=old.id):
            await town.submit(graph("other"))

    Town(tmp_path, 2).run(scenario)


@pytest.mark.parametrize("seed", range(2))
def test_components_and_streams_are_found_after_each_fault(tmp_path, seed):
    async def scenario(town):
        town.crowd, town.world.network.duplication = 0, 0.05
        flow = (await town.submit(graph("watch", period_s=60, ttl_s=60))).app.flow
        for _ in range(4):
            await disturb(town)
            town.crowd = 0
            await asyncio.sleep(4)
            await check_all_is_found(town, town.world.random.choice(town.up()), flow)
        assert (await town.submit(graph("other", COLLECT, period_s=60, ttl_s=60))).app.flow == flow

    Town(tmp_path, 10, seed=seed, extras={"host3": ["collect"], "host7": ["collect", "burn"]}).run(scenario)


def test_an_offer_outlives_all_its_holders(tmp_path):
    uses = [f"rare{number}" for number in range(50)]  # so that some name's holders include no voter

    async def scenario(town):
        town.crowd = 0
        flow = (await town.submit(graph("watch", period_s=600, ttl_s=600))).app.flow
        await asyncio.sleep(1)
        owner, ids = town.leader(), [host.id for host in town.up()]
        asker = next(host for host in town.up() if host is not owner and host.id in owner.node.peer.voters)
        spares = [host for host in town.up() if host.id not in owner.node.peer.voters]

        def nearest(use):
            return sorted(ids, key=lambda node: contact(f"component/{use}").distance_to(contact(node)))[:COPIES]

        use = next(use for use in uses if set(nearest(use)) <= {host.id for host in spares})
        holders = [host for host in spares if host.id in nearest(use)]
        for host in holders[1:]:
            town.world.host(host.name).freeze()
        assert await town.on(lambda host: ComponentFinder(host.node.peer).holders(use), asker) == [owner.id]
        for host in holders:
            town.kill(host)
        await asyncio.sleep(5)
        assert await town.on(lambda host: ComponentFinder(host.node.peer).holders(use), asker) == [owner.id]
        await check_all_is_found(town, asker, flow)

    Town(tmp_path, 30, extras={"host0": uses}).run(scenario)


def test_64_nodes_with_a_third_dead_find_components_and_streams(tmp_path):
    async def scenario(town):
        town.crowd, random = 0, town.world.random
        flow = (await town.submit(graph("watch", period_s=600, ttl_s=600))).app.flow
        leader = town.leader()
        voters = [host for host in town.up() if host.id in leader.node.peer.voters and host is not leader]
        others = [host for host in town.up() if host.id not in leader.node.peer.voters]
        for host in (leader, voters[0], *random.sample(others, 20)):
            town.kill(host)
        await asyncio.sleep(6)
        for host in random.sample(town.up(), 8):
            await check_all_is_found(town, host, flow)
        assert (await town.submit(graph("other", COLLECT, period_s=600, ttl_s=600))).app.flow == flow

    extras = {f"host{number}": ["collect"] for number in range(0, 64, 7)} | {"host40": ["burn"]}
    Town(tmp_path, 64, extras=extras).run(scenario)
