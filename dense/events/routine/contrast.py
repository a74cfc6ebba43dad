"""Judging a place with no history: against its surroundings."""

import numpy as np

from dense.core.arrays import Ints
from dense.events.grid import BLOCK, SURROUNDINGS
from dense.events.routine.cell_counts import CellCounts, Verdicts, owned
from dense.events.routine.surges import SUSTAINED, CandidateBlocks
from dense.events.settings import Tracking
from dense.events.significance import excess_score
from dense.regions.exchange import Region

CRUSH_SCORE = 8.0

_CRUSH_RATIO = 2.5
_CROWD_CELLS = 18  # a quarter of a block's surroundings
_LEAST = 0.05  # of min_points: what an empty place is taken to hold, so that its score is finite
_BLOCKS_AROUND = (2 * SURROUNDINGS + 1) ** 2 / (2 * BLOCK + 1) ** 2


def against_surroundings(region: Region, counts: CellCounts, settings: Tracking) -> Verdicts:
    """Verdicts on this region's cells that hold part of a cluster: each block against the stray devices around it."""
    grid, cells = settings.grid, counts.cell[counts.devices > counts.strays]
    cells = cells[owned(region, grid, cells)]
    devices = grid.sums(counts.cell, counts.devices, at=cells, steps=BLOCK)
    strays = np.flatnonzero(counts.strays)
    around = grid.sums(counts.cell[strays], counts.strays[strays], at=cells, steps=SURROUNDINGS)
    expected = np.maximum(around / _BLOCKS_AROUND, _LEAST * settings.min_points)
    return Verdicts(cells, devices, expected, expected, excess_score(devices, expected))


def crushes(region: Region, counts: CellCounts, settings: Tracking) -> CandidateBlocks:
    """A crush is a block whose devices stand in far fuller cells than those of a crowd around it.

    Empty cells do not count, or a crowd's edge, or a queue along a street, would pass for one. `counts` are on the
    crush grid.
    """
    grid, clustered = settings.crush_grid, counts.take(counts.devices > counts.strays)
    members, cells = clustered.devices - clustered.strays, clustered.cell[owned(region, grid, clustered.cell)]
    inside = grid.sums(clustered.cell, members, at=cells, steps=BLOCK)
    cells, inside = cells[inside >= settings.least_crush], inside[inside >= settings.least_crush]

    def sums(values: Ints, steps: int) -> Ints:
        return grid.sums(clustered.cell, values, at=cells, steps=steps)

    occupied = sums(np.ones_like(members), SURROUNDINGS) - sums(np.ones_like(members), BLOCK)
    fullness_around = (sums(members, SURROUNDINGS) - inside) / np.maximum(occupied, 1)
    ratio = sums(members * members, BLOCK) / inside / np.maximum(fullness_around, 1)
    score = excess_score(inside, inside / ratio)
    packed = (ratio >= _CRUSH_RATIO) & (occupied >= _CROWD_CELLS) & (score >= SUSTAINED * CRUSH_SCORE)
    return CandidateBlocks(cells, score, np.zeros(len(cells))).take(packed)
