"""What the leader does for one version of one application. It is all started afresh by the next leader."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from dense.core.errors import DenseError
from dense.graph.graph import ComponentSpec, Port, Role
from dense.node.apps.retention import Retention
from dense.node.delivery.outbox import Outbox
from dense.node.flow import Result
from dense.node.health import Health
from dense.node.hosting.directory import ComponentFinder
from dense.node.hosting.jobs import LEASE
from dense.node.readings.estimator import RoundEstimator
from dense.node.readings.request_scheduler import RequestScheduler
from dense.node.records import App
from dense_overlay.errors import OverlayError
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)


class AppTasks:
    def __init__(self, peer: Peer, directory: ComponentFinder, news: Signal, app: App) -> None:
        self._peer, self._directory, self.app = peer, directory, app
        graph = app.graph
        self.health = {part.name: Health() for part in graph.parts}
        self.closing_s = 0.0  # how long a period takes from its seal to being published
        asking = [part for part in graph.samplers if app.running and part.settings["sensor"]]
        self.schedulers = [RequestScheduler(peer, app, part) for part in asking]
        self.estimators = [RoundEstimator(peer, directory, scheduler, self.health) for scheduler in self.schedulers]
        jobs: list[Callable[[], Awaitable[None]]] = [lambda: Retention(peer, app).run()]
        jobs += [estimator.run for estimator in self.estimators]
        jobs += [
            Outbox(peer, directory, news, app, sink, self.health[sink.name]).run for sink in graph.having(Role.SINK)
        ]
        jobs += [partial(self._keep_source, source) for source in graph.having(Role.SOURCE) if app.running]
        self._tasks = [peer.spawn(self._persist(job)) for job in jobs]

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
            scheduler.open(result)

    async def _persist(self, job: Callable[[], Awaitable[None]]) -> None:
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
