"""Neighbouring blocks whose counts are too high, joined into surges on the coordinator."""

from dataclasses import dataclass

import numpy as np

from dense.clustering.space import Int32s, root
from dense.core.arrays import Columns, Floats, Ints, find
from dense.core.codec import storable
from dense.core.compiled import kernel
from dense.events.grid import BLOCK, SphereGrid
from dense.events.tracking.links import Discs

SUSTAINED = 0.6  # of the threshold: a surge that has begun goes on while it scores this much

_BODY = 0.8  # of a surge's highest score


@storable("events.Warm")
@dataclass(frozen=True, eq=False)
class CandidateBlocks(Columns):
    """Blocks that score high enough to matter, in order."""

    cell: Ints
    score: Floats
    previous: Floats  # the score a period ago


@storable("events.Surges")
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


def highest_neighbours(grid: SphereGrid, warm: CandidateBlocks) -> Ints:
    """For each block, the row of the highest among those that it overlaps, directly or through others."""
    peak = np.arange(len(warm), dtype=np.int32)
    if len(warm):
        _join(find(warm.cell, grid.around(warm.cell, 2 * BLOCK)), warm.score, peak)
    return peak.astype(np.int64)


def find_surges(grid: SphereGrid, warm: CandidateBlocks, peak: Ints, threshold: float, going_on: Discs) -> Surges:
    """Overlapping blocks are a surge if their peak passes the threshold, or sustains one that is `going_on` there.

    It covers its highest block, and the cells whose blocks come near that score or pass the threshold.
    """
    peaks = np.flatnonzero((peak == np.arange(len(warm))) & (warm.score >= SUSTAINED * threshold))
    stands = warm.score[peaks] >= threshold
    if len(going_on.radius_m) and not stands.all():
        lat, lon = grid.centres(warm.cell[peaks])
        stands[Discs.of(lat=lat, lon=lon, radius_m=np.zeros(len(peaks))).touching(going_on)[0]] = True
    if not stands.any():
        return Surges.none()
    peaks = peaks[stands]
    surge, blocks = find(peaks, peak), grid.around(warm.cell[peaks], BLOCK)
    body = (surge >= 0) & (warm.score >= np.minimum(threshold, _BODY * warm.score[peak]))
    cells, firsts = np.unique(np.concatenate([warm.cell[body], blocks.ravel()]), return_index=True)
    surges = np.concatenate([surge[body], np.repeat(np.arange(len(peaks)), blocks.shape[1])])
    return Surges(cells, surges[firsts], warm.score[peaks])


@kernel
def _join(neighbours: Ints, score: Floats, parent: Int32s) -> None:
    """Union-find that leaves each row pointing at the highest, and then first, of its component."""
    for row in range(len(parent)):
        for way in range(neighbours.shape[1]):
            if neighbours[row, way] >= 0:
                one, other = root(parent, row), root(parent, neighbours[row, way])
                first, second = min(one, other), max(one, other)
                parent[first] = parent[second] = second if score[second] > score[first] else first
    for row in range(len(parent)):
        parent[row] = root(parent, row)
