"""A node process under a memory cap, and the means to try one of its limits from both sides."""

import asyncio
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil

from benchmarks.million import peak_bytes
from benchmarks.package import install
from dense.deploy.local_cluster import NodeProcess
from dense.graph.component import Clusterer, FixFilter
from tests.nodes import Cluster, graph

CAP_BYTES = 2_500_000_000

failures: list[str] = []


class KeepAll(FixFilter):
    """Passes every fix."""

    def keep(self, fixes: Any) -> Any:
        return np.ones(len(fixes.lat), bool)


class Hoarder(Clusterer):
    """Keeps a summary of a given size."""

    size: int

    def learn(self, summary: Any, **points: Any) -> bytes:
        return bytes(self.size)

    def labels(self, *, lat: Any, **rest: Any) -> Any:
        return np.zeros(len(lat), int)


@contextmanager
def capped(pid: Callable[[], int | None]) -> Iterator[None]:
    """Kill a process if its resident memory passes the cap. It is read every 20 ms."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.Error):
                if (watched := pid()) and psutil.Process(watched).memory_info().rss > CAP_BYTES:
                    print("The process has passed the cap, and is killed.", flush=True)
                    os.kill(watched, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


async def try_limit(
    pid: int, name: str, under: Callable[[], Awaitable[str]], over: Callable[[], Awaitable[str]], refusal: str
) -> None:
    """Print both answers, the time to refuse and the peak memory.

    Only the second answer may contain `refusal`. With none, both must be 200: the node waits or makes room instead.
    """
    await asyncio.to_thread(Path(f"/proc/{pid}/clear_refs").write_text, "5")  # the peak starts afresh
    first = await under()
    started = time.monotonic()
    second = await over()
    took_ms, peak = (time.monotonic() - started) * 1e3, peak_bytes(pid)
    if refusal:
        held = refusal not in first and refusal in second and not first.startswith(("5", "429"))
    else:
        held = first.startswith("200") and second.startswith("200")
    held = held and peak < CAP_BYTES
    if not held:
        failures.append(name)
    shown = f"{first[:70]} | {second[:110]} | {took_ms:,.0f} ms | {peak / 1e6:,.0f} MB"
    print(f"{name} | {shown}{'' if held else ' | FAILED'}", flush=True)


class Bench:
    """One node, and a client that reports each answer as a line of text."""

    def __init__(self, cluster: Cluster, node: NodeProcess, session: aiohttp.ClientSession) -> None:
        self.cluster, self.node, self.session = cluster, node, session
        self.operator = ""
        self._raw: list[asyncio.StreamWriter] = []

    async def token(self, role: str, **bearer: str) -> str:
        made = await asyncio.to_thread(self.cluster.call, "POST", "/v1/tokens", {"role": role, **bearer})
        return str(made["token"])

    async def call(
        self, method: str, path: str, body: object = None, token: str = "", **headers: str
    ) -> tuple[int, Any]:
        """Send bytes as they are, and anything else as JSON."""
        content: dict[str, Any] = {"data" if isinstance(body, bytes) else "json": body}
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["Authorization"] = f"Bearer {token or self.operator}"
        async with self.session.request(method, self.node.url + path, headers=headers, **content) as response:
            return response.status, await response.json(content_type=None)

    async def post(self, path: str, body: object, token: str = "", **headers: str) -> str:
        return describe(*await self.call("POST", path, body, token, **headers))

    async def submit(self, name: str, **options: Any) -> None:
        answer = await self.post("/v1/apps", {"graph": graph(name, **options)})
        assert answer == "200", answer

    async def publish(self, stream: str, until_s: int) -> None:
        until = {"until_us": until_s * 10**6}
        await self.call("POST", f"/v1/complete/{stream}", until)
        for _ in range(24):
            if (await self.call("POST", f"/v1/published/{stream}", until))[1]["published"]:
                return
        raise TimeoutError(f"{stream} has published nothing")

    async def begin(self, line: str, token: str, headers: str = "", body: bytes = b"") -> asyncio.StreamReader:
        """Send the start of a request on a connection that reads next to nothing unless asked."""
        raw = socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        raw.connect(("127.0.0.1", self.node.http_port))
        reader, writer = await asyncio.open_connection(sock=raw, limit=4096)
        self._raw.append(writer)
        writer.write(f"{line} HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer {token}\r\n{headers}\r\n".encode())
        await self.add(body)
        return reader

    async def add(self, data: bytes) -> bool:
        """Send more on the latest such connection. Returns whether it is still open."""
        with suppress(ConnectionError):
            self._raw[-1].write(data)
            await self._raw[-1].drain()
        return not self._raw[-1].is_closing()

    def hang_up(self) -> None:
        while self._raw:
            self._raw.pop().transport.abort()

    async def sides(self, name: str, attempt: Callable[[int], Awaitable[str]], limit: int, refusal: str) -> None:
        """Try a size at its limit, and one more."""
        await self.limit(name, lambda: attempt(limit), lambda: attempt(limit + 1), refusal)

    async def limit(
        self, name: str, under: Callable[[], Awaitable[str]], over: Callable[[], Awaitable[str]], refusal: str
    ) -> None:
        assert self.node.pid
        await try_limit(self.node.pid, name, under, over, refusal)


def describe(status: int, answer: Any) -> str:
    answer = answer if isinstance(answer, dict) else {}
    refused = next(iter(answer.get("refused", ())), {}).get("error")
    return f"{status} {answer.get('error') or refused or answer.get('dropped') or ''}".strip()


@asynccontextmanager
async def bench(scaling: str = "") -> AsyncIterator[Bench]:
    """Start a node that has the components above. `scaling` is Python that it runs first, to lower its limits."""
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name)) as cluster:
        env = install(folder / "site", {"keep-all": KeepAll, "hoarder": Hoarder})
        (folder / "site" / "sitecustomize.py").write_text(scaling)
        node = cluster.add(env=env).start()
        with capped(lambda: node.pid if node.running else None):
            await asyncio.to_thread(node.wait_ready)
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                ready = Bench(cluster, node, session)
                ready.operator = await ready.token("operator")
                try:
                    yield ready
                finally:
                    ready.hang_up()
