"""Points that can be added, removed and searched in constant time.

As in `grid`, a view is cut into squares, but twice as wide, so that four of them hold a point's neighbours. Each
square's points are one run of places, found through a hash table. A run that cannot grow moves to the end.
"""

import math
from typing import NamedTuple

import numpy as np

from dense.clustering.grid import SLACK
from dense.clustering.incremental.hash_table import VACANT, probe, table_of
from dense.clustering.simd import LANES, append, within
from dense.clustering.space import NONE, Int32s, Point, Space, point_at
from dense.core.arrays import Floats, Ints, run_starts
from dense.core.compiled import called_part, inlined_part, lean_kernel

END, SQUARES, WORK = range(3)  # the entries of `Buckets.tally`

_BAND = 2**32  # a square's key is band * _BAND + column
_RUN = 2**32  # a run is start * _RUN + size
_SEARCH_WORK = 250


class Buckets(NamedTuple):
    """The devices' points, by square. A slot names a device, and a place is where its point is stored now."""

    points: Floats  # (3, places + LANES)
    slots: Int32s  # the device at each place, or NONE
    places: Int32s  # each device's place, or NONE
    runs: Ints  # a table from square to run
    axes: Floats  # (3, 2): the view's axes, in squares per unit of length
    limit: float  # the squared reach
    counters: (
        Ints  # the first place never used, the squares in `runs`, and the work of searches, roughly in nanoseconds
    )


def buckets_of(space: Space, frame: Floats, points: Floats, slots: int) -> Buckets:
    """Hold points in the first of so many slots, with room for the crowd to move and grow."""
    size, points = points.shape[1], np.ascontiguousarray(points)
    axes = np.ascontiguousarray(frame[:2].T) / (2 * space.reach * SLACK)
    keys = np.empty(size, np.int64)
    _write_keys(axes, points, keys)
    order = np.argsort(keys, kind="stable")  # quick on the long rising runs that a grid leaves
    keys = keys[order]
    firsts = run_starts(keys)
    squares, sizes = keys[firsts], np.diff(firsts, append=size)
    spare = sizes // 8 + 1
    spared = np.cumsum(spare) - spare
    places, end = np.arange(size) + np.repeat(spared, sizes), size + int(spare.sum())
    runs = (firsts + spared) * _RUN + sizes
    room = 2 * end + 1024
    buckets = Buckets(
        points=np.zeros((3, room + LANES)),
        slots=np.full(room, NONE, np.int32),
        places=np.full(slots, NONE, np.int32),
        runs=table_of(squares, runs, len(squares) * 3 // 2 + size // 16 + 256),
        axes=axes,
        limit=space.reach * space.reach,
        counters=np.array([end, len(squares), 0]),
    )
    for axis in range(3):
        buckets.points[axis, places] = points[axis, order]
    buckets.slots[places], buckets.places[order] = order, places
    return buckets


@lean_kernel
def _write_keys(axes: Floats, points: Floats, keys: Ints) -> None:
    for at in range(len(keys)):
        keys[at] = _key(axes, point_at(points, at), 0.0)


@inlined_part
def _key(axes: Floats, point: Point, shift: float) -> int:
    up = point[0] * axes[0, 0] + point[1] * axes[1, 0] + point[2] * axes[2, 0]
    across = point[0] * axes[0, 1] + point[1] * axes[1, 1] + point[2] * axes[2, 1]
    key: int = math.floor(up + shift) * _BAND + math.floor(across + shift)
    return key


@inlined_part
def _start_and_size(run: int) -> tuple[int, int]:
    return max(run, 0) >> 32, max(run, 0) & _RUN - 1


@inlined_part
def point_of(buckets: Buckets, slot: int) -> Point:
    return point_at(buckets.points, buckets.places[slot])


@called_part
def search(buckets: Buckets, centre: Point, found: Int32s) -> int:
    """Write the places of the points within reach of `centre` to `found`, and count them."""
    runs, corner = buckets.runs, _key(buckets.axes, centre, -0.5)
    size = scanned = 0
    for run in (  # looked up before any is scanned, so that their cache misses overlap
        runs[probe(runs, corner), 1],
        runs[probe(runs, corner + 1), 1],
        runs[probe(runs, corner + _BAND), 1],
        runs[probe(runs, corner + _BAND + 1), 1],
    ):
        at, length = _start_and_size(run)
        stop, scanned = at + length, scanned + length
        while at < stop:
            size = append(found, size, at, within(buckets.points, at, stop, centre, buckets.limit))
            at += LANES
    buckets.counters[WORK] += _SEARCH_WORK + scanned + 4 * size
    return size


@called_part
def insert(buckets: Buckets, slot: int, point: Point) -> bool:
    """Add a device, unless there is no room left."""
    key, counters = _key(buckets.axes, point, 0.0), buckets.counters
    row = probe(buckets.runs, key)
    counters[SQUARES] += buckets.runs[row, 1] == VACANT
    start, size = _start_and_size(buckets.runs[row, 1])
    if not size or start + size == counters[END] or buckets.slots[start + size] != NONE:
        end = counters[END] + size + size // 2 + 2
        if end > len(buckets.slots) or counters[SQUARES] > len(buckets.runs) // 2:
            return False
        for offset in range(size):
            _move(buckets, start + offset, counters[END] + offset)
        start, counters[END] = counters[END], end
    _write(buckets, start + size, slot, point)
    buckets.runs[row, 0], buckets.runs[row, 1] = key, start * _RUN + size + 1
    return True


@called_part
def remove(buckets: Buckets, slot: int) -> None:
    """Remove a device. The last of its run fills the gap."""
    row = probe(buckets.runs, _key(buckets.axes, point_of(buckets, slot), 0.0))
    buckets.runs[row, 1] -= 1
    start, size = _start_and_size(buckets.runs[row, 1])
    _move(buckets, start + size, buckets.places[slot])
    buckets.places[slot] = NONE


@inlined_part
def _move(buckets: Buckets, source: int, target: int) -> None:
    _write(buckets, target, buckets.slots[source], point_at(buckets.points, source))
    buckets.slots[source] = NONE


@inlined_part
def _write(buckets: Buckets, place: int, slot: int, point: Point) -> None:
    buckets.points[0, place], buckets.points[1, place], buckets.points[2, place] = point
    buckets.slots[place], buckets.places[slot] = slot, place
