"""DBSCAN's partition on a grid: count neighbours, link the cores cell by cell, and attach the borders.

No neighbour list is stored, so a stadium costs no more memory than a suburb.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.grid import Grid, build, same_cell
from dense.clustering.simd import LANES, append, count_lanes, within
from dense.clustering.space import (
    NOISE,
    NONE,
    Int32s,
    Point,
    Space,
    above,
    cluster_numbers,
    find_root,
    nearest,
    point_at,
    squared,
)
from dense.clustering.threads import in_parts
from dense.core.arrays import Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel

_MARGIN = 4  # neighbours counted past `min_points`, which a core may later lose without being counted again
_PROBES = 4  # points of a cell that try another cell in full before its bounding box is worth finding


class Cores(NamedTuple):
    """The core points, in the grid's order."""

    points: Floats  # (3, cores + LANES)
    rows: Int32s
    cells: Int32s  # each core's cell, counting only cells with cores; then the number of these
    starts: Int32s  # each such cell's first core; then the number of cores
    before: Int32s  # for each place of the grid, and its end, how many cores precede it


class Partition(NamedTuple):
    """A clustering from scratch, with the working state that a later repair starts from."""

    labels: Ints  # by row
    tops: Floats  # (3, clusters): each cluster's topmost core
    frame: Floats  # these three are the grid's
    points: Floats
    rows: Int32s
    counts: Int32s  # neighbours by place: at most the true count for a core, and at least that for the others
    anchors: Int32s  # by place: an index into `core_rows` of the point itself or its nearest core, or NONE
    core_rows: Int32s


def partition(space: Space, first: Floats, second: Floats, min_points: int) -> Partition:
    """Cluster finite positions, given as contiguous columns."""
    size, limit = len(first), space.reach * space.reach
    counts, anchors, labels = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int64)
    if not size:
        return Partition(labels, np.empty((3, 0)), np.eye(3), np.empty((3, 0)), counts, counts, anchors, anchors)
    min_points = min(min_points, size + 1)
    grid = build(space, first, second)
    in_parts(_count_neighbours, len(grid.windows), grid, limit, min_points, counts)
    cores = _cores(grid, counts, min_points, limit)
    core_labels, tops = _clusters(grid, cores, limit)

    def attach(start: int, stop: int) -> None:
        found = np.empty(min_points + LANES, np.int32)
        _attach(grid, cores, first, second, limit, space.tie, found, anchors, start, stop)
        _scatter(grid.rows, anchors, core_labels, labels, int(grid.starts[start]), int(grid.starts[stop]))

    in_parts(attach, len(grid.windows))
    return Partition(labels, tops, grid.frame, grid.points[:, :size], grid.rows, counts, anchors, cores.rows)


@lean_kernel
def _count_neighbours(grid: Grid, limit: float, min_points: int, counts: Int32s, start: int, stop: int) -> None:
    """Count each point's neighbours, measuring only where neither a sparse window nor a full cell settles it."""
    windows, enough = grid.windows, min_points + _MARGIN
    for block in range(start, stop):
        place, end = grid.starts[block], grid.starts[block + 1]
        most = 0
        for run in range(0, 6, 2):
            most += windows[block, run + 1] - windows[block, run]
        if most < min_points:
            for sparse in range(place, end):
                counts[sparse] = most
            continue
        while place < end:
            cell_end = end if end - place < min_points else place + 1
            while cell_end < end and same_cell(grid, place, cell_end, limit):
                cell_end += 1
            held = cell_end - place
            for member in range(place, cell_end):
                counts[member] = held if held >= min_points else _count(grid, block, member, limit, enough)
            place = cell_end


@inlined_part
def _count(grid: Grid, block: int, place: int, limit: float, enough: int) -> int:
    centre, count = point_at(grid.points, place), 0
    for run in range(0, 6, 2):
        at, stop = grid.windows[block, run], grid.windows[block, run + 1]
        while at < stop and count < enough:
            count += count_lanes(within(grid.points, at, stop, centre, limit))
            at += LANES
    return count


def _cores(grid: Grid, counts: Int32s, min_points: int, limit: float) -> Cores:
    size = int(np.count_nonzero(counts >= min_points))
    rows, cells, starts = (np.empty(size + 1, np.int32) for _ in range(3))
    cores = Cores(np.empty((3, size + LANES)), rows, cells, starts, np.empty(len(counts) + 1, np.int32))
    cores.points[:, size:] = 0
    _gather_cores(grid, counts, min_points, limit, cores)
    return cores._replace(rows=rows[:size], starts=starts[: cells[size] + 1])


@lean_kernel
def _gather_cores(grid: Grid, counts: Int32s, min_points: int, limit: float, cores: Cores) -> None:
    size = 0
    for place in range(len(counts)):
        cores.before[place], cores.rows[size] = size, place
        size += counts[place] >= min_points
    cores.before[len(counts)] = size
    cells = last = 0
    for core in range(size):
        place = cores.rows[core]
        cores.points[0, core], cores.points[1, core], cores.points[2, core] = point_at(grid.points, place)
        cores.starts[cells] = core
        cells += (core == 0) | (not same_cell(grid, place, last, limit))
        cores.cells[core], cores.rows[core], last = cells - 1, grid.rows[place], place
    cores.cells[size], cores.starts[cells] = cells, size


