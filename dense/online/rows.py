"""The rows of a summary, and the hash grid that finds them.

A row stands for a group of points: a micro-cluster, or a candidate for one (a cell or an outlier). It holds their
weight, their mean (in a separate array of centres) and their mean squared distance from it. Unlike sums of squares,
these lose nothing far from the origin.

Weights are stored as of a landmark time, and a later point counts for more than 1, so fading touches no row until the
landmark moves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.clustering.simd import LANES, squared_runs
from dense.core.arrays import Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel

Records = NDArray[Any]

ROW = np.dtype(
    [
        ("weight", "f8"),
        ("spread", "f8"),  # the squared radius
        ("key", "i8"),  # of the grid square that files it
        ("next", "i8"),  # the next row in its bucket
        ("kind", "i8"),
        ("youth", "f8"),  # the weight of a point as old as the row
        ("label", "i8"),
        ("former", "i8"),  # the label that it had before this one
    ]
)
CANDIDATE, MICRO = 0, 1
NONE = -1

MAX_WIDTH = 4096
REACH = 2.5  # in eps: micro-clusters further apart are not neighbours. Also the side of the squares that file them


def _scrambled(count: int) -> Ints:
    """SplitMix64's first outputs. Saved models hold keys that are made of them."""
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits.view(np.int64)


STEPS = _scrambled(MAX_WIDTH)  # what one square along each axis adds to a key, modulo 2**64


@inlined_part
def squared_distance(points: Floats, at: int, centres: Floats, row: int) -> float:
    """The squared distance between a point and a centre. Both arrays must be C-contiguous."""
    width = points.shape[1]
    if width == 2:
        return float((points[at, 0] - centres[row, 0]) ** 2 + (points[at, 1] - centres[row, 1]) ** 2)
    total: float = squared_runs(points, at, centres, row, width // LANES)
    for axis in range(width - width % LANES, width):
        total += (points[at, np.uint64(axis)] - centres[np.uint64(row), np.uint64(axis)]) ** 2
    return total


@inlined_part
def square(coordinate: float) -> int:
    return int(np.floor(min(max(coordinate, -4e18), 4e18)))


@inlined_part
def cell_key(points: Floats, at: int, axes: Ints, side: float) -> int:
    key = 0
    for rank in range(len(axes)):
        key += square(points[at, axes[rank]] / side) * STEPS[rank]
    return key


@inlined_part
def on_plane(points: Floats, at: int, axes: Ints, eps: float) -> tuple[float, float]:
    """A point's shadow on the first two axes, in squares. Shadows are never further apart than their points."""
    scale = 1 / (REACH * eps)
    return points[at, axes[0]] * scale, points[at, axes[1]] * scale if len(axes) > 1 else 0.5


@inlined_part
def plane_key(across: int, up: int) -> int:
    key: int = across * STEPS[0] + up * STEPS[1]
    return key


@inlined_part
def bucket(heads: Ints, key: int) -> int:
    slot: int = (key >> 32) & (heads.shape[1] - 1)
    return slot


@inlined_part
def file_row(rows: Records, heads: Ints, row: int, key: int) -> None:
    kind, slot = rows[row]["kind"], bucket(heads, key)
    rows[row]["key"] = key
    rows[row]["next"] = heads[kind, slot]
    heads[kind, slot] = row


@lean_kernel
def refile_row(rows: Records, heads: Ints, row: int, kind: int, key: int) -> None:
    old_kind, slot = rows[row]["kind"], bucket(heads, rows[row]["key"])
    before = heads[old_kind, slot]
    if before == row:
        heads[old_kind, slot] = rows[row]["next"]
    else:
        while rows[before]["next"] != row:
            before = rows[before]["next"]
        rows[before]["next"] = rows[row]["next"]
    rows[row]["kind"] = kind
    file_row(rows, heads, row, key)


@lean_kernel
def file_all(rows: Records, heads: Ints) -> None:
    """Rebuild the buckets from the keys. No result depends on the order within a bucket."""
    heads.fill(NONE)
    for row in range(len(rows)):
        file_row(rows, heads, row, rows[row]["key"])


@inlined_part
def nearer(row: int, apart: float, best: int, least: float) -> tuple[int, float]:
    """The nearer of two rows, or the first on a tie, with its squared distance."""
    if apart < least or (apart == least and (best == NONE or row < best)):
        return row, apart
    return best, least


@inlined_part
def nearest(
    points: Floats, at: int, kind: int, rows: Records, centres: Floats, heads: Ints, axes: Ints, eps: float
) -> int:
    """The nearest row of this kind within `eps`, the first on a tie, or NONE. The kind must be filed on the plane."""
    x, y = on_plane(points, at, axes, eps)
    margin = 1.001 / REACH
    best, least = NONE, eps * eps
    for across in range(square(x - margin), square(x + margin) + 1):
        for up in range(square(y - margin), square(y + margin) + 1):
            row = heads[kind, bucket(heads, plane_key(across, up))]
            while row != NONE:
                best, least = nearer(row, squared_distance(points, at, centres, row), best, least)
                row = rows[row]["next"]
    return best


@inlined_part
def find_cell(rows: Records, heads: Ints, key: int) -> int:
    """The row with this key, or NONE, in a summary that has one row per cell."""
    row: int = heads[CANDIDATE, bucket(heads, key)]
    while row != NONE and rows[row]["key"] != key:
        row = rows[row]["next"]
    return row


@inlined_part
def absorb(points: Floats, at: int, gain: float, rows: Records, centres: Floats, row: int) -> None:
    """Add a point of weight `gain` by Welford's update."""
    rows[row]["weight"] += gain
    share = gain / rows[row]["weight"]
    apart = squared_distance(points, at, centres, row)
    for axis in range(points.shape[1]):
        centres[row, axis] += share * (points[at, axis] - centres[row, axis])
    rows[row]["spread"] = (1 - share) * (rows[row]["spread"] + share * apart)


@lean_kernel
def nearest_micro_clusters(
    points: Floats, rows: Records, centres: Floats, heads: Ints, axes: Ints, eps: float, found: Ints
) -> None:
    for at in range(len(points)):
        found[at] = nearest(points, at, MICRO, rows, centres, heads, axes, eps)


@lean_kernel
def own_cells(points: Floats, rows: Records, heads: Ints, axes: Ints, eps: float, found: Ints) -> None:
    for at in range(len(points)):
        found[at] = find_cell(rows, heads, cell_key(points, at, axes, eps))
