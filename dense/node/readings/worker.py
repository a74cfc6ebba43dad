"""Processing readings on this node, within its CPU allowance.

Each sampler has its own queue and subprocesses, so a component that hangs holds up only its own readings. The
samplers take turns by the CPU that they have used, and a reading that is already late waits for those that are not.
"""

import asyncio
import logging
import math
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from dense.core.errors import DenseError
from dense.graph.component import Context, Reading
from dense.graph.graph import ComponentSpec, Graph
from dense.node import records
from dense.node.calls import Call, clock
from dense.node.failures import Unable
from dense.node.hosting.runners import RunnerFactory
from dense.node.readings.pipeline import Pipeline, Processed, is_isolated, transforms
from dense.node.status import Health
from dense.rates.meters import Cost, TokenBucket
from dense_overlay.backoff import Backoff
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

log = logging.getLogger(__name__)

_SAVED_S = 0.25  # how much unused allowance may be spent at once
_LEAST_SPARE = 0.1  # of the allowance: readings are slowed by a busy node, but never stopped


PROCESS = Call[[str, str, list[Reading], float, float], Processed]("process")
PROFILE = Call[[Graph, ComponentSpec], float | None]("profile", 45)


def allowance(peer: Peer, node: str) -> float:
    member = peer.members.get(node)
    return float((member.info if member else peer.info).get("cpu") or 1.0)


def spare_cores(allowed: float, own_use: float) -> float:
    return max(allowed - own_use, allowed * _LEAST_SPARE)


@dataclass
class _Job:
    """A batch of readings that waits for a pipeline."""

    readings: list[Reading]
    queued_at: float
    due_at: float
    done: asyncio.Future[Processed]


@dataclass
class SamplerQueue:
    """One sampler's waiting readings, pipelines and measured costs on this node."""

    graph: Graph
    sampler: ComponentSpec
    isolated: bool
    cpu_s: Cost = field(default_factory=Cost)  # per reading
    wall_s: Cost = field(default_factory=Cost)
    health: dict[str, Health] = field(default_factory=dict)
    pipelines: list[Pipeline] = field(default_factory=list)
    idle: list[Pipeline] = field(default_factory=list)
    timely: deque[_Job] = field(default_factory=deque)
    late: deque[_Job] = field(default_factory=deque)
    used_s: float = 0.0
    closed: bool = False

    @property
    def ready(self) -> bool:
        return any(pipeline.ready for pipeline in self.pipelines)

    def backlog_s(self, cores: float) -> float:
        """How long a reading that came now would wait."""
        waiting = sum(len(job.readings) for job in self.timely) * (self.cpu_s.value or 0.0) / cores
        return max(waiting, clock() - self.timely[0].queued_at) if self.timely else 0.0


