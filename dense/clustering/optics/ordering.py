"""OPTICS on grids: each point's core distance, and a walk that always goes on to the most reachable point.

Distances stay squared until the end. Ties go to the earlier row, as in scikit-learn.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.grid import Grid
from dense.clustering.optics.levels import Levels, grids_for, search, stacked, take_out
from dense.clustering.simd import LANES, append, within
from dense.clustering.space import NONE, Int32s, point_at, squared
from dense.clustering.threads import in_parts
from dense.core.arrays import Floats, Ints
from dense.core.compiled import called_part, inlined_part, lean_kernel


class Frontier(NamedTuple):
    """The points that are reached but not yet visited: a binary heap of places, least (reach, row) first."""

    heap: Int32s
    where: Int32s  # each place's index in the heap, or NONE
    reach: Floats  # by place
    rows: Int32s


@inlined_part
def _precedes(frontier: Frontier, place: int, other: int) -> bool:
    mine, theirs = frontier.reach[place], frontier.reach[other]
    return bool((mine < theirs) | ((mine == theirs) & (frontier.rows[place] < frontier.rows[other])))


@inlined_part
def _sift_up(frontier: Frontier, place: int, at: int) -> None:
    """Put a place in the heap, at the gap `at` or above it."""
    heap, where = frontier.heap, frontier.where
    while at and _precedes(frontier, place, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        where[heap[at]], at = at, (at - 1) >> 1
    heap[at], where[place] = place, at


@inlined_part
def _pop(frontier: Frontier, left: int) -> int:
    """Take the first place, leaving `left`. The gap sinks to a leaf, and the last place rises from there."""
    heap, first, at = frontier.heap, frontier.heap[0], 0
    while 2 * at + 1 < left:
        child = 2 * at + 1
        child += (child + 1 < left) & _precedes(frontier, heap[child + 1], heap[child])
        heap[at], frontier.where[heap[child]] = heap[child], at
        at = child
    _sift_up(frontier, heap[left], at)
    return int(first)


class Ordering(NamedTuple):
    """The order in which OPTICS visits the points, and the distances that it finds."""

    rows: Ints  # in the order visited
    core_distances: Floats  # the rest are by row
    reachability: Floats
    predecessors: Ints


def order(reach: float, first: Floats, second: Floats, min_points: int) -> Ordering:
    """Order one or more positions on the plane."""
    size, cores = len(first), np.full(len(first), math.inf)
    limits, grids = map(list, zip(*grids_for(reach, first, second, max_window=500 + 30 * min_points), strict=True))
    if min_points <= size:
        for limit, grid in zip(limits, grids, strict=True):
            cores[grid.rows] = _measured(grid, limit, min_points, cores[grid.rows])
    rows, names, visited, sources = grids[0].rows, *np.full((3, size), NONE)
    names[rows] = np.arange(size)
    frontier = Frontier(np.empty(size, np.int32), np.full(size, NONE, np.int32), np.full(size, math.inf), rows)
    scratch = np.empty(size + LANES, np.int32), np.zeros(len(grids), np.int64)
    _walk(stacked(limits, grids), grids[0].points, cores[rows], names, frontier, *scratch, visited, sources)
    return Ordering(rows[visited].astype(np.int64), np.sqrt(cores), np.sqrt(frontier.reach[names]), sources[names])


def _measured(grid: Grid, limit: float, min_points: int, cores: Floats) -> Floats:
    def measure(start: int, stop: int) -> None:
        room = 2 * min_points + 256
        found, scratch = np.empty(room + LANES, np.int32), np.empty((2, room + LANES))
        _core_distances(grid, limit, min_points, found, scratch, cores, start, stop)

    in_parts(measure, len(grid.windows))
    return cores


@lean_kernel
def _core_distances(
    grid: Grid, limit: float, rank: int, found: Int32s, scratch: Floats, cores: Floats, start: int, stop: int
) -> None:
    """Find each point's distance to its `rank`-th nearest neighbour, unless that is finite already.

    Whenever the candidates fill `found`, only those nearer than the best answer so far are kept.
    """
    for block in range(start, stop):
        for place in range(grid.starts[block], grid.starts[block + 1]):
            size, bound = 0, limit if cores[place] == math.inf else -1.0
            for run in range(0, 6, 2):
                at, end = grid.windows[block, run], grid.windows[block, run + 1]
                while at < end and bound >= 0:
                    size = append(found, size, at, within(grid.points, at, end, point_at(grid.points, place), bound))
                    at += LANES
                    if size >= len(found) - LANES:
                        cores[place], size = _shortlist(grid.points, place, found, size, rank, scratch)
                        bound = np.nextafter(cores[place], -1.0)
            if size >= rank:
                cores[place], size = _shortlist(grid.points, place, found, size, rank, scratch)


@called_part
def _shortlist(points: Floats, place: int, found: Int32s, size: int, rank: int, scratch: Floats) -> tuple[float, int]:
    """The `rank`-th least distance to `found[:size]`, and how many are less. Those move to the front."""
    for entry in range(size):
        scratch[0, entry] = scratch[1, entry] = squared(point_at(points, place), point_at(points, found[entry]))
    least, kept = _select(scratch[1], size, rank), 0
    for entry in range(size):
        found[kept] = found[entry]
        kept += scratch[0, entry] < least
    return least, kept


@inlined_part
def _select(values: Floats, size: int, rank: int) -> float:
    """The `rank`-th least of the values, which it overwrites, by a quickselect with no branch per value."""
    while True:
        pivot, less, equal, kept = values[size // 2], 0, 0, 0
        for at in range(size):
            less += values[at] < pivot
            equal += values[at] == pivot
        if less < rank <= less + equal:
            return float(pivot)
        sign = 1.0 if rank <= less else -1.0
        for at in range(size):
            value = values[at]
            values[kept] = value
            kept += sign * value < sign * pivot
        size, rank = kept, rank if rank <= less else rank - less - equal


@lean_kernel
def _walk(
    levels: Levels,
    points: Floats,
    cores: Floats,
    names: Ints,
    frontier: Frontier,
    found: Int32s,
    searched: Ints,
    visited: Ints,
    sources: Ints,
) -> None:
    """Visit every point, always going on to the most reachable one.

    A wider search can only offer what lies beyond a finer one's reach, so it waits until nothing nearer is left. By
    then most of a crowd has been visited and taken out. `searched` counts the visits that each level has served.
    """
    waiting = row = 0
    for visit in range(len(visited)):
        if waiting:
            waiting -= 1
            visited[visit] = _pop(frontier, waiting)
        else:
            while frontier.where[names[row]] != NONE:  # it stays set once a point has been reached
                row += 1
            visited[visit], row = names[row], row + 1
        take_out(levels, visited[visit])
        for level in range(len(levels.limits)):
            for name in visited[searched[level] : visit + 1]:
                centre = point_at(points, name)
                size = search(levels, level, name, centre, found) if cores[name] <= levels.limits[level] else 0
                for entry in range(size):
                    other = levels.names[level, found[entry]]
                    reach = max(cores[name], squared(centre, point_at(points, other)))
                    if reach < frontier.reach[other]:
                        frontier.reach[other], sources[other] = reach, frontier.rows[name]
                        new = frontier.where[other] == NONE
                        _sift_up(frontier, other, waiting if new else frontier.where[other])
                        waiting += new
            searched[level] = visit + 1
            if waiting and frontier.reach[frontier.heap[0]] <= levels.limits[level]:
                break
