"""Neighbouring blocks whose counts are too high, joined into surges on the coordinator, and the threshold for that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dense.clustering.space import Int32s, find_root
from dense.core.arrays import Columns, Floats, Ints, find
from dense.core.codec import storable
from dense.core.compiled import lean_kernel
from dense.events.grid import BLOCK, SphereGrid
from dense.events.tracking.discs import Discs

SUSTAINED = 0.6  # of the threshold: a surge that has begun goes on while it scores this much

_BODY = 0.8  # of a surge's highest score
_LEVELS = np.arange(24, 200) / 10
_COMMON_PER_DAY = 40
_STEP = 1.38
_STEP_PER_DOUBLING = 0.91
_MEMORY_DAYS = 4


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
    """A period's surges, and the cells that each covers."""

    cell: Ints  # in order
    surge: Ints  # of each cell
    score: Floats  # of each surge

    @classmethod
    def none(cls) -> "Surges":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))

    def of(self, cells: Ints) -> Ints:
        """The surge in each of some sorted cells, or -1."""
        surges = np.full(len(cells) + 1, -1)
        if len(self.cell):
            surges[find(cells, self.cell)] = self.surge
        return surges[:-1]

    def joined_within(self, grid: SphereGrid, footprints: Discs) -> "Surges":
        """Make one of the surges that reach into the same footprint, so that a wide event sheds no new ones."""
        lat, lon = grid.centres(self.cell)
        cells, footprint = Discs.of(lat=lat, lon=lon, radius_m=np.zeros(len(lat))).touching(footprints)
        key = len(footprints.radius_m) + np.arange(len(self.score))
        np.minimum.at(key, self.surge[cells], footprint)
        keys, joined = np.unique(key, return_inverse=True)
        score = np.zeros(len(keys))
        np.maximum.at(score, joined, self.score)
        return Surges(self.cell, joined[self.surge], score)


def highest_neighbours(grid: SphereGrid, candidates: CandidateBlocks) -> Ints:
    """For each block, the row of the highest among those that it overlaps, directly or through others."""
    peak = np.arange(len(candidates.cell), dtype=np.int32)
    if len(peak) > 1:
        _join(find(candidates.cell, grid.around(candidates.cell, 2 * BLOCK)), candidates.score, peak)
    return peak.astype(np.int64)


def find_surges(
    grid: SphereGrid, candidates: CandidateBlocks, peak: Ints, threshold: float, ongoing: Callable[[], Discs]
) -> Surges:
    """Join overlapping blocks into a surge if their peak passes the threshold, or sustains one that is `ongoing`.

    It covers its highest block, and the cells whose blocks come near that score or pass the threshold.
    """
    (peaks,) = ((peak == np.arange(len(peak))) & (candidates.score >= SUSTAINED * threshold)).nonzero()
    stands = candidates.score[peaks] >= threshold
    if np.count_nonzero(stands) < len(stands) and len(footprints := ongoing()):
        lat, lon = grid.centres(candidates.cell[peaks])
        stands[Discs.of(lat=lat, lon=lon, radius_m=np.zeros(len(peaks))).touching(footprints)[0]] = True
    if not np.count_nonzero(stands):
        return Surges.none()
    peaks = peaks[stands]
    surge, blocks = find(peaks, peak), grid.around(candidates.cell[peaks], BLOCK)
    body = (surge >= 0) & (candidates.score >= np.minimum(threshold, _BODY * candidates.score[peak]))
    cells, firsts = np.unique(np.concatenate([candidates.cell[body], blocks.ravel()]), return_index=True)
    surges = np.concatenate([surge[body], np.repeat(np.arange(len(peaks)), blocks.shape[1])])
    return Surges(cells, surges[firsts], candidates.score[peaks])


@lean_kernel
def _join(neighbours: Ints, score: Floats, parent: Int32s) -> None:
    """Union-find that leaves each row pointing at the highest, and then first, of its component."""
    for row in range(len(parent)):
        for way in range(neighbours.shape[1]):
            if neighbours[row, way] >= 0:
                one, other = find_root(parent, row), find_root(parent, neighbours[row, way])
                first, second = min(one, other), max(one, other)
                parent[first] = parent[second] = second if score[second] > score[first] else first
    for row in range(len(parent)):
        parent[row] = find_root(parent, row)


@storable("events.Calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Sets the threshold for a surge from the scores that the same stream has reached by chance.

    Scores are not true standard deviations: they run higher in a large or restless fleet than in a small or calm one.
    The history shows which score is reached 40 times a day, and the threshold stands a fixed step above it. Peaks above
    the threshold are left out, so a busy week of real events does not blunt the next.
    """

    rises: Floats = field(default_factory=lambda: np.zeros(len(_LEVELS)))  # how often a peak rose past each level
    days: float = 0.0  # over which they were counted; both fade

    @cached_property
    def common(self) -> float:
        """The score that peaks rise past 40 times a day."""
        return _level_passed(self.rises, _COMMON_PER_DAY * self.days)

    def levels(self, sensitivity: float, step: float = _STEP) -> tuple[float, float]:
        """The threshold, and the lowest score that the coordinator needs to hear of."""
        common = self.common
        threshold = common * step * _STEP_PER_DOUBLING ** math.log2(sensitivity)
        return round(threshold, 3), round(SUSTAINED * min(threshold, common * _STEP), 3)

    def faded(self, share: float) -> "Calibration":
        """The same threshold on less evidence, so that it soon follows what comes next."""
        return Calibration(self.rises * share, self.days * share)

    def after(self, candidates: CandidateBlocks, peak: Ints, days: float) -> "Calibration":
        """Count a period's peaks, given each block's highest neighbour."""
        kept = _MEMORY_DAYS / (_MEMORY_DAYS + days)
        rises = np.empty(len(_LEVELS))
        _count_rises(self.rises, kept, candidates.arrays, peak, self.common * _STEP, rises)
        return Calibration(rises, self.days * kept + days)


@lean_kernel
def _level_passed(rises: Floats, times: float) -> float:
    """The highest level that has been passed so many times, between the two that were counted."""
    for at in range(len(rises) - 1, -1, -1):
        if rises[at] > times:
            above = min(at + 1, len(rises) - 1)
            slope = (_LEVELS[above] - _LEVELS[at]) / (rises[at] - rises[above]) if above > at else 0.0
            return float(slope * (rises[at] - times) + _LEVELS[at])
    return float(_LEVELS[0])


@lean_kernel
def _count_rises(before: Floats, kept: float, blocks: CandidateBlocks, peak: Ints, limit: float, rises: Floats) -> None:
    """Count the levels that each peak under the `limit` has risen past, and add what is `kept` of the counts before."""
    for level in range(len(rises)):
        risen = 0
        for row in range(len(peak) if _LEVELS[level] < limit else 0):
            risen += (peak[row] == row) & (blocks.previous[row] < _LEVELS[level] <= blocks.score[row] < limit)
        rises[level] = before[level] * kept + risen