class Worker:
    """Runs the samplers' pipelines on this node, choosing which batch goes next."""

    def __init__(self, peer: Peer, runners: RunnerFactory, folder: Path) -> None:
        self._peer, self._runners, self._folder = peer, runners, folder
        self._queues: dict[str, SamplerQueue] = {}
        self._bucket, self._wake = TokenBucket(), Signal()
        self._own_use, self._turn_s = 0.0, 0.0
        PROCESS.serve(peer, self.process)
        PROFILE.serve(peer, self._profile)

    @property
    def cores(self) -> float:
        """What the allowance leaves for readings, after the node's own work."""
        return spare_cores(allowance(self._peer, self._peer.id), self._own_use)

    @property
    def max_processes(self) -> int:
        return math.ceil(allowance(self._peer, self._peer.id))

    def queue(self, app_name: str, sampler_name: str) -> SamplerQueue | None:
        """Return a sampler's queue, which opens on first use, or None if this node cannot run it."""
        key = f"{app_name}/{sampler_name}"
        if key not in self._queues and (app := records.lookup(self._peer.table, app_name)) and app.running:
            for sampler in app.graph.samplers:
                uses = {part.use for part in transforms(app.graph, sampler)}
                if sampler.name == sampler_name and uses <= set(self._runners.names()):
                    self._queues[key] = SamplerQueue(app.graph, sampler, is_isolated(app.graph, sampler))
                    self._add_pipeline(self._queues[key])
        return self._queues.get(key)

    def forget_changed(self, name: str) -> None:
        """Close an application's queues if it has stopped, or their components have changed."""
        app = records.lookup(self._peer.table, name)
        for key, queue in list(self._queues.items()):
            graph, sampler = queue.graph, queue.sampler
            same = app and app.running and app.graph.fed_by(sampler) == graph.fed_by(sampler)
            if graph.name == name and not (same and app and sampler.name in app.steps):
                self._peer.spawn(self._close(self._queues.pop(key)))

    async def process(self, app: str, sampler: str, readings: list[Reading], due_s: float, open_s: float) -> Processed:
        queue = self.queue(app, sampler)
        if queue is None or not queue.ready:
            raise Unable(f"Node {self._peer.id} cannot process the readings of {app} just now.")
        if not queue.isolated:
            return await queue.pipelines[0].process(readings)
        job = _Job(readings, clock(), clock() + due_s, asyncio.get_running_loop().create_future())
        queue.used_s = max(queue.used_s, self._turn_s)
        queue.timely.append(job)
        self._wake.fire()
        try:
            return await asyncio.wait_for(job.done, open_s)
        except TimeoutError:
            raise DenseError("The period's estimates were closed before this reading's turn came.") from None

    async def run(self) -> None:
        watching = self._peer.keep_running(self._watch_own_use)
        try:
            while True:
                tokens = self._bucket.fill(clock(), rate=self.cores, limit=self.cores * _SAVED_S)
                if tokens < 0:
                    await asyncio.sleep(min(-tokens / self.cores + 1e-4, 0.5))
                elif not self._dispatch():
                    await self._wake.wait()
        finally:
            watching.cancel()
            await asyncio.gather(*map(self._close, list(self._queues.values())))

    async def _watch_own_use(self) -> None:
        while True:
            await asyncio.sleep(1)
            if load := self._peer.loads.get(self._peer.id):
                self._own_use += (min(load.cpu, allowance(self._peer, self._peer.id)) - self._own_use) * 0.2
                self._peer.report(steady_cpu=self._own_use)

    def _dispatch(self) -> bool:
        """Start a job of the sampler that has used least CPU, timely jobs first. Return whether there was one."""
        now = clock()
        for queue in self._queues.values():
            while queue.timely and queue.timely[0].due_at < now + (queue.wall_s.value or 0.0):
                queue.late.append(queue.timely.popleft())
            while queue.late and queue.late[0].done.done():
                queue.late.popleft()
            if queue.timely and not queue.idle and len(queue.pipelines) < self.max_processes:
                self._add_pipeline(queue)
        waiting = [queue for queue in self._queues.values() if queue.idle and (queue.timely or queue.late)]
        if not waiting:
            return False
        queue = min(waiting, key=lambda queue: (not queue.timely, queue.used_s))
        job, self._turn_s = (queue.timely or queue.late).popleft(), queue.used_s
        if not job.done.done():
            expected_s = (queue.cpu_s.value or 0.0) * len(job.readings)
            self._charge(queue, expected_s)
            self._peer.spawn(self._work(queue, queue.idle.pop(), job, expected_s))
        return True

    def _charge(self, queue: SamplerQueue, cpu_s: float) -> None:
        self._bucket.tokens -= cpu_s
        queue.used_s += cpu_s

    async def _work(self, queue: SamplerQueue, pipeline: Pipeline, job: _Job, expected_s: float) -> None:
        started = clock()
        processed = await pipeline.process(job.readings)
        self._charge(queue, processed.cpu_s - expected_s)
        if not processed.lost.all():
            queue.cpu_s.observe(processed.cpu_s / len(job.readings))
            queue.wall_s.observe((clock() - started) / len(job.readings))
        if not job.done.done():
            job.done.set_result(processed)
        await self._make_ready(queue, pipeline)

    def _pipeline(self, graph: Graph, sampler: ComponentSpec, health: dict[str, Health]) -> Pipeline:
        runners = {}
        for part in transforms(graph, sampler):
            context = Context(graph.name, part.name, graph.stream, self._folder)
            runners[part.name] = self._runners.open(part.use, part.settings, context)
        return Pipeline(graph, sampler, runners, health)

    def _add_pipeline(self, queue: SamplerQueue) -> None:
        queue.pipelines.append(self._pipeline(queue.graph, queue.sampler, queue.health))
        self._peer.spawn(self._make_ready(queue, queue.pipelines[-1]))

    async def _make_ready(self, queue: SamplerQueue, pipeline: Pipeline) -> None:
        """Start a pipeline and mark it idle. One that keeps failing backs off, since each start takes others' CPU."""
        while not pipeline.ready and not queue.closed:
            if streak := max((health.streak for health in queue.health.values()), default=0):
                await asyncio.sleep(Backoff(0.25, 30, self._peer.random, failures=streak - 1).next_pause_s())
            try:
                await pipeline.start()
            except DenseError as error:
                log.warning("%s/%s cannot start: %s", queue.graph.name, queue.sampler.name, error)
        if queue.closed:
            await pipeline.close()
        else:
            queue.idle.append(pipeline)
            self._wake.fire()

    async def _close(self, queue: SamplerQueue) -> None:
        queue.closed = True
        for job in (*queue.timely, *queue.late):
            if not job.done.done():
                job.done.set_exception(Unable("The application has changed."))
        await asyncio.gather(*(pipeline.close() for pipeline in queue.pipelines))

    async def _profile(self, graph: Graph, sampler: ComponentSpec) -> float | None:
        """Return the CPU seconds of one reading, as measured here or else on an example. None if that fails."""
        for queue in self._queues.values():
            if queue.cpu_s.value and _processing(queue.graph, queue.sampler) == _processing(graph, sampler):
                return queue.cpu_s.value
        pipeline = self._pipeline(graph, sampler, {})
        try:
            await pipeline.start()
            reading = await pipeline.example()
            for _ in range(2):  # the first may pay for loading a model
                if (processed := await pipeline.process([reading])).lost.any():
                    return None
            return processed.cpu_s
        except DenseError:
            return None
        finally:
            await pipeline.close()


def _processing(graph: Graph, sampler: ComponentSpec) -> object:
    return sampler.settings["sensor"], [(part.use, part.settings) for part in transforms(graph, sampler)]
