"""Frames of every kind with random content, from a node that has the key. Its link may break, and nothing else."""

import asyncio
import os
import random
from contextlib import suppress

import msgpack

from dense_overlay.errors import OverlayError
from dense_overlay.links import link
from tests.overlay.test_real_links import on_loopback

ROUNDS = 10 * int(os.environ.get("DENSE_FUZZ", "1"))


def frames(chance):
    heads = [chance.randbytes(9), msgpack.packb([chance.choice(["call", "reply", 7, None, []]) for _ in range(4)])]
    kinds = [link.HEAD, link.LAST] if chance.random() < 0.5 else chance.choices(range(0, 0x60, 0x10), k=3)
    lane = chance.randrange(len(link.LANES) + 1)
    for kind in kinds:
        payload = chance.choice(heads)
        length = len(payload) if chance.random() < 0.9 else 2**31
        yield link.HEADER.pack(kind | lane * (kind >= link.HEAD), length) + payload


@on_loopback
async def test_a_node_answers_again_after_each_burst_of_nonsense(nodes):
    chance, a = random.Random(0), await nodes.joined("a")
    b = await nodes.joined("b", a.address)
    for _ in range(ROUNDS):
        for each in list(b._transport._open):
            each._write(list(frames(chance)))
        while True:
            with suppress(OverlayError):
                assert await b.call(a.id, "echo", b"sound", timeout=1) == b"sound"
                break
            await asyncio.sleep(0.05)
    await b.commit({"key": b"value"})
