"""An external sort of fixes by time. A run is a batch of fixes in time order."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Ints
from dense.core.fixes import Fixes
from dense.ingest.device_keys import as_points
from dense.presence.latest import greatest_rows

BLOCK_ROWS = 1 << 17
MEMORY_ROWS = 6_000_000
SAMPLE_ROWS = 3_000_000
INDEX_ROWS = 256
NEVER_US = 1 << 62


def time_index(run: Fixes) -> Ints:
    """Take the time of every INDEX_ROWS-th row of a run, and of its last. This tells how the run fills time."""
    return np.append(run.time_us[::INDEX_ROWS], run.time_us[-1:])


def windows(time_indexes: Sequence[Ints], rows: int, period_us: int = 1) -> list[tuple[int, int]]:
    """Cut the runs' time into adjoining spans of whole periods, each with about `rows` rows or else one period."""
    times = np.sort(np.concatenate(time_indexes))
    cuts = np.append(times[:: max(1, rows // INDEX_ROWS)] // period_us, times[-1] // period_us + 1)
    return list(pairwise((np.unique(cuts) * period_us).tolist()))


def sample_window(time_indexes: Sequence[Ints]) -> tuple[int, int]:
    """Choose the span to take a sample from: all time or, for a long trace, a stretch in its middle."""
    times = np.sort(np.concatenate([index[:-1] for index in time_indexes]))
    spare = (len(times) - SAMPLE_ROWS // INDEX_ROWS) // 2
    return (int(times[spare]), int(times[-spare]) + 1) if spare > 0 else (-NEVER_US, NEVER_US)


def within(run: Fixes, start_us: int, stop_us: int) -> Fixes:
    return run.take(slice(*run.time_us.searchsorted((start_us, stop_us))))


def merged(pieces: Iterable[Fixes], period_us: int = 0, points: bool = False) -> Fixes:
    """Merge pieces into one run: `joined`, in time order."""
    return in_time_order(joined(pieces, period_us, points))


def in_time_order(fixes: Fixes) -> Fixes:
    order = np.argsort(fixes.time_us)
    return replace(fixes, **{name: column.take(order) for name, column in _filled(fixes).items()})


def _filled(fixes: Fixes) -> dict[str, NDArray[Any]]:
    """Return the columns that say anything. Most traces have no speed, battery or accuracy."""
    return {name: each for name, each in vars(fixes).items() if each.dtype != np.float32 or not np.isnan(each).all()}


def joined(pieces: Iterable[Fixes], period_us: int = 0, points: bool = False) -> Fixes:
    """Join pieces, unsorted. Given a period, only each device's greatest fix in each period is kept.

    With `points`, every row is kept, with the key that a node would give it. The pieces must then hold whole instants.
    """
    if points:
        return as_points(joined(pieces))

    def combined(held: list[Fixes]) -> Fixes:
        fixes = Fixes.concat(held)
        return fixes.take(greatest_rows(fixes, period_us)) if period_us else fixes

    held, rows, limit = [Fixes.of()], 0, 8 * BLOCK_ROWS
    for piece in pieces:
        held.append(piece)
        rows += len(piece)
        if period_us and rows > limit:
            held = [combined(held)]
            rows = len(held[0])
            limit = max(limit, 2 * rows)
    return combined(held)


@dataclass(frozen=True)
class _SpilledRun:
    """A run on disk, column after column."""

    offset: int
    rows: int
    index: Ints
    dtypes: dict[str, np.dtype[Any]]  # of the columns that it has

    def read(self, file: IO[bytes], start_us: int, stop_us: int) -> Fixes:
        after, before = self.index[:-1].searchsorted((start_us, stop_us)).tolist()
        first, last = max(0, after - 1) * INDEX_ROWS, min(self.rows, before * INDEX_ROWS)
        columns, offset = {}, self.offset
        for name, dtype in self.dtypes.items():
            columns[name] = np.empty(last - first, dtype)
            file.seek(offset + first * dtype.itemsize)
            file.readinto(columns[name].data)  # type: ignore[attr-defined]
            offset += self.rows * dtype.itemsize
        return within(Fixes.of(**columns), start_us, stop_us)


class Runs:
    """Holds any number of fixes for retrieval by time. Past MEMORY_ROWS, they move to a temporary file."""

    def __init__(self) -> None:
        self.time_indexes: list[Ints] = []  # of each run as it was added
        self.points = False  # whether the rows are given back as points
        self._held: list[Fixes] = []
        self._held_rows = 0
        self._spilled: list[_SpilledRun] = []
        self._file: IO[bytes] | None = None
        self._reading = threading.Lock()

    def add(self, run: Fixes) -> None:
        """Take fixes that are in time order."""
        if len(run):
            self.time_indexes.append(time_index(run))
            self._held.append(run)
            self._held_rows += len(run)
        if self._held_rows > MEMORY_ROWS:
            self._spill()

    def between(self, start_us: int, stop_us: int, *, keyed: bool = True) -> Fixes:
        """Merge the fixes of `[start, stop)` in time order. Unless `keyed`, points keep their keys as read."""
        return merged(self._pieces(start_us, stop_us), points=self.points and keyed)

    def unsorted(self, start_us: int, stop_us: int, period_us: int = 0) -> Fixes:
        """Join the fixes of `[start, stop)`. Threads may call this at once, if none is adding."""
        return joined(self._pieces(start_us, stop_us), period_us, self.points)

    def close(self) -> None:
        self._held = []
        if self._file:
            self._file.close()

    def _pieces(self, start_us: int, stop_us: int) -> Iterator[Fixes]:
        for spilled in self._spilled:
            if self._file and spilled.index[0] < stop_us and spilled.index[-1] >= start_us:
                with self._reading:
                    piece = spilled.read(self._file, start_us, stop_us)
                yield piece
        yield from _slices(self._held, start_us, stop_us)

    def _spill(self) -> None:
        """Move the runs in memory to the temporary file, which has no name and so vanishes with the process."""
        self._file = self._file or tempfile.TemporaryFile(prefix="dense-")  # noqa: SIM115
        self._file.seek(0, 2)
        for start_us, stop_us in windows(self.time_indexes[-len(self._held) :], BLOCK_ROWS):
            if len(run := merged(_slices(self._held, start_us, stop_us))):
                columns = _filled(run)
                dtypes = {name: column.dtype for name, column in columns.items()}
                self._spilled.append(_SpilledRun(self._file.tell(), len(run), time_index(run), dtypes))
                self._file.writelines(column.data for column in columns.values())
        self._file.flush()
        self._held, self._held_rows = [], 0


def _slices(runs: list[Fixes], start_us: int, stop_us: int) -> Iterator[Fixes]:
    return (within(run, start_us, stop_us) for run in runs if run.time_us[0] < stop_us and run.time_us[-1] >= start_us)