def _clusters(grid: Grid, cores: Cores, limit: float) -> tuple[Int32s, Floats]:
    """Each core's label followed by NOISE, which an index of NONE picks, and each cluster's top."""
    cells = len(cores.starts) - 1
    parent, top = np.arange(cells, dtype=np.int32), np.empty(cells, np.int32)
    _link(grid, cores, limit, parent)
    tops = cores.points[:, top[: _name_components(cores, parent, top)]]
    number = cluster_numbers(tops)
    labels = np.full(len(cores.cells), NOISE, np.int32)
    number.astype(np.int32).take(parent).take(cores.cells[:-1], out=labels[:-1], mode="clip")
    return labels, tops[:, np.argsort(number)]


@lean_kernel
def _link(grid: Grid, cores: Cores, limit: float, parent: Int32s) -> None:
    """Join each cell to the earlier cells of its window that it touches. A cell's parent never comes after it."""
    before, cells = cores.before, cores.cells
    for block in range(len(grid.windows)):
        start, stop = before[grid.starts[block]], before[grid.starts[block + 1]]
        if start == stop:
            continue
        left = cells[before[grid.windows[block, 0]]]
        lower, lower_end = cells[before[grid.windows[block, 2]]], cells[before[grid.windows[block, 3]]]
        for cell in range(cells[start], cells[stop]):
            mine = cell
            for low, high in ((left, np.int32(cell)), (lower, lower_end)):
                for other in range(high - 1, low - 1, -1):
                    if parent[other] == mine:
                        continue
                    theirs = find_root(parent, other)
                    if theirs != mine and _touch(cores, cell, other, limit):
                        parent[max(mine, theirs)] = min(mine, theirs)
                        mine = min(mine, theirs)


@inlined_part
def _touch(cores: Cores, cell: int, other: int, limit: float) -> bool:
    """Whether two cells hold a pair of neighbouring cores."""
    start, stop = cores.starts[other], cores.starts[other + 1]
    low, high = (-math.inf, -math.inf, -math.inf), (math.inf, math.inf, math.inf)
    for core in range(cores.starts[cell], cores.starts[cell + 1]):
        centre = x, y, z = point_at(cores.points, core)
        if core == cores.starts[cell] + _PROBES:
            low, high = _box(cores.points, start, stop)
        closest = min(max(x, low[0]), high[0]), min(max(y, low[1]), high[1]), min(max(z, low[2]), high[2])
        if squared(centre, closest) <= limit:
            for at in range(start, stop, LANES):
                if within(cores.points, at, stop, centre, limit):
                    return True
    return False


@inlined_part
def _box(points: Floats, start: int, stop: int) -> tuple[Point, Point]:
    low = high = point_at(points, start)
    for at in range(start, stop):
        x, y, z = point_at(points, at)
        low = min(low[0], x), min(low[1], y), min(low[2], z)
        high = max(high[0], x), max(high[1], y), max(high[2], z)
    return low, high


@lean_kernel
def _name_components(cores: Cores, parent: Int32s, top: Int32s) -> int:
    """Replace each cell's parent by a component's number, find each component's top core, and count them."""
    count = 0
    for cell in range(len(parent)):
        if parent[cell] == cell:
            parent[cell], top[count] = count, cores.starts[cell]
            count += 1
        else:
            parent[cell] = parent[parent[cell]]
    for core in range(len(cores.rows)):
        component = parent[cores.cells[core]]
        if above(point_at(cores.points, core), point_at(cores.points, top[component])):
            top[component] = core
    return count


@lean_kernel
def _attach(
    grid: Grid,
    cores: Cores,
    first: Floats,
    second: Floats,
    limit: float,
    tie: float,
    found: Int32s,
    anchors: Int32s,
    start: int,
    stop: int,
) -> None:
    """Anchor each point to itself or its nearest core. Only non-cores are searched, so `found` has room enough."""
    before, windows = cores.before, grid.windows
    for place in range(grid.starts[start], grid.starts[stop]):
        anchors[place] = before[place] if before[place + 1] > before[place] else NONE
    for block in range(start, stop):
        nearby = 0
        for run in range(0, 6, 2):
            nearby += before[windows[block, run + 1]] - before[windows[block, run]]
        if not nearby:
            continue
        for place in range(grid.starts[block], grid.starts[block + 1]):
            if anchors[place] != NONE:
                continue
            centre, size = point_at(grid.points, place), 0
            for run in range(0, 6, 2):
                at, end = before[windows[block, run]], before[windows[block, run + 1]]
                while at < end:
                    size = append(found, size, at, within(cores.points, at, end, centre, limit))
                    at += LANES
            if size:
                anchors[place] = nearest(centre, found, size, cores.points, cores.rows, first, second, tie)


@lean_kernel
def _scatter(rows: Int32s, anchors: Int32s, core_labels: Int32s, labels: Ints, start: int, stop: int) -> None:
    for place in range(start, stop):
        labels[rows[place]] = core_labels[anchors[place]]
