"""The loop that runs applications on the leader."""

import asyncio
import itertools
from contextlib import suppress

from dense.core import codec
from dense.core.errors import DenseError
from dense.node import records, roster
from dense.node.apps.app_tasks import AppTasks
from dense.node.calls import clock, require_leading
from dense.node.hosting.directory import ComponentFinder
from dense.node.readings.bulletins import Bulletins
from dense.node.readings.messages import BIDS, Answered
from dense.node.readings.request_scheduler import RequestScheduler
from dense.node.records import APPS, ESTIMATES, RESULTS
from dense.node.status import AppStatus
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

_IDLE_TICK_S = 1.0
_COUNTERS_WAIT_S = 0.5


class LeaderLoop:
    """Runs each application's tasks while this node leads, and exchanges its schedulers' bids for the nodes' quotes."""

    def __init__(self, peer: Peer, directory: ComponentFinder) -> None:
        self._peer, self._directory = peer, directory
        self.apps: dict[str, AppTasks] = {}
        self._term: int | None = None
        self._wake, self._serials = Signal(), itertools.count(1)
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._idle_nodes: set[str] = set()
        self._bulletins = Bulletins(peer, self._wake)
        self._running = self._apps_changed = False
        peer.table.watch_puts(RESULTS, self._on_result)
        for prefix in (RESULTS, ESTIMATES):
            peer.table.watch_puts(prefix, self._on_history)
        peer.table.watch(APPS, self._on_app)

    @property
    def schedulers(self) -> list[RequestScheduler]:
        return [scheduler for tasks in self.apps.values() for scheduler in tasks.schedulers]

    @property
    def _bidding(self) -> list[RequestScheduler]:
        now = clock()
        return [scheduler for scheduler in self.schedulers if scheduler.is_bidding(now)]

    def allowances(self) -> dict[str, int]:
        """Return the k that rate allocation grants each sampler for its next period, by step."""
        priced = (each for each in self.schedulers if not each.is_free)
        return {each.app.steps[each.sampler.name]: k for each in priced if (k := each.bidder.next_k) is not None}

    async def status(self) -> dict[str, AppStatus]:
        require_leading(self._peer)
        self.sync()
        running = [tasks for tasks in self.apps.values() if tasks.app.running]
        statuses = {tasks.app.name: await tasks.status(running) for tasks in running}
        rows = {records.counters_key(tasks.app.name): codec.pack(tasks.counters) for tasks in running}
        if changed := {key: packed for key, packed in rows.items() if packed != self._peer.table.get(key)}:
            with suppress(OverlayError):  # the status matters most when the cluster is unwell
                await self._peer.commit(changed, timeout=_COUNTERS_WAIT_S)
        return statuses

    async def finish_notices(self, app: str) -> None:
        """Store all of an application's notices, before its history is moved."""
        self.sync()
        if app in self.apps:
            for outbox in self.apps[app].outboxes.values():
                await outbox.finish()

    def assume_costs(self, app: str, costs_s: dict[str, float]) -> None:
        """Start an application's bidders from the costs that admission measured, until workers measure their own."""
        self.sync()
        for scheduler in self.schedulers:
            if scheduler.app.name == app and scheduler.bidder.cost_s is None:
                scheduler.bidder.cost_s = costs_s.get(scheduler.sampler.name)

    async def run(self) -> None:
        self._running, watching = True, self._peer.keep_running(self._watch_leadership)
        try:
            while True:
                seen = self._wake.count
                self.sync()
                if self._peer.leading:
                    self._tick()
                busy = [
                    each.tick_s for each in self._bidding if each.rounds or not (each.is_free or each.bidder.working)
                ]
                if self._wake.count == seen:
                    await self._wake.wait(min([*busy, _IDLE_TICK_S]) if self.apps else None)
        finally:
            self._running = False
            watching.cancel()
            self.sync()

    async def _watch_leadership(self) -> None:
        while True:
            await self._peer.changed()
            if self._term != (self._peer.term if self._peer.leading else None):
                self._wake.fire()

    def sync(self) -> None:
        """Start and cancel tasks to match the applications in the table. A node that does not lead runs none."""
        peer = self._peer
        term = peer.term if peer.leading and self._running else None
        if term == self._term and not self._apps_changed:
            return
        wanted = {app.name: app for app in records.everything(peer.table)} if term is not None else {}
        for name, tasks in list(self.apps.items()):
            if term != self._term or (wanted.get(name) is not tasks.app and wanted.get(name) != tasks.app):
                self.apps.pop(name).cancel()
        for name in sorted(wanted.keys() - self.apps.keys()):
            self.apps[name] = AppTasks(peer, self._directory, wanted[name])
        if term != self._term:
            self._idle_nodes.clear()
        if term is not None and term != self._bulletins.term:
            self._bulletins = Bulletins(peer, self._wake)
        self._term, self._apps_changed = term, False

    def _on_app(self, key: str, packed: bytes | None) -> None:
        self._apps_changed = True
        self._wake.fire()

    def _on_history(self, key: str, packed: bytes | None) -> None:
        if tasks := self.apps.get(key.split("/")[1]):
            tasks.updated.fire()

    def _on_result(self, key: str, packed: bytes | None) -> None:
        tasks = self.apps.get(key.split("/")[1])
        if tasks and packed and key > tasks.last_result:  # an erasure rewrites earlier ones
            tasks.last_result = key
            tasks.publish(packed)
            if any(scheduler.rounds for scheduler in tasks.schedulers):
                self._wake.fire()

    def _tick(self) -> None:
        schedulers, working = self._bidding, roster.working(self._peer)
        for scheduler in schedulers:
            scheduler.step(working, clock())
        for tasks in self.apps.values():
            for estimator in tasks.estimators:
                estimator.collect()
        if roster.all_upgraded(self._peer):
            self._bulletins.send([each for each in schedulers if each.is_free], working)
            schedulers = [each for each in schedulers if not each.is_free]
        if schedulers:
            self._idle_nodes.clear()
        self._calls = {node: call for node, call in self._calls.items() if not call.done()}
        for node in working:
            if node not in self._calls and node not in self._idle_nodes:
                self._calls[node] = self._peer.spawn(self._bid(node, schedulers))

    async def _bid(self, node: str, schedulers: list[RequestScheduler]) -> None:
        """Send one node the bids, and take its quotes. Each node has its own call, so a slow one delays only itself."""
        with suppress(OverlayError, DenseError):
            serial = [self._peer.term, next(self._serials)]
            quotes = await BIDS.ask(self._peer, node, serial, [each.bid(node, clock()) for each in schedulers])
            if not schedulers:
                self._idle_nodes.add(node)
            if not quotes:
                return
            for scheduler in schedulers:
                scheduler.take_quote(node, quotes[scheduler.key], clock())
            if any(each.rounds.keys() - quotes[each.key].released.keys() for each in schedulers):
                self._wake.fire()  # a round opened while this call was out

    async def take_answers(self, answers: list[Answered]) -> list[bool]:
        require_leading(self._peer)
        if self._term != self._peer.term:
            self.sync()
        schedulers = {scheduler.key: scheduler for scheduler in self.schedulers}
        taken = [answered.key in schedulers and schedulers[answered.key].take_answers(answered) for answered in answers]
        if any(schedulers[key].has_all_answers for key in schedulers.keys() & {answered.key for answered in answers}):
            self._wake.fire()
        return taken
