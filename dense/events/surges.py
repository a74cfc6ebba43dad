"""Neighbouring blocks whose counts are too high, joined into surges on the coordinator."""

from dataclasses import dataclass

import numpy as np

from dense.arrays import Floats, Ints
from dense.codec import storable
from dense.compiled import kernel
from dense.events.census import Verdicts
from dense.events.grid import BLOCK, Grid, find
from dense.events.links import Discs

SUSTAINED = 0.6  # of the threshold: a surge that has begun goes on while it scores this much

_BODY = 0.8  # of a surge's highest score


@storable
@dataclass(frozen=True, eq=False)
class Surges:
    cell: Ints  # in order
    surge: Ints  # of each cell
    score: Floats  # of each surge

    @classmethod
    def none(cls) -> "Surges":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))

    def of(self, cells: Ints) -> Ints:
        """The surge in each of some sorted cells, or -1."""
        surges = np.full(len(cells) + 1, -1)
        surges[find(cells, self.cell)] = self.surge
        return surges[:-1]

    def within(self, cells: Ints) -> "Surges":
        """The part that a region with these cells needs."""
        rows = np.flatnonzero(find(cells, self.cell) >= 0)
        return Surges(self.cell[rows], self.surge[rows], self.score[:0])


def find_surges(grid: Grid, warm: Verdicts, threshold: float, going_on: Discs) -> Surges:
    """`warm` are the blocks that score enough to sustain a surge. Those that touch are one surge at most.

    A surge covers its highest block, and the cells whose blocks come near that score or pass the threshold.
    """
    if not len(warm):
        return Surges.none()
    around = grid.around(warm.cell, BLOCK)
    peak = np.arange(len(warm))
    _join(find(warm.cell, around), warm.score, peak)
    peaks = np.flatnonzero(peak == np.arange(len(warm)))
    stands = warm.score[peaks] >= threshold
    if len(going_on.radius_m):
        lat, lon = grid.centres(warm.cell[peaks])
        stands[Discs.of(lat=lat, lon=lon, radius_m=np.full(len(peaks), grid.cell_m)).touching(going_on)[0]] = True
    peaks = peaks[stands]
    surge = find(peaks, peak)
    body = (surge >= 0) & (warm.score >= np.minimum(threshold, _BODY * warm.score[peak]))
    cells, firsts = np.unique(np.concatenate([warm.cell[body], around[peaks].ravel()]), return_index=True)
    surges = np.concatenate([surge[body], np.repeat(np.arange(len(peaks)), around.shape[1])])
    return Surges(cells, surges[firsts], warm.score[peaks])


@kernel
def _root(parent: Ints, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@kernel
def _join(neighbours: Ints, score: Floats, parent: Ints) -> None:
    """Union-find that leaves each row pointing at the highest, and then first, of its component."""
    for row in range(len(parent)):
        for way in range(neighbours.shape[1]):
            if neighbours[row, way] >= 0:
                one, other = _root(parent, row), _root(parent, neighbours[row, way])
                first, second = min(one, other), max(one, other)
                parent[first] = parent[second] = second if score[second] > score[first] else first
    for row in range(len(parent)):
        parent[row] = _root(parent, row)
