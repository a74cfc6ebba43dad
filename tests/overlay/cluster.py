"""Simulated clusters for tests."""

import asyncio
import functools

from dense_overlay.simulation import World


def simulated(test):
    """Run a coroutine that takes a world as a plain test."""

    def wrapper():
        world = World(7)
        world.run(test(world), limit_s=600)

    functools.update_wrapper(wrapper, test)
    del wrapper.__wrapped__
    return wrapper


async def boot(world, name, *join):
    peer = world.host(name).boot(join=join)
    peer.handle("echo", echo)
    await peer.start()
    return peer


async def echo(sender, body):
    return body


async def cluster(world, size):
    """Peers at h0, h1 and so on, settled, with h0 leading."""
    peers = [await boot(world, f"h{number}", *(["h0"] if number else [])) for number in range(size)]
    voters = 5 if size >= 5 else 3 if size >= 3 else 1
    await until(lambda: all(len(peer.members) == size and len(peer.voters) == voters for peer in peers))
    await asyncio.sleep(1)
    return peers


async def until(condition):
    """The virtual seconds until a condition holds."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    while not condition():
        await asyncio.sleep(0.02)
    return loop.time() - start
