"""A node's entry point for flows. A fix goes from `intake` into the `store`, and from there through `closing`."""

import asyncio
from contextlib import suppress
from random import randrange
from typing import Any

import numpy as np

from dense.core.errors import DenseError, InputError, StepFailed
from dense.core.fixes import Fixes
from dense.core.units import SECOND_US, on_earth
from dense.graph.graph import ComponentSpec, Role
from dense.ingest.refusals import Unavailable, UnknownStream
from dense.node import roster, store
from dense.node.catalog import Catalog
from dense.node.closing.coordinators import Coordinators
from dense.node.closing.exchange_transport import ExchangeTransport
from dense.node.closing.guidance import Allowances, Guide
from dense.node.closing.shard_runner import ShardRunner
from dense.node.cluster_log import log_changes
from dense.node.flow import (
    COMPLETE,
    FLOWS,
    PROGRESS,
    REVISION,
    TIME_ZONE,
    Flow,
    fetch_published_until_us,
)
from dense.node.flow_status import FLOW_STATUS, FlowStatus, FlowStatuses
from dense.node.forgetting import Forgetting
from dense.node.hosting.directory import ComponentFinder, offer_streams
from dense.node.hosting.jobs import COMPUTE
from dense.node.intake.writer import Intake
from dense.node.repair import Repair
from dense.node.roll_call import RollCall
from dense.node.wall_clock import FUTURE_US, WallClock
from dense.node.wiping import Wiper
from dense.presence.latest import period_end
from dense_overlay.errors import Conflict, OverlayError
from dense_overlay.peer import Peer


