"""OPTICS on a grid: each point's core distance, and a walk that always goes on to the most reachable point.

Distances stay squared until the end. Ties go to the earlier row, as in scikit-learn.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.arrays import Floats, Ints
from dense.clustering.grid import Grid, build
from dense.clustering.lanes import LANES, append, lean_kernel, routine, step, within
from dense.clustering.space import NONE, Int32s, Space, point_at, squared
from dense.clustering.threads import in_parts


class Ordering(NamedTuple):
    rows: Ints  # in the order visited
    core_distances: Floats  # the rest are by row
    reachability: Floats
    predecessors: Ints


class _Frontier(NamedTuple):
    """A binary heap of the places reached but not yet visited, least (reach, row) first."""

    heap: Int32s
    where: Int32s  # each place's index in the heap, or NONE
    reach: Floats  # by place
    rows: Int32s


def order(space: Space, first: Floats, second: Floats, min_points: int) -> Ordering:
    """Order one or more positions."""
    size, limit = len(first), space.reach * space.reach
    grid, cores = build(space, first, second), np.full(size, math.inf)

    def measure(start: int, stop: int) -> None:
        room = 2 * min_points + 256
        found, scratch = np.empty(room + LANES, np.int32), np.empty((2, room + LANES))
        _core_distances(grid, limit, min_points, found, scratch, cores, start, stop)

    if min_points <= size:
        in_parts(measure, len(grid.windows))
    places, visited, sources = np.empty(size, np.int64), np.empty(size, np.int64), np.full(size, NONE)
    places[grid.rows] = np.arange(size)
    blocks = np.repeat(np.arange(len(grid.windows)), np.diff(grid.starts))
    frontier = _Frontier(np.empty(size, np.int32), np.full(size, NONE, np.int32), np.full(size, math.inf), grid.rows)
    _walk(grid, limit, blocks, cores, places, frontier, np.empty(size + LANES, np.int32), visited, sources)
    return Ordering(visited, np.sqrt(cores[places]), np.sqrt(frontier.reach[places]), sources[places])


@lean_kernel
def _core_distances(
    grid: Grid, limit: float, rank: int, found: Int32s, scratch: Floats, cores: Floats, start: int, stop: int
) -> None:
    """Whenever the candidates fill `found`, keep only those nearer than the best answer so far."""
    for block in range(start, stop):
        for place in range(grid.starts[block], grid.starts[block + 1]):
            size, bound = 0, limit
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


@routine
def _shortlist(points: Floats, place: int, found: Int32s, size: int, rank: int, scratch: Floats) -> tuple[float, int]:
    """The `rank`-th least distance to `found[:size]`, and how many are less. Those move to the front."""
    for entry in range(size):
        scratch[0, entry] = scratch[1, entry] = squared(point_at(points, place), point_at(points, found[entry]))
    least, kept = _select(scratch[1], size, rank), 0
    for entry in range(size):
        found[kept] = found[entry]
        kept += scratch[0, entry] < least
    return least, kept


@step
def _select(values: Floats, size: int, rank: int) -> float:
    """Quickselect with no branch per value. It overwrites the values."""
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
    grid: Grid,
    limit: float,
    blocks: Ints,
    cores: Floats,
    places: Ints,
    frontier: _Frontier,
    found: Int32s,
    visited: Ints,
    sources: Ints,
) -> None:
    """A visited point is moved to infinity, where searches no longer find it. That spoils the grid."""
    points, waiting, row = grid.points, 0, 0
    for turn in range(len(visited)):
        if waiting:
            waiting -= 1
            place = _pop(frontier, waiting)
        else:
            while points[0, places[row]] == math.inf:
                row += 1
            place = places[row]
        centre, size = point_at(points, place), 0
        visited[turn], points[0, place] = grid.rows[place], math.inf
        for run in range(0, 6 if cores[place] < math.inf else 0, 2):
            end = grid.windows[blocks[place], run + 1]
            for at in range(grid.windows[blocks[place], run], end, LANES):
                size = append(found, size, at, within(points, at, end, centre, limit))
        for entry in range(size):
            other = found[entry]
            reach = max(cores[place], squared(centre, point_at(points, other)))
            if reach < frontier.reach[other]:
                frontier.reach[other], sources[other] = reach, grid.rows[place]
                new = frontier.where[other] == NONE
                _rise(frontier, other, waiting if new else frontier.where[other])
                waiting += new


@step
def _sooner(frontier: _Frontier, place: int, other: int) -> bool:
    mine, theirs = frontier.reach[place], frontier.reach[other]
    return bool((mine < theirs) | ((mine == theirs) & (frontier.rows[place] < frontier.rows[other])))


@step
def _rise(frontier: _Frontier, place: int, at: int) -> None:
    """Put a place in the heap, at the gap `at` or above it."""
    heap, where = frontier.heap, frontier.where
    while at and _sooner(frontier, place, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        where[heap[at]], at = at, (at - 1) >> 1
    heap[at], where[place] = place, at


@step
def _pop(frontier: _Frontier, left: int) -> int:
    """Take the first place, leaving `left`. The gap sinks to a leaf, and the last place rises from there."""
    heap, first, at = frontier.heap, frontier.heap[0], 0
    while 2 * at + 1 < left:
        child = 2 * at + 1
        child += (child + 1 < left) & _sooner(frontier, heap[child + 1], heap[child])
        heap[at], frontier.where[heap[child]] = heap[child], at
        at = child
    _rise(frontier, heap[left], at)
    return int(first)
