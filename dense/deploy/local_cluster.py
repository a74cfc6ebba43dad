"""Node processes on this machine, for `dense up`, the live demo, tests and benchmarks."""

import asyncio
import http.client
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from dense.client.credentials import connect
from dense.core import defaults
from dense.core.errors import DenseError
from dense_overlay import keys
from dense_overlay.voters import voter_count

READY_WAIT_S = 600.0  # the first start compiles
SETTLE_WAIT_S = 60.0
STOP_WAIT_S = 30.0

_UNTRIED_PORTS = itertools.cycle(random.Random().sample(range(15_000, 32_000), 2_000))


@dataclass
class NodeProcess:
    """One `dense node` on loopback. It keeps its folder and ports through restarts, and logs to `log`."""

    folder: Path
    http_port: int
    link_port: int
    options: list[str]
    env: Mapping[str, str] = field(default_factory=dict)
    process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.link_port}"

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    @property
    def words(self) -> list[str]:
        """The arguments of `dense` that start it."""
        places = ["--data", str(self.folder), "--http", f"127.0.0.1:{self.http_port}", "--listen", self.address]
        return ["node", *places, *self.options]

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    def start(self) -> Self:
        """Start it in its own process group, so that Ctrl-C reaches only the parent, which stops the nodes."""
        if not _is_free(self.http_port):
            raise DenseError(f"The port {self.http_port} is in use, perhaps by another node. Stop it, or use another.")
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dense", *self.words],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.env},
                process_group=0,
            )
        return self

    def wait_ready(self) -> Self:
        deadline = time.monotonic() + READY_WAIT_S
        while not self.ready():
            if not self.running or time.monotonic() > deadline:
                last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                raise DenseError(f"The node at {self.url} did not start. Its log, {self.log}, ends: {last_line}")
            time.sleep(0.1)
        return self

    def ready(self) -> bool:
        with closing(http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=2)) as connection:
            try:
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200 and self.running
            except (OSError, http.client.HTTPException):
                return False

    def signal(self, number: int) -> None:
        if self.process is not None:
            self.process.send_signal(number)

    def stop(self) -> int | None:
        """Ask it to stop, wait, and return its exit code."""
        if self.process is None:
            return None
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return self.process.wait(STOP_WAIT_S)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.process.returncode

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()


class LocalCluster:
    """Nodes with their folders under one. Leaving the `with` block stops them all. Port 0 takes free ports."""

    def __init__(self, folder: Path, key_file: Path, first_port: int = 0) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        keys.load_or_create(key_file)
        self.folder, self.key_file, self._first_port = folder, key_file, first_port
        self.nodes: list[NodeProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stopping:
            for node in self.nodes:
                stopping.callback(node.stop)

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point the commands at this cluster."""
        return {"DENSE_NODE": ",".join(node.url for node in self.nodes), "DENSE_KEY": str(self.key_file)}

    def add(self, *options: str, env: Mapping[str, str] | None = None) -> NodeProcess:
        """Add a node, not yet started, that joins through those before it."""
        port = self._first_port + len(self.nodes)
        http_port, link_port = (port, defaults.link_port(port)) if self._first_port else free_ports(2)
        joins = [word for node in self.nodes for word in ("--join", node.address)]
        folder = self.folder / f"node-{len(self.nodes) + 1}"
        words = ["--key", str(self.key_file), *joins, *options]
        self.nodes.append(NodeProcess(folder, http_port, link_port, words, env or {}))
        return self.nodes[-1]

    def start(self, count: int, options: Sequence[str] = ()) -> Self:
        """Start so many more nodes, and wait for them. The very first goes ahead alone, in case it must compile."""
        nodes = [self.add(*options) for _ in range(count)]
        for node in nodes:
            alone = node is self.nodes[0] and not node.folder.exists()
            node.start()
            if alone:
                node.wait_ready()
        for node in nodes:
            node.wait_ready()
        return self

    def settle(self) -> Self:
        """Wait until the running nodes are all members, and enough of them vote to survive what they can."""
        running = sum(node.running for node in self.nodes)
        voters, deadline = voter_count(running), time.monotonic() + SETTLE_WAIT_S
        while time.monotonic() < deadline:
            alive = [node for node in self.call("GET", "/v1/status")["nodes"] if node["alive"]]
            if len(alive) >= running and sum(node["voter"] for node in alive) >= voters:
                return self
            time.sleep(0.1)
        raise DenseError(f"The nodes did not form one cluster. Their logs are in {self.folder}.")

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        node: NodeProcess | None = None,
        token: str | None = None,
        **query: str | int,
    ) -> Any:
        """Make one blocking call to the API, through `node` or else any that answers."""

        async def calling() -> Any:
            async with connect(node.url if node else self.env["DENSE_NODE"], self.key_file, token) as client:
                return await client.call(method, path, body, **query)

        return asyncio.run(calling())


def free_ports(count: int) -> list[int]:
    """Find free ports below the range that outgoing connections use, so they stay free while a node restarts."""
    return list(itertools.islice(filter(_is_free, _UNTRIED_PORTS), count))


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
