"""A load in which a lost fix shows: every fix is a new device's, and no device lapses."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import numpy as np

from dense.client.client import Client
from dense.core import codec
from dense.core.units import SECOND_US
from dense.events.published import Period
from dense.ingest import wire

APP = "load"
GRAPH = f"""
name: {APP}
period: 1s
grace: 1s
components:
  gps:      {{use: gps-ingest, ttl: 1h}}
  clusters: {{use: dynamic-clustering, input: gps, eps: 50m, min_points: 20}}
  events:   {{use: event-tracking, input: clusters}}
"""
_TICK_S = 0.1


@dataclass
class Load:
    acknowledged: int = 0
    longest_wait_s: float = 0.0
    _ids: "itertools.count[int]" = field(default_factory=itertools.count)
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    async def send(self, client: Client, count: int) -> None:
        """The client repeats the batch until some node acknowledges it."""
        lat, lon = self._random.normal([[37.98], [23.73]], 0.05, (2, count)).tolist()
        batch = {"id": [f"d{next(self._ids)}" for _ in lat], "lat": lat, "lon": lon}
        begun = time.monotonic()
        receipt = await client.call("POST", f"/v1/fixes/{APP}", batch, requests="no")
        self.acknowledged += receipt["accepted"]
        self.longest_wait_s = max(self.longest_wait_s, time.monotonic() - begun)

    @asynccontextmanager
    async def running(self, clients: list[Client], per_second: int) -> AsyncIterator[None]:
        """Send through all the clients for as long as the block lasts."""
        done = False

        async def keep_sending(client: Client) -> None:
            while not done:
                await asyncio.gather(
                    self.send(client, int(per_second * _TICK_S / len(clients))), asyncio.sleep(_TICK_S)
                )

        senders = asyncio.gather(*map(keep_sending, clients))
        try:
            yield
        finally:
            done = True
            await senders


async def periods(client: Client, app: str = APP) -> list[Period]:
    """All that have been published, from the first with anybody in it."""
    found: list[Period] = []
    query: dict[str, int] = {}
    while page := wire.decode(await client.download(f"/v1/apps/{app}/history", **query), packed=True):
        for end_us, period, *_ in map(codec.unpack, page):
            query = {"after_us": end_us}
            found += [period] if found or period.online else []
    return found


async def periods_until_now(client: Client) -> list[Period]:
    """Wait for a period that is sealed after this call."""
    now_us = time.time() * SECOND_US
    async with asyncio.timeout(120):
        while not (found := await periods(client)) or found[-1].end_us <= now_us + SECOND_US:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    return found


def missing(found: list[Period]) -> int:
    return (found[-1].end_us - found[0].end_us) // SECOND_US + 1 - len(found)
