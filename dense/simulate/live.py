"""The simulated city's devices, reporting to real nodes and answering their requests.

They are spread over a few gateways, each with one WebSocket to a node, on which requests are pushed.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dense.core.arrays import Ints
from dense.core.errors import DenseError
from dense.device.link import Link, Request, TryLater
from dense.ingest.wire import PACKED
from dense.simulate.city import City

APP = "city"
MARK = "simulated"  # the name of its first component, by which the demo knows its own application
PERIOD_S, EPS, MIN_POINTS = 2.0, "100m", 30
ROUTINE_FILE = "city.routine"
GRAPH = f"""\
name: {APP}
period: {PERIOD_S:g}s
grace: 200ms
deadline: 1s
keep: 1h
components:
  {MARK}: {{use: gps-ingest, ttl: 10s}}
  clusters:  {{use: dynamic-clustering, input: {MARK}, eps: {EPS}, min_points: {MIN_POINTS}}}
  events:    {{use: event-tracking, input: clusters, saved_routine: {ROUTINE_FILE}}}
  budget:    {{use: rate-allocation, min: 10, max: 90}}
  sample:    {{use: k-sampling, input: [events, budget], sensor: sound_db}}
  noise:     {{use: weighted-aggregate, input: sample, field: sound_db, statistic: energy_mean}}
"""

_NAME = "simulated-"
_COLUMNS = ("lat", "lon", "speed", "battery")
_NO_FIX = 0.001  # the share of reports from a receiver that has no fix, and says 0,0


class Gateway:
    """Some of the devices. `clock` gives the city's time."""

    def __init__(self, city: City, clock: Callable[[], int], devices: Ints, urls: Sequence[str], token: str) -> None:
        self._city, self._clock, self._devices = city, clock, devices
        self._ids = [f"{_NAME}{device}" for device in devices.tolist()]
        self._random = np.random.default_rng(devices[:1])
        self._requests: list[Request] = []
        self._asked = asyncio.Event()
        self.link = Link(urls, APP, token, on_request=self._on_request)

    def _on_request(self, request: Request) -> None:
        self._requests.append(request)
        self._asked.set()

    async def report(self, every_s: float) -> None:
        """What cannot be sent is not kept: the next report replaces it."""
        while True:
            fixes = self._city.positions(self._clock(), self._devices)
            found = self._random.random(len(fixes)) >= _NO_FIX
            fixes = replace(fixes, lat=fixes.lat * found, lon=fixes.lon * found)
            body = {name: getattr(fixes, name).astype(PACKED[name]).tobytes() for name in _COLUMNS}
            with suppress(TryLater):
                await self.link.send("fixes", {"id": self._ids, **body})
            await asyncio.sleep(every_s - (time.time() - every_s / 2) % every_s)  # until the middle of a period

    async def answer(self) -> None:
        while await self._asked.wait():
            self._asked.clear()
            requests, self._requests = self._requests, []
            devices = [int(request["id"].removeprefix(_NAME)) for request in requests]
            levels = self._city.readings_db(self._clock(), devices).tolist()
            readings = [
                {"request": request["request"], "id": request["id"], "value": level}
                for request, level in zip(requests, levels, strict=True)
            ]
            with suppress(TryLater):
                await self.link.send("readings", readings)


async def drive(
    city: City, clock: Callable[[], int], urls: Sequence[str], token: str, *, every_s: float = PERIOD_S
) -> None:
    """Send for ever, through one gateway for each node. A gateway whose node fails moves to the next."""
    gateways = [
        Gateway(city, clock, np.arange(first, city.devices, len(urls)), [*urls[first:], *urls[:first]], token)
        for first in range(len(urls))
    ]
    try:
        async with asyncio.TaskGroup() as group:
            for gateway in gateways:
                group.create_task(gateway.report(every_s))
                group.create_task(gateway.answer())
    except* DenseError as refusals:
        raise refusals.exceptions[0] from None
    finally:
        await asyncio.gather(*(gateway.link.close() for gateway in gateways))
