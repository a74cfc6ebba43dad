"""A recorded trace: read once, from any files or frame, and then retrieved by time."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from dense.core.errors import InputError
from dense.core.fixes import Fixes
from dense.traces.file_ranges import FileRange
from dense.traces.forks import refuse_dead_threads
from dense.traces.formats.frames import Table, as_table, is_frame
from dense.traces.ids import DeviceIds
from dense.traces.jobs import JobResult, Reader
from dense.traces.options import ReadOptions
from dense.traces.read_plan import plan_read
from dense.traces.read_stats import ReadStats
from dense.traces.run_ahead import run_ahead
from dense.traces.runs import BLOCK_ROWS, Runs, sample_window, windows
from dense.traces.trace_checks import conclude_pass, reread_options

Progress = Callable[[float], None]  # told the share that is done


@dataclass
class Trace:
    """A trace's accepted fixes, in bounded memory. Use it in a `with` block, which releases its temporary file."""

    stats: ReadStats
    first_job: Callable[[], JobResult]  # reads the first few megabytes again, keeping every fix
    slot_us: int = 0  # if not 0, each run holds only a device's greatest fix in each such span
    ids: DeviceIds = field(default_factory=DeviceIds)  # call it with device keys to get their ids
    runs: Runs = field(default_factory=Runs)
    sensor: list[pl.DataFrame] = field(default_factory=list)  # see `ConvertedRows.sensor`

    @property
    def span_us(self) -> tuple[int, int]:
        """The times of the first and the last fix."""
        return int(min(run[0] for run in self.runs.time_indexes)), int(max(run[-1] for run in self.runs.time_indexes))

    def blocks(self, rows: int = BLOCK_ROWS) -> Iterator[Fixes]:
        """Yield all the fixes in time order, about so many at a time. No instant is split, and points have no keys."""
        return filter(len, (self.runs.between(*span, keyed=False) for span in windows(self.runs.time_indexes, rows)))

    def sample(self) -> Fixes:
        """Return all the fixes or, past three million, all those of a stretch of time in the middle."""
        return self.runs.between(*sample_window(self.runs.time_indexes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.runs.close()


def read_trace(
    source: Any, options: ReadOptions | None = None, *, period_us: int = 0, progress: Progress = lambda share: None
) -> Trace:
    """Read a frame, a path or several paths. Given a period, only each device's greatest fix in it need be kept."""
    refuse_dead_threads()
    reader, stats = Reader(options or ReadOptions()), ReadStats()
    tasks: list[list[FileRange]] = []
    if is_frame(source):
        source = as_table(source)
    else:
        reader, tasks, stats = plan_read(paths_of(source), reader.options)
    total = sum(part.stop - part.start for task in tasks for part in task)

    def jobs(reader: Reader) -> Iterator[Callable[[], JobResult]]:
        if isinstance(source, Table):
            return reader.frame_jobs(source)
        return (job for task in tasks for job in reader.jobs(task))

    while True:
        trace, done = Trace(deepcopy(stats), lambda: next(jobs(reader))(), period_us), 0  # noqa: B023
        with ExitStack() as cleanup:
            cleanup.enter_context(trace)
            with closing(run_ahead(jobs(reader.keeping(period_us)))) as results:
                for parsed in results:
                    trace.stats.add(parsed.stats)
                    trace.ids.add(parsed.ids)
                    trace.runs.add(parsed.fixes)
                    trace.sensor += parsed.sensor
                    done += parsed.stored_bytes
                    progress(done / max(1, total))
                    if reread_options(reader.options, trace.stats, finished=False):
                        break
            again, trace.stats.notes = conclude_pass(reader, tasks or source, trace.stats, trace.ids.count)
            if again is None:
                trace.runs.points = trace.stats.points
                cleanup.pop_all()
                return trace
        reader = replace(reader, options=again)


def paths_of(source: Any) -> list[str]:
    try:
        if isinstance(source, Mapping):
            raise TypeError  # its keys would pass for paths
        return [os.fsdecode(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    except TypeError:
        wanted = "a path, a list of paths, or a pandas, GeoPandas or Polars frame"
        raise InputError(f"A {type(source).__name__} cannot be read. Give {wanted}.") from None
