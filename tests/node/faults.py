"""The faults that the simulation strikes hosts with, and their repairs."""

import asyncio
from contextlib import suppress

from dense.ingest.refusals import Overloaded
from dense.node import roster
from dense.node.assignments import Assignment
from dense_overlay.errors import Unreachable

YEAR_S = 365 * 86_400
NETWORK = ["split", "mute", "deaf"]
SICKNESS = ["full", "hung", "clock"]  # the node runs on, and must step aside
DOWN = ["kill", "stop", "torn", "freeze"]


async def inflict(cluster, kind, victim, rest):
    world, random, host = cluster.world, cluster.random, cluster.world.host(victim)
    databases = random.choice([["flows"], ["overlay"], ["flows", "overlay"]])
    if kind in ("kill", "wipe"):
        host.kill(wipe=kind == "wipe")
    elif kind == "stop":
        with suppress(Unreachable):
            await cluster.stop(victim, in_time=False)
    elif kind == "torn":
        host.disk.cut_power_after(random.randrange(12))
        for _ in range(60):
            await asyncio.sleep(0.05 * host.up)
        host.kill()
    elif kind == "rollback":
        image = host.disk.image()
        await asyncio.sleep(random.uniform(0, 3))
        if random.random() < 0.5:  # so that the image is of an earlier start
            await cluster.boot(victim)
            await asyncio.sleep(random.uniform(0, 3))
        led = host.peer.leading
        host.kill()
        host.disk.roll_back(image)
        await asyncio.sleep(3 * led)  # Raft cannot survive a voter that forgets during an election
    elif kind == "freeze":
        host.freeze()
    elif kind == "full":
        host.disk.set_full(True, *databases)
    elif kind == "hung":
        host.disk.set_hung(True, *databases)
    elif kind == "crowded":  # so that the nodes that receive fixes keep them, though no member changes
        cluster.processes[victim].node.intake._forwarding._take = _refuse
    elif kind == "clock":
        host.skew_s += random.choice([YEAR_S, -YEAR_S, 3600])
    elif kind == "split":
        world.network.split([victim], rest)
    elif kind == "link":
        world.network.split([victim], [random.choice(rest)])
    else:
        for other in rest:
            world.network.cut(*((victim, other) if kind == "mute" else (other, victim)))


async def _refuse(*write):
    raise Overloaded("no room")


def repair(cluster, victim):
    host, intake = cluster.world.host(victim), cluster.processes[victim].node.intake
    intake._forwarding._take = intake._take_forwarded
    cluster.world.network.heal()
    host.thaw()
    host.disk.set_full(False)
    host.disk.set_hung(False)
    host.skew_s -= round(host.skew_s / 3600) * 3600
    if not host.up:
        cluster.boot(victim)


def choose_victims(cluster, count, among):
    """Choose any hosts, with the leader or a coordinator among them more often than by chance."""
    random = cluster.random
    leaders = [name for name in among if cluster.world.host(name).peer.leading]
    coordinators = [name for name in cluster.coordinators(random.choice(among)) if name in among]
    victims, (favoured,) = random.sample(among, count), random.choices([leaders, coordinators, []], [3, 3, 4])
    if favoured and (victim := random.choice(favoured)) not in victims:
        victims[0] = victim
    return victims


async def depose(cluster, done):
    """Keep handing flows to other coordinators while the old ones are at work, and often in the middle of a period."""

    async def hand_over(node):
        assignments, working = node.catalog.assignments, roster.incarnations(node.peer)
        if assignments.by_flow and working:
            flow, successor = random.choice(sorted(assignments.by_flow)), random.choice(sorted(working))
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    while not node._shard_runner.by_flow[flow].lock.locked():
                        await asyncio.sleep(0.005)
            epoch = assignments.by_flow[flow].epoch + 1
            await assignments._commit({flow: Assignment(successor, working[successor], epoch)})

    random = cluster.random
    while not done.is_set():
        await asyncio.sleep(random.uniform(0, 6))
        name = random.choice(cluster.names)
        with suppress(Unreachable):
            await cluster.world.host(name).run(hand_over(cluster.processes[name].node))


async def strike(cluster, victims, kinds):
    """One fault, for a while, and then its repair."""
    random = cluster.random
    kind, rest = random.choice(kinds), [name for name in cluster.names if name not in victims]
    await asyncio.gather(*(inflict(cluster, kind, victim, rest) for victim in victims))
    await asyncio.sleep(random.choice([0.05, 1, 4, 8]) * (0.5 + random.random()))
    for victim in victims:
        repair(cluster, victim)
    if kind in ("wipe", "rollback"):
        await cluster.settled()
        await asyncio.sleep(3)  # a second disk may be lost only once the first one's data has two copies again


def set_weather(cluster):
    random, network = cluster.random, cluster.world.network
    network.delay_s, network.jitter_s = random.choice([(0.001, 0.001), (0.01, 0.02), (0.04, 0.03)])
    network.duplication = random.choice([0, 0.05])
    for name in cluster.names:
        cluster.world.host(name).skew_s = random.uniform(-1, 1) * random.choice([0, 0.2, 3])


async def torment(cluster, done, kinds, most_victims):
    set_weather(cluster)
    deposing = asyncio.create_task(depose(cluster, done))
    while not done.is_set():
        await asyncio.sleep(cluster.random.uniform(0, 2))
        await strike(cluster, choose_victims(cluster, cluster.random.randint(1, most_victims), cluster.names), kinds)
        await cluster.settled()
    await deposing
