"""A replay on a Dask cluster, with the functions of a local one. Fixes stay on the workers.

    read (parallel) → slice by time → cluster (parallel) → the other steps (in order) → periods, to the client

Every task is deterministic and changes no input, so Dask can repeat those that a lost worker held. Fixes travel as
dictionaries of arrays, whose size Dask can see when it decides what to spill.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from operator import getitem
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dense.core.arrays import Ints
from dense.core.errors import DenseError, import_extra
from dense.core.fixes import Fixes
from dense.core.units import Radius
from dense.graph.component import Port, Step, StepContext
from dense.graph.ports import Clustered
from dense.period import ShardState, StepChain
from dense.presence.latest import period_end
from dense.regions.exchange import Stage
from dense.replay.base import Replay
from dense.replay.periods import (
    ClosedPeriod,
    ReplayState,
    Window,
    add_to_backdrop,
    by_period_and_device,
    period_windows,
)
from dense.results.report.backdrop import Backdrop
from dense.traces.file_ranges import FileRange, absolute
from dense.traces.ids import DeviceIds
from dense.traces.jobs import JobResult, Reader
from dense.traces.options import ReadOptions
from dense.traces.read_plan import plan_read
from dense.traces.read_stats import ReadStats
from dense.traces.runs import merged, sample_window, time_index, within
from dense.traces.trace import Progress
from dense.traces.trace_checks import conclude_pass

TASKS_PER_RUN = 32  # about 130 MB of files
WINDOW_ROWS = 1 << 19

_Arrays = dict[str, NDArray[Any]]
_Labels = dict[int, NDArray[np.int32]]  # by period's end
_State = tuple[ReplayState, Backdrop]
_Future = Any
T = TypeVar("T")


@contextmanager
def connect(address: str) -> Iterator[Any]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DenseError(f"No Dask scheduler answers at {address}: {error}. Give tcp://HOST:PORT.") from None
    with client:
        yield client


@dataclass(frozen=True)
class _Digest:
    """What the client learns of a run."""

    stats: ReadStats
    ids: pl.DataFrame
    time_indexes: list[Ints]


class DaskReplay(Replay):
    """A replay of files that the workers read. A chain's clusterer must be its first step, and keep no state."""

    def __init__(self, client: Any, paths: list[str], reading: ReadOptions, period_us: int, progress: Progress) -> None:
        self._client = client
        self._check_workers()
        self._reader, self._tasks, notes = self._wait(self._submit(plan_read, [*map(absolute, paths)], reading))
        while True:
            self._read(period_us, deepcopy(notes), progress)
            judged = self._submit(partial(conclude_pass, self._reader, self._tasks, self.stats, self.ids.count))
            again, self.stats.notes = self._wait(judged)
            if again is None:
                break
            self._reader = replace(self._reader, options=again)
        self.span_us = int(np.ptp(np.concatenate(self._time_indexes)))
        self.first_job = partial(_first_job, self._reader, self._tasks[0])
        self.rewind()

    def inspect(self, function: Callable[[Fixes], T]) -> T:
        sample = self._blocks([sample_window(self._time_indexes)], 0)[0]
        found: T = self._wait(self._submit(_inspect, function, sample))
        return found

    def periods(
        self, chain: StepChain, keep: Callable[[ClosedPeriod], T], progress: Progress
    ) -> Generator[T, None, None]:
        spans = period_windows(self._time_indexes, WINDOW_ROWS, chain)
        blocks = self._blocks(spans, chain.slot_us)
        ahead = 2 * max(1, sum(self._client.nthreads().values()))
        stops = np.array([stop_us for _, stop_us in spans])
        steps, clustering = self._submit(deepcopy, chain), replace(chain, steps=chain.steps[:1])
        state, waiting = self._submit(deepcopy, (self.state, self.backdrop)), deque[_Future]()
        for index, window in enumerate(spans):
            lead_in = window[0] - period_end(chain.ttl_us - 1, chain.period_us), window[1]
            first = int(stops.searchsorted(lead_in[0], "right"))
            clusters = (
                self._submit(_cluster, clustering, lead_in, blocks[first : index + 1]) if chain.clusters else None
            )
            closed = self._submit(_close, steps, window, blocks[index], clusters, state, keep)
            state = self._submit(getitem, closed, 0)
            waiting.append(self._submit(getitem, closed, 1))
            while len(waiting) > (ahead if index + 1 < len(spans) else 0):
                yield from self._wait(waiting.popleft())
                progress((index + 1 - len(waiting)) / len(spans))
        self.state, self.backdrop = self._wait(self._submit(_without_fixes, state))

    def close(self) -> None:
        self._runs.clear()

    def _read(self, period_us: int, stats: ReadStats, progress: Progress) -> None:
        self.stats, self.ids = stats, DeviceIds()
        self._time_indexes: list[Ints] = []
        self._runs: list[tuple[_Future, int, int]] = []  # each with its first and last time
        reader, starts = self._reader.keeping(period_us), range(0, len(self._tasks), TASKS_PER_RUN)
        runs = [self._submit(_read, reader, self._tasks[start : start + TASKS_PER_RUN]) for start in starts]
        digests = deque(self._submit(getitem, run, 1) for run in runs)
        for index, run in enumerate(runs):
            digest: _Digest = self._wait(digests.popleft())
            self.stats.add(digest.stats)
            self.ids.add(digest.ids)
            if digest.time_indexes:
                self._time_indexes += digest.time_indexes
                times = np.concatenate(digest.time_indexes)
                self._runs.append((run, int(times.min()), int(times.max())))
            progress((index + 1) / len(runs))

    def _blocks(self, spans: list[Window], period_us: int) -> list[_Future]:
        """Each span's fixes. One run is sliced after another, so that a spilled run is loaded once."""
        slices: list[list[_Future]] = [[] for _ in spans]
        for run, first_us, last_us in self._runs:
            for held, window in zip(slices, spans, strict=True):
                if first_us < window[1] and last_us >= window[0]:
                    held.append(self._submit(_slice, run, window))
        return [self._submit(_merge, held, period_us, self.stats.points) for held in slices]

    def _submit(self, function: Any, *arguments: object) -> _Future:
        return self._client.submit(function, *arguments, pure=False)

    def _wait(self, future: _Future) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            raise DenseError(f"The Dask cluster gave up a task. See its workers' logs and memory. {error}") from None

    def _check_workers(self) -> None:
        ours = version("dense-events")
        for worker, theirs in self._client.run(version, "dense-events", on_error="return").items():
            if isinstance(theirs, str | ImportError) and theirs != ours:
                raise DenseError(f"The Dask worker {worker} lacks dense-events {ours}. Install it on every worker.")


