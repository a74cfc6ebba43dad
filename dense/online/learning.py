"""The online phase: each point joins a row, and rows that have faded go."""

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import inlined_part, lean_kernel
from dense.online.rows import (
    CANDIDATE,
    MICRO,
    NONE,
    Records,
    absorb,
    bucket,
    cell_key,
    file_row,
    find_cell,
    nearer,
    nearest,
    on_plane,
    plane_key,
    refile_row,
    square,
    squared_distance,
)

# What holds a point that fits no micro-cluster.
CELLS = 0  # RTDBStream: its cell, until that becomes a micro-cluster
OUTLIERS = 1  # DenStream: the nearest outlier, likewise
GRID = 2  # D-Stream: its cell, for good


@inlined_part
def _key(points: Floats, at: int, kind: int, buffer: int, axes: Ints, eps: float) -> int:
    if kind == MICRO or buffer == OUTLIERS:
        x, y = on_plane(points, at, axes, eps)
        return plane_key(square(x), square(y))
    return cell_key(points, at, axes, eps)


@inlined_part
def _fitting_cell(points: Floats, at: int, key: int, rows: Records, centres: Floats, heads: Ints, eps: float) -> int:
    """The nearest row of this cell within 2 eps, or NONE.

    A cell spans at most four axes, and keeps separate rows for groups that lie apart on the others.
    """
    best, least = NONE, 4 * eps * eps
    row = heads[CANDIDATE, bucket(heads, key)]
    while row != NONE:
        if rows[row]["key"] == key:
            best, least = nearer(row, squared_distance(points, at, centres, row), best, least)
        row = rows[row]["next"]
    return best


@lean_kernel
def learn(
    points: Floats,
    times: Floats,
    rows: Records,
    centres: Floats,
    heads: Ints,
    axes: Ints,
    count: int,
    buffer: int,
    eps: float,
    promotion: float,
    decay: float,
    landmark: float,
) -> tuple[int, int]:
    """Learn points until the rows are full or a half-life has passed since the landmark.

    Returns how many were learnt, and how many rows are then in use.
    """
    for at in range(len(points)):
        half_lives = decay * (times[at] - landmark)
        if half_lives >= 1 or count == len(rows):
            return at, count
        gain = np.exp2(half_lives)
        row = NONE
        for kind in range(MICRO if buffer != GRID else NONE, CANDIDATE if buffer != OUTLIERS else NONE, -1):
            row = nearest(points, at, kind, rows, centres, heads, axes, eps)
            if row != NONE:
                break
        if row == NONE:
            key = _key(points, at, CANDIDATE, buffer, axes, eps)
            if buffer == CELLS:
                row = _fitting_cell(points, at, key, rows, centres, heads, eps)
            elif buffer == GRID:
                row = find_cell(rows, heads, key)
            if row == NONE:
                row, count = count, count + 1
                _open_row(points, at, gain, rows, centres, row)
                file_row(rows, heads, row, key)
        absorb(points, at, gain, rows, centres, row)
        if buffer == GRID:
            continue
        kind = rows[row]["kind"]
        if kind == CANDIDATE and rows[row]["weight"] >= promotion * gain:
            kind = MICRO
            rows[row]["youth"] = gain
        if kind == MICRO or buffer == OUTLIERS:
            x, y = on_plane(centres, row, axes, eps)
            key = plane_key(square(x), square(y))
            if key != rows[row]["key"] or kind != rows[row]["kind"]:
                refile_row(rows, heads, row, kind, key)
    return len(points), count


@inlined_part
def _open_row(points: Floats, at: int, gain: float, rows: Records, centres: Floats, row: int) -> None:
    fresh = rows[row]
    fresh["weight"] = fresh["spread"] = 0.0
    fresh["kind"] = CANDIDATE
    fresh["youth"] = gain
    fresh["label"] = fresh["former"] = NONE
    for axis in range(points.shape[1]):
        centres[row, axis] = points[at, axis]


@lean_kernel
def fade(rows: Records, centres: Floats, factor: float, buffer: int, promotion: float) -> int:
    """Fade every row, move those worth keeping to the front in order, and count them. Buckets must be rebuilt."""
    kept = 0
    for row in range(len(rows)):
        rows[row]["weight"] *= factor
        rows[row]["youth"] *= factor
        if rows[row]["kind"] == MICRO:
            least = promotion if buffer == OUTLIERS else promotion / 2
        elif buffer == OUTLIERS:
            least = promotion - (promotion - 1) * rows[row]["youth"]  # DenStream's ξ
        else:
            least = min(promotion, 2.0) / 8
        if rows[row]["weight"] >= least:
            rows[kept] = rows[row]
            for axis in range(centres.shape[1]):
                centres[kept, axis] = centres[row, axis]
            kept += 1
    return kept


@lean_kernel
def rekey(rows: Records, centres: Floats, axes: Ints, buffer: int, eps: float) -> None:
    """Give each row the key of its centre. Buckets must be rebuilt."""
    for row in range(len(rows)):
        rows[row]["key"] = _key(centres, row, rows[row]["kind"], buffer, axes, eps)
