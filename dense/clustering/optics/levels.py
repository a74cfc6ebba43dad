"""Grids of several reaches over the same points, so that a search in a crowd need not go far.

Points can be taken out. A point is named by its first place in the finest grid.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.grid import Grid, build
from dense.clustering.simd import LANES, append, within
from dense.clustering.space import Int32s, Point, plane
from dense.core.arrays import Floats
from dense.core.compiled import inlined_part

_MAX_QUARTERINGS = 32
_SHORT_RUN = 4 * LANES  # quicker to scan whole than block by block


class Levels(NamedTuple):
    """The columns of each `Grid`, stacked from the finest to the widest."""

    limits: Floats  # each level's squared reach
    points: Floats
    names: Int32s  # by place
    places: Int32s  # by name
    blocks: Int32s  # by place
    starts: Int32s
    ends: Int32s  # by block: where the points that are still in stop
    windows: Int32s


def grids_for(reach: float, first: Floats, second: Floats, max_window: int) -> list[tuple[float, Grid]]:
    """Squared reaches and their grids, from one whose usual window holds `max_window` points at most, up to `reach`."""
    found = [(reach * reach, build(plane(reach), first, second))]
    window, reach = _mean_window(found[0][1]), min(reach, max(np.abs(first).max(), np.abs(second).max()))
    for _ in range(_MAX_QUARTERINGS):
        if window <= max_window or (reach := reach / 4) * reach == 0:
            break
        grid = build(plane(reach), first, second)
        if 2 * _mean_window(grid) < window:
            found, window = [(reach * reach, grid), *found], _mean_window(grid)
    return found


def _mean_window(grid: Grid) -> float:
    """The mean size of a point's window."""
    sizes = grid.windows[:, 1::2].sum(axis=1) - grid.windows[:, ::2].sum(axis=1)
    return float((sizes * np.diff(grid.starts)).sum() / len(grid.rows))


def stacked(limits: list[float], grids: list[Grid]) -> Levels:
    size, most = len(grids[0].rows), max(len(grid.windows) for grid in grids)
    names, places, blocks = np.empty((3, len(grids), size), np.int32)
    starts, windows = np.zeros((len(grids), most + 1), np.int32), np.zeros((len(grids), most, 6), np.int32)
    by_row = np.empty(size, np.int32)
    by_row[grids[0].rows] = np.arange(size)
    for level, grid in enumerate(grids):
        names[level] = by_row[grid.rows]
        places[level, names[level]] = np.arange(size)
        blocks[level] = np.repeat(np.arange(len(grid.windows)), np.diff(grid.starts))
        starts[level, : len(grid.starts)], windows[level, : len(grid.windows)] = grid.starts, grid.windows
    points = np.stack([grid.points for grid in grids])
    return Levels(np.array(limits), points, names, places, blocks, starts, starts[:, 1:].copy(), windows)


@inlined_part
def take_out(levels: Levels, name: int) -> None:
    """Remove a point from every level. Its block's last point fills the gap, and one at infinity fills that one's."""
    for level in range(len(levels.limits)):
        place = levels.places[level, name]
        block = levels.blocks[level, place]
        levels.ends[level, block] = last = levels.ends[level, block] - 1
        levels.names[level, place] = moved = levels.names[level, last]
        levels.places[level, moved] = place
        for axis in range(2):
            levels.points[level, axis, place] = levels.points[level, axis, last]
        levels.points[level, 0, last] = math.inf


@inlined_part
def search(levels: Levels, level: int, name: int, centre: Point, found: Int32s) -> int:
    """List the places within a level's reach of a point, which may itself be out, and count them."""
    points, own, size = levels.points[level], levels.blocks[level, levels.places[level, name]], 0
    for run in range(0, 6, 2):
        start, end = levels.windows[level, own, run], levels.windows[level, own, run + 1]
        while start < end:
            stop = following = end
            if end - start > _SHORT_RUN:
                block = levels.blocks[level, start]
                stop, following = levels.ends[level, block], levels.starts[level, block + 1]
            for at in range(start, stop, LANES):
                size = append(found, size, at, within(points, at, stop, centre, levels.limits[level]))
            start = following
    return size
