"""Simulated phones in front of a stage. Each records a clip, or gives its level, only when it is asked.

python concert.py TOKEN, with the nodes' addresses in DENSE_NODE. Ctrl-C ends it.
"""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial

import numpy as np

from dense.device import Device

PHONES = 150
METRES_PER_DEGREE = 111_195


def record(level_db: float) -> bytes:
    """A quarter of a second of 16-bit noise, from a microphone that clips at 120 dB."""
    return np.random.default_rng().normal(0, 32768 * 10 ** ((level_db - 120) / 20), 4000).astype("<i2").tobytes()


async def main(nodes: list[str], token: str) -> None:
    east_m, north_m = np.random.default_rng(0).uniform([-30, 15], [30, 70], (PHONES, 2)).T
    levels_db = 100 - 20 * np.log10(np.hypot(east_m, north_m) / 15)
    print(f"Asking all {PHONES} phones would give {10 * np.log10(np.mean(10 ** (levels_db / 10))):.1f} dB.", flush=True)
    async with AsyncExitStack() as crowd:
        for number, level_db in enumerate(levels_db):
            nearest_first = ",".join(np.roll(nodes, number))
            microphone = {"clip": partial(record, level_db), "sound_db": partial(float, level_db)}
            name = f"phone-{number}"
            phone = Device(nearest_first, stream="phones", token=token, id=name, sensors=microphone, heartbeat_s=4)
            await crowd.enter_async_context(phone)
            phone.report(lat=north_m[number] / METRES_PER_DEGREE, lon=20 + east_m[number] / METRES_PER_DEGREE)
        await asyncio.Event().wait()


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        asyncio.run(main(os.environ.get("DENSE_NODE", "http://127.0.0.1:8750").split(","), sys.argv[1]))