class FlowService:
    """Runs a node's intake and shards, and the coordinators of the flows that are assigned to it."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        peer.info["engine"] = roster.ENGINE
        self.catalog = Catalog(peer)
        self._store, self._transport = store.FlowStore(peer), ExchangeTransport(peer)
        self.wall_clock = WallClock(peer)
        self.intake = Intake(
            peer, self._store, self.catalog, self.wall_clock, lambda *asked: self.roll_call.find_absent(*asked)
        )
        self._shard_runner = ShardRunner(peer, self._store, self.catalog, self.intake, self._transport, self._compute)
        self.roll_call: RollCall = RollCall(peer, self._store, self.catalog.assignments, self._shard_runner.by_flow)
        self.forgetting = Forgetting(peer, self.catalog, self.roll_call, self.wall_clock)
        self._repair = Repair(peer, self._store, self.catalog)
        self._wiper = Wiper(peer, self._store, self.catalog, self.intake, self._shard_runner, self._delete_stopped)
        self._finder = ComponentFinder(peer)
        self._guide = Guide(peer, self.wall_clock)
        self._coordinators = Coordinators(peer, self.catalog, self._transport, self._guide)
        self._statuses = FlowStatuses(peer, self._store, self.catalog)
        self._tasks: list[asyncio.Task[None]] = []
        self.close = self._store.close
        peer.table.watch(PROGRESS, lambda key, value: self._shard_runner.news.set())

    async def start(self, allowances: Allowances) -> None:
        """Start the node's tasks. While it leads, it passes `allowances` on to the coordinators."""
        keep_running, self._guide.allowances = self.peer.keep_running, allowances
        self._tasks = [keep_running(self._coordinators.run), keep_running(self._mirror), keep_running(self._forget)]
        self._tasks.append(keep_running(self.catalog.assignments.keep_assigning, self.catalog.programs.keys()))
        self._tasks.append(keep_running(self.intake.keep_tidy))
        self._tasks.append(keep_running(self.wall_clock.run))
        self._tasks.append(keep_running(self._repair.run))
        self._tasks.append(keep_running(self._wiper.run))
        self._tasks.append(keep_running(log_changes, self.peer))
        offer_streams(self.peer, self.catalog)

    async def stop(self) -> None:
        """Stop and checkpoint, so that the next start has nothing to replay, even if it runs a newer version."""
        for task in self._tasks:
            task.cancel()
        self._coordinators.stop()
        for flow in list(self._shard_runner.by_flow):
            with suppress(OverlayError, DenseError, TimeoutError):
                async with asyncio.timeout(10):
                    await self._shard_runner.checkpoint_now(flow)
        await self._store.idle()

    async def complete(self, stream: str, until_us: int) -> None:
        """Declare that a replay has sent every fix before `until_us`. No period of the future can be complete."""
        for flow in self._replays(stream):
            key, declared_us = COMPLETE + flow.id, self._last_end(flow, until_us)
            while int(self.peer.table.get(key) or b"%d" % -(2**63)) < declared_us:
                expect = {name: self.peer.table.get(name) for name in (key, REVISION)}
                try:
                    await self.peer.commit({key: b"%d" % declared_us}, expect=expect)
                except Conflict:
                    if flow.id not in self.catalog.programs:
                        raise UnknownStream(stream) from None
                    await asyncio.sleep(0.01)
                except OverlayError as error:
                    raise Unavailable(f"The cluster has no majority just now: {error}") from None

    async def offer_zone(self, stream: str, tz: str) -> None:
        """Give a replay's flows the zone of its trace, unless they need none or have taken one."""
        for flow in self._replays(stream):
            key = TIME_ZONE + flow.id
            while self.peer.table.get(key) is None and flow.id in self.catalog.programs and flow.takes_zone:
                expect = {key: None, REVISION: self.peer.table.get(REVISION)}
                try:
                    await self.peer.commit({key: tz.encode()}, expect=expect)
                except Conflict:
                    await asyncio.sleep(0.01)
                except OverlayError as error:
                    raise Unavailable(f"The cluster has no majority just now: {error}") from None

    async def published(self, stream: str, until_us: int) -> None:
        """Wait until a replay has published every period that ends by `until_us`."""
        for flow in self._replays(stream):
            while flow.id in self.catalog.programs:
                self._shard_runner.news.clear()
                with suppress(OverlayError, TimeoutError):
                    end_us = await fetch_published_until_us(self.peer, flow.id)
                    if end_us is not None and end_us >= self._last_end(flow, until_us):
                        break
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.2 if self.peer.holds_all else 0.05):
                        await self._shard_runner.news.wait()

    async def progress(self) -> list[FlowStatus]:
        return await FLOW_STATUS.ask_leader(self.peer)

    async def some_present(self, flow: str, most: int) -> Fixes:
        """Return a copy of up to so many of the devices in each shard that this node holds, picked at random."""
        here, parts = self._shard_runner.by_flow[flow], [Fixes.of()]
        async with here.lock:
            for held in (loaded.state.presence.fixes for loaded in here.shards.values()):
                stride = len(held) // most + 1
                parts.append(held.take(slice(randrange(stride), None, stride)))
        return Fixes.concat(parts)

    def owner(self, stream: str, lat: float, lon: float) -> str | None:
        """Return the best node to send a place's fixes to: the one that clusters it, or else one that knows which."""
        for flow in self.catalog.streams.get(stream, ()):
            if target := self.intake.routes.target(flow.id):
                return target
            if (order := self._shard_runner.by_flow[flow.id].order) and on_earth(lat, lon):
                if order.homes == 1:
                    return order.host(1)
                return order.host(int(order.plan.owner(lat=np.array([lat]), lon=np.array([lon]))[0]))
        return None

    def _replays(self, stream: str) -> list[Flow]:
        if stream not in self.catalog.streams:
            raise UnknownStream(stream)
        flows = [flow for flow in self.catalog.streams[stream] if flow.replay]
        if not flows:
            raise InputError(f"The stream {stream!r} follows the wall clock. For a replay, submit 'clock: replay'.")
        return flows

    def _last_end(self, flow: Flow, until_us: int) -> int:
        now = max(self.peer.now(), self.wall_clock.steady())  # a clock in doubt cuts no replay short
        latest_us = period_end(round(now * SECOND_US) + FUTURE_US, flow.period_us)
        return min(until_us // flow.period_us * flow.period_us, latest_us)

    async def _mirror(self) -> None:
        mirrored = None
        while True:
            if (working := roster.incarnations(self.peer)) == mirrored:
                await self.peer.changed()
                continue
            try:
                mirrored = None  # the nodes may change back before this is done
                await self.intake.copies.mirror()
                mirrored = working
            except (OverlayError, Unavailable):
                await asyncio.sleep(0.5)

    async def _forget(self) -> None:
        """Delete what is left of flows that have stopped."""
        await self.peer.ready.wait()
        while True:
            with suppress(OverlayError, DenseError):
                await self._delete_stopped()
            await asyncio.sleep(10)

    async def _delete_stopped(self) -> bool:
        """Return whether there was anything to delete."""
        held = await self._store.run(store.stored_flows) | {*self._shard_runner.by_flow, *self.intake.flows}
        if stopped := held - set(self.catalog.programs):
            await self.peer.commit({})  # catch up: a standby may hold batches of a flow that it has not seen
            stopped -= {key.removeprefix(FLOWS) for key, _ in self.peer.table.scan(FLOWS)}
            for flow in stopped:
                self._shard_runner.by_flow.pop(flow, None)
                self._transport.forget(flow)
                self.intake.forget(flow)
            await self._store.run(store.forget_flows, stopped)
        return bool(stopped)

    async def _compute(self, flow: Flow, key: str, inputs: list[dict[str, Any]]) -> list[Any]:
        """Have a package's step compute its answers, on a node that has it."""
        ((app, keys),) = flow.users.items()
        step, name = next(step for step in flow.steps if step.key == key), next(n for n in keys if keys[n] == key)
        part = ComponentSpec(name, step.use, Role.STEP, [], step.hosted, step.settings)
        try:
            return (await self._finder.delegate(COMPUTE, app, flow.stream, part, inputs))[1]
        except DenseError as error:
            raise StepFailed(key, f"{step.use} failed: {error}") from None
