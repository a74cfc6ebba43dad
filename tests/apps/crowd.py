"""Devices that talk to real nodes over WebSockets, and move to the other nodes when theirs is lost."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import msgpack
import numpy as np

from dense.core.fixes import Fixes
from dense.ingest import wire
from tests.apps.town import positions


class Crowd:
    """`value(sensor)` is what a device reads. `sent` counts the readings that a node was sent, by sensor."""

    def __init__(self, urls, token, size, value):
        self.urls, self.size, self.value = list(urls), size, value
        self.sent, self.silent = Counter(), False
        self._headers = {"Authorization": f"Bearer {token}"}

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(headers=self._headers)
        self._tasks = [asyncio.create_task(self._serve(url)) for url in self.urls]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()

    async def _serve(self, url):
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self._session.ws_connect(f"{url}/v1/socket/phones") as socket:
                reporting = asyncio.create_task(self._report(socket, url))
                try:
                    async for frame in socket:
                        if frame.type is aiohttp.WSMsgType.BINARY:
                            await self._answer(socket, msgpack.unpackb(frame.data).get("requests", ()))
                finally:
                    reporting.cancel()
        self.urls.remove(url)

    async def _report(self, socket, url):
        while True:
            devices = np.arange(self.urls.index(url), self.size, len(self.urls))
            now_us = np.full(len(devices), time.time_ns() // 1000)
            fixes = Fixes.of(device=np.arange(len(devices)), time_us=now_us, **positions(devices, 2))
            batch = msgpack.unpackb(wire.pack_batch(fixes, [f"d{device}" for device in devices]))
            await socket.send_bytes(msgpack.packb({"fixes": batch}))
            await asyncio.sleep(2)

    async def _answer(self, socket, requests):
        readings = [{"request": r["request"], "id": r["id"], "value": self.value(r["sensor"])} for r in requests]
        if readings and not self.silent:
            self.sent.update(request["sensor"] for request in requests)
            await socket.send_bytes(msgpack.packb({"readings": readings}))
