"""Where the fixes are, as counts in small cells. Drawn under the events, it shows the streets with no base map."""

from typing import Any

import numpy as np

from dense.core.arrays import Floats, Ints, run_starts
from dense.regions.plan import DEPTH, codes
from dense.results.report.bundle import pack

_BATCH = 500_000  # positions held before they are counted


class Backdrop:
    """Counts in quadtree cells, which double in size whenever more than `most_cells` are in use.

    The result does not depend on the order or grouping of the positions.
    """

    def __init__(self, most_cells: int = 800_000) -> None:
        self._most_cells = most_cells
        self._depth = DEPTH
        self._cells, self._counts = np.empty((2, 0), np.int64)
        self._waiting: list[Ints] = []
        self._waiting_rows = 0

    def add(self, *, lat: Floats, lon: Floats) -> None:
        self._waiting.append(codes(lat=lat, lon=lon))
        self._waiting_rows += len(lat)
        if self._waiting_rows >= min(_BATCH, 2 * self._most_cells):
            self._count_waiting()

    def merge(self, other: "Backdrop") -> None:
        other._count_waiting()
        self.add_cells(other._cells, other._counts, other._depth)

    def packed(self) -> dict[str, Any]:
        """JSON for `EventMap.setBackdrop`. Each cell's code is given as a step from the one before."""
        self._count_waiting()
        steps = np.diff(self._cells, prepend=0)
        return {
            "depth": self._depth,
            **pack({"steps": steps}, np.int64),
            **pack({"counts": np.minimum(self._counts, 2**16 - 1)}, np.uint16),
        }

    def _count_waiting(self) -> None:
        if self._waiting:
            cells = np.sort(np.concatenate(self._waiting) >> 2 * (DEPTH - self._depth))
            self._waiting, self._waiting_rows = [], 0
            self.add_cells(*_totals(cells, np.ones(len(cells), np.int64)), self._depth)

    def add_cells(self, cells: Ints, counts: Ints, depth: int) -> None:
        """Add the counts of rising cells, at any depth."""
        shared = min(depth, self._depth)
        cells = np.concatenate([self._cells >> 2 * (self._depth - shared), cells >> 2 * (depth - shared)])
        order = np.argsort(cells, kind="stable")  # two rising runs, so this is one merge
        cells, counts = cells[order], np.concatenate([self._counts, counts])[order]
        del order
        cells, counts = _totals(cells, counts)
        while len(cells) > self._most_cells:
            (cells, counts), shared = _totals(cells >> 2, counts), shared - 1
        self._cells, self._counts, self._depth = cells, counts, shared


def _totals(rising: Ints, counts: Ints) -> tuple[Ints, Ints]:
    firsts = run_starts(rising)
    return rising[firsts], np.add.reduceat(counts, firsts)
