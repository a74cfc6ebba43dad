"""The sinks, sources and aggregates that this node runs when the leader asks it to."""

import asyncio
import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dense.core.errors import DenseError
from dense.graph.component import Context, Notice
from dense.graph.graph import ComponentInfo, ComponentSpec, Role
from dense.graph.registry import Examined
from dense.ingest.receiver import Receiver
from dense.node import records
from dense.node.calls import Call, clock
from dense.node.failures import Unable
from dense.node.hosting.runners import START_TIMEOUT_S, Runner, RunnerFactory
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 30
LEASE_S = 5.0  # a source stops when the leader has not asked for it for this long


_WORK_S = START_TIMEOUT_S + CALL_TIMEOUT_S + 5

COMPONENT_INFO = Call[[str], ComponentInfo | None]("card", 40)
EXAMINE = Call[[str, dict[str, Any], dict[str, bytes], list[str]], Examined]("examine", 40)
# The first arguments of these are the application, its stream and the component.
DELIVER = Call[[str, str, ComponentSpec, list[Notice]], None]("deliver", _WORK_S)
ESTIMATE = Call[[str, str, ComponentSpec, list[dict[str, Any]]], list[dict[str, float | None]]]("estimate", _WORK_S)
LEASE = Call[[str, str, ComponentSpec], tuple[int, str | None]]("lease", _WORK_S)


def identity(app: str, part: ComponentSpec) -> str:
    """Equal sources are one, whichever applications name them."""
    return json.dumps([part.use, part.settings], sort_keys=True) if part.role == Role.SOURCE else f"{app}/{part.name}"


@dataclass
class RunningComponent:
    part: ComponentSpec
    runner: Runner
    used_at: float
    checked: bool = False
    calls: int = 0  # under way
    source: asyncio.Task[None] | None = None
    restarts: int = 0
    error: str | None = None


class Jobs:
    def __init__(self, peer: Peer, toolbox: RunnerFactory, folder: Path, receiver: Receiver | None) -> None:
        self._peer, self._toolbox = peer, toolbox
        self._context = Context("", "", "", folder, receiver)
        self._benches: dict[str, RunningComponent] = {}
        self._cards: dict[str, ComponentInfo | None] = {}
        COMPONENT_INFO.serve(peer, self._card)
        EXAMINE.serve(peer, self._examine)
        DELIVER.serve(peer, self._deliver)
        ESTIMATE.serve(peer, self._estimate)
        LEASE.serve(peer, self._lease)

    def context(self, app: str, component: str, stream: str) -> Context:
        return replace(self._context, app=app, component=component, stream=stream)

    async def run(self) -> None:
        """Close what the leader has stopped asking for."""
        try:
            while True:
                await asyncio.sleep(1)
                apps = records.running(self._peer.table) if self._benches else []
                wanted = {identity(app.name, part) for app in apps for part in app.graph.parts}
                for key, bench in list(self._benches.items()):
                    idle_s = 0 if bench.calls else clock() - bench.used_at
                    if idle_s > (1 if key not in wanted else LEASE_S if bench.source else 600):
                        await self._close(key)
        finally:
            await asyncio.gather(*map(self._close, list(self._benches)))

    async def _close(self, key: str) -> None:
        if bench := self._benches.pop(key, None):
            if bench.source:
                bench.source.cancel()
                await asyncio.wait([bench.source], timeout=5)
            await bench.runner.close()

    async def _card(self, use: str) -> ComponentInfo | None:
        if use not in self._cards:
            self._cards[use] = (await self._examine(use, {}, {}, ["", "", ""])).card
        return self._cards[use]

    async def _examine(self, use: str, settings: dict[str, Any], files: dict[str, bytes], where: list[str]) -> Examined:
        self._require(use)
        return await self._toolbox.examine(use, settings, files, self.context(*where))

    def _require(self, use: str) -> None:
        if use not in self._toolbox.names():
            raise Unable(f"Node {self._peer.id} does not have {use}.")

    async def _bench(self, app: str, stream: str, part: ComponentSpec) -> RunningComponent:
        self._require(part.use)
        key = identity(app, part)
        if key in self._benches and (self._benches[key].part.use, self._benches[key].part.settings) != (
            part.use,
            part.settings,
        ):
            await self._close(key)
        if key not in self._benches:
            runner = self._toolbox.open(part.use, part.settings, self.context(app, part.name, stream))
            self._benches[key] = RunningComponent(part, runner, clock())
        bench = self._benches[key]
        bench.used_at = clock()
        if not bench.checked:
            try:
                await self._call(bench, "check", timeout=START_TIMEOUT_S)
            except DenseError as error:
                raise Unable(str(error)) from None
            bench.checked = True
        return bench

    async def _call(self, bench: RunningComponent, method: str, *arguments: Any, timeout: float) -> Any:
        bench.calls += 1
        try:
            return await bench.runner.call(method, *arguments, timeout=timeout)
        finally:
            bench.calls -= 1
            bench.used_at = clock()

    async def _deliver(self, app: str, stream: str, part: ComponentSpec, notices: list[Notice]) -> None:
        await self._call(await self._bench(app, stream, part), "deliver", notices, timeout=CALL_TIMEOUT_S)

    async def _estimate(self, app: str, stream: str, part: ComponentSpec, events: list[dict[str, Any]]) -> Any:
        return await self._call(await self._bench(app, stream, part), "estimate", events, timeout=CALL_TIMEOUT_S)

    async def _lease(self, app: str, stream: str, part: ComponentSpec) -> tuple[int, str | None]:
        bench = await self._bench(app, stream, part)
        bench.source = bench.source or self._peer.spawn(self._keep_running(app, bench))
        return bench.restarts, bench.error

    async def _keep_running(self, app: str, bench: RunningComponent) -> None:
        pause_s = 0.5
        while True:
            started = clock()
            recovered = asyncio.get_running_loop().call_later(10, setattr, bench, "error", None)
            try:
                await bench.runner.call("run", timeout=None)
                reason = "It ended"
            except DenseError as error:
                reason = str(error)
            finally:
                recovered.cancel()
            if reason != bench.error:
                log.warning("The source %s/%s is restarted: %s", app, bench.part.name, reason)
            bench.restarts, bench.error = bench.restarts + 1, reason
            pause_s = 0.5 if clock() - started > 60 else min(2 * pause_s, 30)
            await bench.runner.close()
            await asyncio.sleep(pause_s * (0.5 + self._peer.random.random() / 2))
