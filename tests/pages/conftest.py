import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from dense.cli.serving import listening, serving
from dense.client.credentials import connect
from dense.deploy.local_cluster import free_ports
from dense.node.process.settings import NodeSettings
from dense_overlay import keys
from tests.web.served import warm_up


class Background:
    """A node on a thread of this process, for tests that block. It keeps its folder and ports through a restart."""

    def __init__(self, folder):
        http, link = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.url, self.key = f"http://{http}", folder / "key"
        self._settings = NodeSettings(data=folder / "node", http=http, listen=link, key=self.key)
        self._loop, self._running = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        keys.load_or_create(self.key)
        warm_up()
        self._thread.start()

    def spawn(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop)

    def start(self):
        async def starting():
            self.services = await self._running.enter_async_context(listening(self._settings))
            await self._running.enter_async_context(serving(self.services, self._settings))

        self.spawn(starting()).result(60)

    def stop(self):
        self.spawn(self._running.aclose()).result(60)

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, method, path, body=None, token=None):
        async def calling():
            async with connect(self.url, self.key, token) as client:
                return await client.call(method, path, body)

        return self.spawn(calling()).result(60)

    def token(self, role, **bearer):
        return self.call("POST", "/v1/tokens", {"role": role, **bearer})["token"]

    def stream(self):
        return self.call("GET", "/v1/status")["streams"][0]


@pytest.fixture
def node(tmp_path):
    node = Background(tmp_path)
    node.start()
    yield node
    node.close()
