"""Judging a place with no history: against its surroundings."""

import numpy as np

from dense.arrays import Floats, Ints
from dense.events.census import Counts, Verdicts, owned
from dense.events.grid import BLOCK, SURROUNDINGS, Grid
from dense.events.settings import Tracking
from dense.events.significance import excess_score
from dense.regions.exchange import Region

CRUSH_SCORE = 8.0

_CRUSH_RATIO = 2.5
_CROWD_CELLS = 18  # a quarter of a block's surroundings
_LEAST = 0.05  # of min_points: what an empty place is taken to hold, so that its score is finite
_BLOCKS_AROUND = (2 * SURROUNDINGS + 1) ** 2 / (2 * BLOCK + 1) ** 2


def against_surroundings(region: Region, counts: Counts, settings: Tracking, *, crushes: bool) -> Verdicts:
    """Verdicts on this region's cells that hold part of a cluster.

    A block is expected to be as dense as the stray devices around it. It scores only with `crushes`.
    """
    grid, clustered = settings.grid, counts.take(counts.devices > counts.strays)
    cells = clustered.cell[owned(region, grid, clustered.cell)]
    devices = grid.sums(counts.cell, counts.devices, at=cells, steps=BLOCK)
    strays = np.flatnonzero(counts.strays)
    around = grid.sums(counts.cell[strays], counts.strays[strays], at=cells, steps=SURROUNDINGS)
    score = _crush_scores(grid, clustered, cells, settings.min_points) if crushes else np.zeros(len(cells))
    return Verdicts(cells, devices, np.maximum(around / _BLOCKS_AROUND, _LEAST * settings.min_points), score)


def _crush_scores(grid: Grid, clustered: Counts, cells: Ints, min_points: int) -> Floats:
    """A crush is a block whose devices stand in far fuller cells than those of a crowd around it.

    Empty cells do not count, or a crowd's edge, or a queue along a street, would pass for one.
    """
    members, score = clustered.devices - clustered.strays, np.zeros(len(cells))
    inside = grid.sums(clustered.cell, members, at=cells, steps=BLOCK)
    rows = np.flatnonzero(inside >= min_points)
    inside = inside[rows]

    def sums(counts: Ints, steps: int) -> Ints:
        return grid.sums(clustered.cell, counts, at=cells[rows], steps=steps)

    occupied = sums(np.ones_like(members), SURROUNDINGS) - sums(np.ones_like(members), BLOCK)
    fullness_around = (sums(members, SURROUNDINGS) - inside) / np.maximum(occupied, 1)
    ratio = sums(members * members, BLOCK) / inside / np.maximum(fullness_around, 1)
    score[rows] = excess_score(inside, inside / ratio) * ((ratio >= _CRUSH_RATIO) & (occupied >= _CROWD_CELLS))
    return score
