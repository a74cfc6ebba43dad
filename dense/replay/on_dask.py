"""A replay on a Dask cluster, with the functions of a local one. Fixes stay on the workers.

    read (parallel) → slice by time → cluster (parallel) → fold (in order) → periods, to the client

Every task is deterministic and changes no input, so Dask can repeat those that a lost worker held. Fixes travel as
dictionaries of arrays, whose size Dask can see when it decides what to spill.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.metadata import version
from operator import getitem
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dense.core.arrays import Ints
from dense.core.errors import DenseError, import_extra
from dense.core.fixes import Fixes
from dense.replay.explain import explain_nothing
from dense.replay.periods import ClosedPeriod, ReplayState, Window, history_start, labels_of, period_windows, presences
from dense.replay.settings import DetectOptions, DetectSettings
from dense.traces.ids import DeviceIds
from dense.traces.jobs import Reader
from dense.traces.options import ReadOptions
from dense.traces.read_plan import plan_read
from dense.traces.read_stats import ReadStats
from dense.traces.runs import merged, sample_window, time_index, within
from dense.traces.sources import FileRange, absolute
from dense.traces.trace import Progress
from dense.traces.trace_checks import check_trace, reread_options

TASKS_PER_RUN = 32  # about 130 MB of files
WINDOW_ROWS = 1 << 19

_Arrays = dict[str, NDArray[Any]]
_Labels = dict[int, NDArray[np.int32]]  # by period's end
_Future = Any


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


class DaskReplay:
    def __init__(self, client: Any, paths: list[str], reading: ReadOptions, period_us: int, progress: Progress) -> None:
        self._client, self.fold = client, ReplayState()
        self._check_workers()
        self._reader, self._tasks, notes = self._wait(self._submit(plan_read, [*map(absolute, paths)], reading))
        self._read(period_us, deepcopy(notes), progress)
        if again := reread_options(self._reader.options, self.stats, finished=True):
            self._reader = replace(self._reader, options=again)
            self._read(period_us, notes, progress)
        check_trace(self._reader.options, self.stats)

    def choose(self, request: DetectOptions) -> DetectSettings:
        settings: DetectSettings = self._wait(self._submit(_choose, request, self._sample(), self.stats.accepted))
        return settings

    def periods(self, settings: DetectSettings, progress: Progress) -> Iterator[ClosedPeriod]:
        spans = period_windows(self._time_indexes, WINDOW_ROWS, settings)
        blocks = self._blocks(spans, settings.period_us)
        ahead = 2 * max(1, sum(self._client.nthreads().values()))
        stops = np.array([stop_us for _, stop_us in spans])
        state, waiting = self._submit(deepcopy, self.fold), deque[_Future]()
        for index, window in enumerate(spans):
            first = int(stops.searchsorted(history_start(window[0], settings), "right"))
            labels = self._submit(_cluster, blocks[first : index + 1], window, settings)
            folded = self._submit(_fold, state, blocks[index], labels, window, settings)
            state = self._submit(getitem, folded, 0)
            waiting.append(self._submit(getitem, folded, 1))
            while len(waiting) > (ahead if index + 1 < len(spans) else 0):
                yield from self._wait(waiting.popleft())
                progress((index + 1 - len(waiting)) / len(spans))
        self.fold = self._wait(self._submit(_without_fixes, state))

    def explain(self, settings: DetectSettings) -> list[str]:
        found: list[str] = self._wait(self._submit(_explain, self._sample(), self._reader, self._tasks[0], settings))
        return found

    def close(self) -> None:
        self._runs.clear()

    def _read(self, period_us: int, stats: ReadStats, progress: Progress) -> None:
        self.stats, self.names = stats, DeviceIds()
        self._time_indexes: list[Ints] = []
        self._runs: list[tuple[_Future, int, int]] = []  # each with its first and last time
        reader, starts = replace(self._reader, period_us=period_us), range(0, len(self._tasks), TASKS_PER_RUN)
        runs = [self._submit(_read, reader, self._tasks[start : start + TASKS_PER_RUN]) for start in starts]
        digests = deque(self._submit(getitem, run, 1) for run in runs)
        for index, run in enumerate(runs):
            digest: _Digest = self._wait(digests.popleft())
            self.stats.add(digest.stats)
            self.names.add(digest.ids)
            if digest.time_indexes:
                self._time_indexes += digest.time_indexes
                times = np.concatenate(digest.time_indexes)
                self._runs.append((run, times.min(), times.max()))
            progress((index + 1) / len(runs))

    def _blocks(self, spans: list[Window], period_us: int) -> list[_Future]:
        """Each span's fixes. One run is sliced after another, so that a spilled run is loaded once."""
        slices: list[list[_Future]] = [[] for _ in spans]
        for run, first_us, last_us in self._runs:
            for held, window in zip(slices, spans, strict=True):
                if first_us < window[1] and last_us >= window[0]:
                    held.append(self._submit(_slice, run, window))
        return [self._submit(_merge, held, period_us) for held in slices]

    def _sample(self) -> _Future:
        return self._blocks([sample_window(self._time_indexes)], 0)[0]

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


def _merge(slices: list[_Arrays], period_us: int) -> _Arrays:
    return vars(merged((Fixes(**piece) for piece in slices), period_us))


def _choose(request: DetectOptions, sample: _Arrays, total: int) -> DetectSettings:
    return request.choose(_own(sample), total)


def _cluster(blocks: list[_Arrays], window: Window, settings: DetectSettings) -> _Labels:
    """Presence is rebuilt from the earlier blocks, so that no window waits for another."""
    longer = history_start(window[0], settings), window[1]
    fixes = within(Fixes.concat([Fixes(**block) for block in blocks]), *longer)
    found = presences(Fixes.of(), fixes, longer, settings)
    return {end_us: labels_of(present, settings).astype(np.int32) for end_us, present in found if end_us > window[0]}


def _fold(
    state: ReplayState, block: _Arrays, labels: _Labels, window: Window, settings: DetectSettings
) -> tuple[ReplayState, list[ClosedPeriod]]:
    state, fixes = deepcopy(state), Fixes(**block)
    state.backdrop.add(lat=fixes.lat, lon=fixes.lon)
    found = presences(state.presence_at(window[0]), fixes, window, settings)
    return state, [state.close(end_us, present, labels[end_us].astype(np.int64), settings) for end_us, present in found]


def _without_fixes(state: ReplayState) -> ReplayState:
    return ReplayState(state.local, state.shared, state.backdrop)


def _explain(sample: _Arrays, reader: Reader, task: list[FileRange], settings: DetectSettings) -> list[str]:
    return explain_nothing(_own(sample), lambda: next(reader.jobs(task))(), settings)


def _own(arrays: _Arrays) -> Fixes:
    """Arrays off the wire may be read-only, for which kernels would compile again."""
    return Fixes(**deepcopy(arrays))
