"""The leader's loop: it runs each application's tasks, and carries bids and quotes between schedulers and nodes."""

import asyncio
import itertools
from contextlib import suppress

from dense.core import codec
from dense.core.errors import DenseError
from dense.node import records, roster
from dense.node.apps.app_tasks import AppTasks
from dense.node.calls import require_leading
from dense.node.hosting.directory import ComponentFinder
from dense.node.readings.messages import ANSWERS, BIDS, Answered
from dense.node.readings.request_scheduler import RequestScheduler
from dense.node.records import APPS, RESULTS
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

_IDLE_TICK_S = 1.0


class LeaderLoop:
    def __init__(self, peer: Peer, directory: ComponentFinder, news: Signal, allowances: dict[str, int]) -> None:
        self._peer, self._directory, self._news, self._allowances = peer, directory, news, allowances
        self.leads: dict[str, AppTasks] = {}
        self.costs: dict[str, float] = {}  # of one reading, by sampler, as found at admission
        self._term: int | None = None
        self._wake, self._serials = Signal(), itertools.count(1)
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._told_of_nothing: set[str] = set()
        self._running = False
        peer.table.watch(RESULTS, self._on_result)
        peer.table.watch(APPS, lambda key, value: self._wake.fire())
        ANSWERS.serve(peer, self._take)

    @property
    def desks(self) -> list[RequestScheduler]:
        return [desk for lead in self.leads.values() for desk in lead.desks]

    async def run(self) -> None:
        self._running, watching = True, self._peer.spawn(self._watch_leadership())
        try:
            while True:
                seen = self._wake.count
                self.sync()
                if self._peer.leading:
                    self._tick()
                busy = [desk.tick_s for desk in self.desks if desk.rounds or not desk.bidder.working]
                if self._wake.count == seen:
                    await self._wake.wait(min([*busy, _IDLE_TICK_S]) if self.leads else None)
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
        """Lead exactly the applications that the table holds, if this node leads."""
        peer = self._peer
        term = peer.term if peer.leading and self._running else None
        apps = {app.name: app for app in records.everything(peer.table)} if term is not None else {}
        for name, lead in list(self.leads.items()):
            if term != self._term or (apps.get(name) is not lead.app and apps.get(name) != lead.app):
                self.leads.pop(name).cancel()
        for name in sorted(apps.keys() - self.leads.keys()):
            self.leads[name] = AppTasks(peer, self._directory, self._news, apps[name], self.costs)
        if term != self._term:
            self._told_of_nothing.clear()
        self._term = term

    def _on_result(self, key: str, packed: bytes | None) -> None:
        lead = self.leads.get(key.split("/")[1])
        if lead and packed:
            lead.publish(codec.unpack(packed))
            if any(desk.rounds for desk in lead.desks):
                self._wake.fire()

    def _tick(self) -> None:
        desks = self.desks
        for desk in desks:
            desk.step()
        for lead in self.leads.values():
            for estimator in lead.estimators:
                estimator.collect()
        granted = {desk.app.steps[desk.sampler.name]: desk.bidder.next_k for desk in desks}
        self._allowances.clear()
        self._allowances.update({step: k for step, k in granted.items() if k is not None})
        if desks:
            self._told_of_nothing.clear()
        self._calls = {node: call for node, call in self._calls.items() if not call.done()}
        for node in roster.working(self._peer):
            if node not in self._calls and node not in self._told_of_nothing:
                self._calls[node] = self._peer.spawn(self._bid(node, desks))

    async def _bid(self, node: str, desks: list[RequestScheduler]) -> None:
        """Each node is called apart from the others, so that a slow one delays only itself."""
        with suppress(OverlayError, DenseError):
            serial = [self._peer.term, next(self._serials)]
            quotes = await BIDS.ask(self._peer, node, serial, [desk.bid(node) for desk in desks]) or {}
            for desk in desks if quotes else ():
                desk.hear(node, quotes[desk.key])
            if not desks:
                self._told_of_nothing.add(node)
            elif quotes and any(desk.rounds.keys() - quotes[desk.key].released.keys() for desk in desks):
                self._wake.fire()  # a round opened while this call was out

    async def _take(self, answers: list[Answered]) -> list[bool]:
        require_leading(self._peer)
        if self._term != self._peer.term:
            self.sync()
        desks = {desk.key: desk for desk in self.desks}
        taken = [answered.key in desks and desks[answered.key].take(answered) for answered in answers]
        if any(desks[key].has_all_answers for key in desks.keys() & {answered.key for answered in answers}):
            self._wake.fire()
        return taken
