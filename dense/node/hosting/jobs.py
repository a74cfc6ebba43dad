"""The components that this node runs when another asks it to: sinks, sources, aggregates and packages' steps."""

import asyncio
import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from dense.core.errors import DenseError
from dense.core.units import SECOND_US, parse_duration_us
from dense.graph.component import Context, Notice, Source
from dense.graph.graph import ComponentInfo, ComponentSpec, Role
from dense.graph.registry import Examined, is_built_in, load_component
from dense.ingest import wire
from dense.ingest.receiver import Receiver
from dense.ingest.sources import store_batch
from dense.node import records, roster
from dense.node.calls import Call, clock
from dense.node.failures import Unable
from dense.node.hosting.runners import START_TIMEOUT_S, Runner, RunnerFactory
from dense_overlay.backoff import Backoff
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
COMPUTE = Call[[str, str, ComponentSpec, list[dict[str, Any]]], list[Any]]("compute", _WORK_S)
LEASE = Call[[str, str, ComponentSpec], tuple[int, str | None]]("lease", _WORK_S)


def identity(app: str, part: ComponentSpec) -> str:
    """Name a running component. Sources that fetch the same fixes are one, whichever applications name them."""
    if part.role != Role.SOURCE:
        return f"{app}/{part.name}"
    return json.dumps([part.use, _own_settings(part)], sort_keys=True)


def _own_settings(part: ComponentSpec) -> dict[str, Any]:
    """Return a component's settings, less those that a built-in source does not read."""
    if part.role != Role.SOURCE or not is_built_in(part.use):
        return part.settings
    unread = cast(type[Source], load_component(part.use)).unread_settings
    return {name: value for name, value in part.settings.items() if name not in unread}


@dataclass
class RunningComponent:
    """A component that has been started here, and is kept for the next call."""

    part: ComponentSpec
    runner: Runner
    used_at: float
    checked: bool = False
    calls: int = 0  # under way
    source: asyncio.Task[None] | None = None
    restarts: int = 0
    error: str | None = None


class Jobs:
    """Answers the calls above. It starts a component at its first call, and closes it once it has been idle."""

    def __init__(self, peer: Peer, runners: RunnerFactory, folder: Path, receiver: Receiver | None) -> None:
        self._peer, self._runners = peer, runners
        self._context = Context("", "", "", folder, receiver)
        self._running: dict[str, RunningComponent] = {}
        self._infos: dict[str, ComponentInfo | None] = {}
        COMPONENT_INFO.serve(peer, self._info)
        EXAMINE.serve(peer, self._examine)
        DELIVER.serve(peer, self._deliver)
        ESTIMATE.serve(peer, self._estimate)
        COMPUTE.serve(peer, self._compute)
        LEASE.serve(peer, self._lease)

    def context(self, app: str, component: str, stream: str) -> Context:
        return replace(self._context, app=app, component=component, stream=stream)

    async def run(self) -> None:
        """Close what the leader has stopped asking for."""
        try:
            while True:
                await asyncio.sleep(1)
                apps = records.running(self._peer.table) if self._running else []
                wanted = {identity(app.name, part) for app in apps for part in app.graph.parts}
                for key, running in list(self._running.items()):
                    idle_s = 0 if running.calls else clock() - running.used_at
                    if idle_s > (1 if key not in wanted else LEASE_S if running.source else 600):
                        await self._close(key)
        finally:
            await asyncio.gather(*map(self._close, list(self._running)))

    async def _close(self, key: str) -> None:
        if running := self._running.pop(key, None):
            if running.source:
                running.source.cancel()
                await asyncio.wait([running.source], timeout=5)
            await running.runner.close()

    async def _info(self, use: str) -> ComponentInfo | None:
        if use not in self._infos:
            self._require(use)
            self._infos[use] = (await self._runners.examine(use, {}, {}, self.context("", "", ""))).info
        return self._infos[use]

    async def _examine(self, use: str, settings: dict[str, Any], files: dict[str, bytes], where: list[str]) -> Examined:
        self._require(use)
        roster.require_upgraded(self._peer)  # an older leader would store the answer as it is
        return await self._runners.examine(use, settings, files, self.context(*where))

    def _require(self, use: str) -> None:
        if use not in self._runners.names():
            raise Unable(f"Node {self._peer.id} does not have {use}.")

    async def _started(self, app: str, stream: str, part: ComponentSpec) -> RunningComponent:
        self._require(part.use)
        key, part = identity(app, part), replace(part, settings=_own_settings(part))
        if (old := self._running.get(key)) and (old.part.use, old.part.settings) != (part.use, part.settings):
            await self._close(key)
        if key not in self._running:
            runner = self._runners.open(part.use, part.settings, self.context(app, part.name, stream))
            self._running[key] = RunningComponent(part, runner, clock())
        running = self._running[key]
        running.used_at = clock()
        if not running.checked:
            try:
                await self._call(running, "check", timeout=START_TIMEOUT_S)
            except DenseError as error:
                raise Unable(str(error)) from None
            running.checked = True
        return running

    async def _call(self, running: RunningComponent, method: str, *arguments: Any, timeout: float) -> Any:
        running.calls += 1
        try:
            return await running.runner.call(method, *arguments, timeout=timeout)
        finally:
            running.calls -= 1
            running.used_at = clock()

    async def _deliver(self, app: str, stream: str, part: ComponentSpec, notices: list[Notice]) -> None:
        await self._call(await self._started(app, stream, part), "deliver", notices, timeout=CALL_TIMEOUT_S)

    async def _estimate(self, app: str, stream: str, part: ComponentSpec, events: list[dict[str, Any]]) -> Any:
        return await self._call(await self._started(app, stream, part), "estimate", events, timeout=CALL_TIMEOUT_S)

    async def _compute(self, app: str, stream: str, part: ComponentSpec, inputs: list[dict[str, Any]]) -> Any:
        return await self._call(await self._started(app, stream, part), "compute", inputs, timeout=CALL_TIMEOUT_S)

    async def _lease(self, app: str, stream: str, part: ComponentSpec) -> tuple[int, str | None]:
        running = await self._started(app, stream, part)
        running.source = running.source or self._peer.spawn(self._keep_running(app, stream, running))
        return running.restarts, running.error

    async def _run_source(self, stream: str, source: RunningComponent) -> None:
        """Run a built-in source here, or store a package's batches. No batch for `ttl` counts as a hang."""
        if is_built_in(source.part.use) or self._context.receiver is None:
            await source.runner.call("run", timeout=None)
            return
        silence_s = parse_duration_us(source.part.settings["ttl"]) / SECOND_US
        while True:
            body = await source.runner.call("next_batch", timeout=silence_s)
            await store_batch(
                self._context.receiver, stream, await self._peer.offload(partial(wire.decode, body, packed=True))
            )

    async def _keep_running(self, app: str, stream: str, running: RunningComponent) -> None:
        backoff = Backoff(1, 30, self._peer.random)
        while True:
            started = clock()
            recovered = asyncio.get_running_loop().call_later(10, setattr, running, "error", None)
            try:
                await self._run_source(stream, running)
                reason = "It ended"
            except DenseError as error:
                reason = str(error)
            finally:
                recovered.cancel()
            if reason != running.error:
                log.warning("The source %s/%s is restarted: %s", app, running.part.name, reason)
            running.restarts, running.error = running.restarts + 1, reason
            if clock() - started > 60:
                backoff.reset()
            await running.runner.close()
            await asyncio.sleep(backoff.next_pause_s())