def _read(reader: Reader, tasks: list[list[FileRange]]) -> tuple[_Arrays, _Digest]:
    stats, names, runs = ReadStats(), DeviceIds(), []
    for parsed in (job() for task in tasks for job in reader.jobs(task)):
        stats.add(parsed.stats)
        names.add(parsed.ids)
        runs.append(parsed.fixes)
    return vars(merged(runs)), _Digest(stats, names.table(), [time_index(run) for run in runs if len(run)])


def _slice(run: tuple[_Arrays, _Digest], window: Window) -> _Arrays:
    return vars(within(Fixes(**run[0]), *window))


def _merge(slices: list[_Arrays], period_us: int, points: bool) -> _Arrays:
    return vars(merged((Fixes(**piece) for piece in slices), period_us, points))


def _first_job(reader: Reader, task: list[FileRange]) -> JobResult:
    return next(reader.jobs(task))()


def _inspect(function: Callable[[Fixes], T], sample: _Arrays) -> T:
    return function(Fixes(**deepcopy(sample)))  # off the wire, it is read-only


def _cluster(chain: StepChain, window: Window, blocks: list[_Arrays]) -> _Labels:
    """Cluster a window's periods. It starts a `ttl` early, to rebuild presence, so that no window waits for another."""
    fixes = by_period_and_device(within(Fixes.concat([Fixes(**block) for block in blocks]), *window), chain.period_us)
    periods = ReplayState().close_window(chain, window, fixes)
    return {closed.end_us: closed.first(Port.CLUSTERS).labels.astype(np.int32) for closed in periods}


class _Clustered(Step):
    """Stands in for a clusterer whose labels are known."""

    output = Port.CLUSTERS

    clusterer: Any
    labels: Any

    def run(self, context: StepContext, *inputs: Any) -> Stage[Clustered]:
        yield from ()
        labels = self.labels[context.end_us].astype(np.int64) if len(context.presence) else np.zeros(0, np.int64)
        return Clustered(labels, Radius.parse(self.clusterer.eps), self.clusterer.min_points)


def _close(
    chain: StepChain,
    window: Window,
    block: _Arrays,
    labels: _Labels | None,
    before: _State,
    keep: Callable[[ClosedPeriod], T],
) -> tuple[_State, list[T]]:
    (state, backdrop), fixes = deepcopy(before), by_period_and_device(Fixes(**block), chain.period_us)
    if labels is not None:
        add_to_backdrop(backdrop, fixes, chain.period_us)
        (spec, clusterer), *rest = chain.steps
        chain = replace(chain, steps=[(spec, _Clustered(clusterer=clusterer, labels=labels)), *rest])
    return (state, backdrop), list(map(keep, state.close_window(chain, window, fixes)))


def _without_fixes(last: _State) -> _State:
    return ReplayState(ShardState(local=last[0].shard.local), last[0].central), last[1]
