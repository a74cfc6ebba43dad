"""What the leader does for one version of one application. It is all started afresh by the next leader."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from dense.core import codec
from dense.core.errors import DenseError
from dense.graph.graph import ComponentSpec, Port, Role
from dense.node.apps.retention import Retention
from dense.node.calls import clock
from dense.node.delivery.outbox import Outbox
from dense.node.flow import Result, results_prefix
from dense.node.health import Health
from dense.node.hosting.directory import ComponentFinder
from dense.node.hosting.jobs import LEASE
from dense.node.readings.estimator import RoundEstimator
from dense.node.readings.request_scheduler import RequestScheduler, SamplerTotals
from dense.node.records import App, cursor_key
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)


class AppTasks:
    def __init__(self, peer: Peer, directory: ComponentFinder, appended: Signal, app: App) -> None:
        self._peer, self._directory, self.app = peer, directory, app
        graph = app.graph
        self.health = {part.name: Health() for part in graph.parts}
        self.closing_s = 0.0  # how long a period takes from its seal to being published
        asking = [part for part in graph.samplers if app.running and part.settings["sensor"]]
        self.schedulers = [self._start_scheduler(part) for part in asking]
        self.estimators = [RoundEstimator(peer, directory, scheduler, self.health) for scheduler in self.schedulers]
        jobs: list[Callable[[], Awaitable[None]]] = [lambda: Retention(peer, app).run()]
        jobs += [estimator.run for estimator in self.estimators]
        for sink in graph.having(Role.SINK):
            jobs.append(Outbox(peer, directory, appended, app, sink, self.health[sink.name]).run)
        jobs += [partial(self._keep_source, source) for source in graph.having(Role.SOURCE) if app.running]
        self._tasks = [peer.spawn(self._keep_running(job)) for job in jobs]

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def publish(self, result: Result) -> None:
        self.closing_s += (self._peer.now() - result.sealed_at - self.closing_s) * 0.2
        for name in self.app.steps:
            self.health[name].handled += 1
        for ingest in self.app.graph.giving(Port.FIXES):
            self.health[ingest.name].handled = result.tally.accepted
        for scheduler in self.schedulers:
            scheduler.open(result, clock())

    def _start_scheduler(self, sampler: ComponentSpec) -> RequestScheduler:
        """Make a sampler's scheduler, carrying on from what the table holds."""
        peer, stored = self._peer, self._peer.table.get(cursor_key(self.app.name, sampler.name))
        totals = codec.unpack(stored) if stored else SamplerTotals()
        scheduler = RequestScheduler(self.app, sampler, totals, f"{peer.random.getrandbits(64):x}", clock())
        for _, packed in peer.table.scan(results_prefix(self.app.name), limit=2, reverse=True)[::-1]:
            result: Result = codec.unpack(packed)
            scheduler.resume(result, clock(), age_s=max(0.0, peer.now() - result.sealed_at))
        return scheduler

    async def _keep_running(self, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await job()
            except (OverlayError, DenseError) as error:
                log.debug("A task of %s starts again: %s", self.app.name, error)
            except Exception:
                log.exception("A task of %s failed, and starts again", self.app.name)
                await asyncio.sleep(10)
            await asyncio.sleep(0.5)

    async def _keep_source(self, source: ComponentSpec) -> None:
        graph, health = self.app.graph, self.health[source.name]
        while True:
            try:
                node, (health.restarts, health.error) = await self._directory.delegate(
                    LEASE, graph.name, graph.stream, source
                )
                health.nodes = [node]
            except DenseError as error:
                health.error, health.nodes = str(error), []
            await asyncio.sleep(1)
