"""Cutting an event into compact strata of equal count.

Each of the `entries` holds a row in its low 32 bits, under a sort key. So every entry is distinct, even when all the
devices share one coordinate, and moving one number moves both.
"""

import math

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import inline, kernel

ROW = 2**32 - 1
_AXIS_SAMPLE = 32  # about this many members decide the direction of a cut


@kernel
def stratify(points: Floats, preference: Floats, k: int, rows: Ints, starts: Ints) -> None:
    """Arrange `rows` so that stratum s is `rows[starts[s] : starts[s + 1]]`.

    `points` has columns east, north and speed, on comparable scales. Strata differ in count by one at most, unless
    that would leave one with nobody to ask. At least `k` members must have a positive preference.
    """
    everyone_askable = True
    for row in range(len(rows)):
        rows[row] = row
        everyone_askable &= preference[row] > 0
    starts[0], starts[k] = 0, len(rows)
    pending = np.empty((64, 2), np.int64)
    pending[0, 0], pending[0, 1], depth = 0, k, 1
    while depth:
        depth -= 1
        first, last = pending[depth, 0], pending[depth, 1]
        if last - first == 1:
            continue
        middle = (first + last) // 2
        entries = rows[starts[first] : starts[last]]
        _key_along_widest_axis(points, entries)
        cut = len(entries) * (middle - first) // (last - first)
        _select(entries, cut)
        if not everyone_askable:
            cut = _leave_enough_askable(entries, preference, cut, middle - first, last - middle)
        starts[middle] = starts[first] + cut
        pending[depth, 0], pending[depth, 1] = middle, last
        pending[depth + 1, 0], pending[depth + 1, 1] = first, middle
        depth += 2
    for at in range(len(rows)):
        rows[at] &= ROW


@inline
def _key_along_widest_axis(points: Floats, entries: Ints) -> None:
    """Key the members along their principal axis on the map, or by speed if that varies more."""
    n = x = y = v = xx = xy = yy = vv = 0.0
    for at in range(0, len(entries), max(1, len(entries) // _AXIS_SAMPLE)):
        row = np.uint32(entries[at])
        east, north, speed = points[row, 0], points[row, 1], points[row, 2]
        n, x, y, v = n + 1, x + east, y + north, v + speed
        xx, xy, yy, vv = xx + east * east, xy + east * north, yy + north * north, vv + speed * speed
    xx, xy, yy, vv = xx * n - x * x, xy * n - x * y, yy * n - y * y, vv * n - v * v
    widest = (xx + yy) / 2 + math.sqrt((xx - yy) ** 2 / 4 + xy * xy)
    a, b = (widest - yy, xy) if xx >= yy else (xy, widest - xx)
    length = abs(a) + abs(b)
    a, b, c = (a / length, b / length, 0.0) if length > 0 else (1.0, 0.0, 0.0)
    if vv > widest:
        a, b, c = 0.0, 0.0, 1.0
    for at in range(len(entries)):
        row = np.uint32(entries[at])
        along = a * points[row, 0] + b * points[row, 1] + c * points[row, 2]
        entries[at] = int(min(max(along, -2047.0), 2047.0) * 2**20) << 32 | np.int64(row)


@kernel
def _select(entries: Ints, cut: int) -> None:
    """Move the `cut` smallest entries to the front. The inner loop has no branch to mispredict."""
    low, high = 0, len(entries)
    while low < cut < high:
        a, b, c = entries[low], entries[(low + high) // 2], entries[high - 1]
        pivot = max(min(a, b), min(max(a, b), c)) if high - low > 2 else max(a, c)
        below = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            entry = entries[at]
            entries[at] = entries[below]
            entries[below] = entry
            below += np.uint64(entry < pivot)
        split = int(np.int64(below))
        low, high = (low, split) if cut < split else (split, high)


@inline
def _leave_enough_askable(entries: Ints, preference: Floats, cut: int, left: int, right: int) -> int:
    """Shift a cut, if need be, so that `left` members before it can be asked, and `right` after it."""
    before, after = _askable(entries[:cut], preference), _askable(entries[cut:], preference)
    if before >= left and after >= right:
        return cut
    low, high, wanted = (cut, len(entries), left - before) if before < left else (0, cut, before + after - right)
    while True:
        cut = (low + high + 1) // 2
        _select(entries[low:high], cut - low)
        found = _askable(entries[low:cut], preference)
        if found == wanted:
            return cut
        low, high, wanted = (cut, high, wanted - found) if found < wanted else (low, cut, wanted)


@kernel
def _askable(entries: Ints, preference: Floats) -> int:
    count = 0
    for at in range(len(entries)):
        count += preference[entries[at] & ROW] > 0
    return count


@kernel
def find_stand_ins(points: Floats, preference: Floats, rows: Ints, starts: Ints, picks: Ints, stand_ins: Ints) -> None:
    """For each pick, the nearest member of its stratum who can be asked and has no other role; else itself."""
    free, stratum = np.empty(len(rows), np.bool_), np.empty(len(rows), np.int64)
    for s in range(len(starts) - 1):
        for at in range(starts[s], starts[s + 1]):
            free[rows[at]], stratum[rows[at]] = preference[rows[at]] > 0, s
    for p in range(len(picks)):
        free[picks[p]] = False
    for p in range(len(picks)):
        pick, nearest, least = picks[p], picks[p], math.inf
        for at in range(starts[stratum[pick]], starts[stratum[pick] + 1]):
            row, apart = rows[at], 0.0
            for axis in range(3):
                apart += (points[row, axis] - points[pick, axis]) ** 2
            if free[row] and apart < least:
                nearest, least = row, apart
        stand_ins[p], free[nearest] = nearest, False
