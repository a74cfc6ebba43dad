"""Judging a place with no history: against its surroundings."""

import numpy as np

from dense.arrays import Ints
from dense.events.census import Counts, Verdicts
from dense.events.grid import BLOCK, SURROUNDINGS, Grid
from dense.events.significance import excess_score

CRUSH_SCORE = 8.0

_CRUSH_RATIO = 2.5
_LEAST = 0.05  # of min_points: what an empty place is taken to hold, so that its score is finite
_BLOCKS_AROUND = (2 * SURROUNDINGS + 1) ** 2 / (2 * BLOCK + 1) ** 2


def against_surroundings(grid: Grid, counts: Counts, cells: Ints, *, min_points: int, crushes: bool) -> Verdicts:
    """A block is expected to be as dense as the stray devices around it.

    With `crushes`, it scores if it is far denser than all devices around it, when those are a crowd themselves.
    """
    devices = grid.sums(counts.cell, counts.devices, at=cells, steps=BLOCK)
    strays = grid.sums(counts.cell, counts.strays, at=cells, steps=SURROUNDINGS)
    score = np.zeros(len(cells))
    if crushes:
        around = (grid.sums(counts.cell, counts.devices, at=cells, steps=SURROUNDINGS) - devices) / (_BLOCKS_AROUND - 1)
        packed = np.flatnonzero((devices >= _CRUSH_RATIO * around) & (4 * around >= min_points))
        score[packed] = excess_score(devices[packed], around[packed])
    return Verdicts(cells, devices, np.maximum(strays / _BLOCKS_AROUND, _LEAST * min_points), score)
