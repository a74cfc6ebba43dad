"""One representative per stratum, chosen so that the weighted sample has the whole event's moments.

The moments are the mean position, the mean speed, and the spread of positions. A reading that varies smoothly over
the event, or with speed, then comes out nearly right. The idea is that of doubly balanced sampling (Grafström and
Tillé, 2013), with a search in place of their random walk.
"""

import math

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import inline, kernel

_MOMENTS = 6
_SPEED, _SPREAD = 0.5, 0.06  # how much an error in these matters, beside one in the centre
_GOOD_ENOUGH = 2 / 3  # of the best preference in a stratum
_CANDIDATES = 24  # per stratum, when several are searched together
_SEARCHED = 12  # in a sample larger than this, single swaps are fine enough


@kernel
def balance(points: Floats, preference: Floats, rows: Ints, starts: Ints, picks: Ints) -> None:
    """Fill `picks` with one row of each stratum. Reorders `rows` within strata."""
    k = len(picks)
    shift, ends = np.empty((len(rows), _MOMENTS)), np.empty(k, np.int64)
    error = np.zeros(_MOMENTS)
    for s in range(k):
        ends[s] = _candidates_first(preference, rows, starts[s], starts[s + 1])
        picks[s] = _fill_shifts(points, rows, starts[s], ends[s], starts[s + 1], shift)
        _add(error, shift, picks[s], 1.0)
    for _ in range(2):
        for visit in range(k):
            s = visit * 2_147_483_647 % k  # a prime stride, so that the first, largest swaps are not neighbours
            _add(error, shift, picks[s], -1.0)
            picks[s], _ = _best(error, shift, starts[s], ends[s])
            _add(error, shift, picks[s], 1.0)
    if 1 < k <= _SEARCHED:
        _swap_together(error, shift, starts, ends, picks)
    for s in range(k):
        picks[s] = rows[picks[s]]


@inline
def _candidates_first(preference: Floats, rows: Ints, start: int, stop: int) -> int:
    """Move the members whose preference is near the best to the front, and return where they end."""
    best, end = 0.0, start
    for at in range(start, stop):
        best = max(best, preference[rows[at]])
    for at in range(start, stop):
        if preference[rows[at]] >= best * _GOOD_ENOUGH:
            rows[at], rows[end] = rows[end], rows[at]
            end += 1
    return end


@inline
def _fill_shifts(points: Floats, rows: Ints, start: int, end: int, stop: int, shift: Floats) -> int:
    """Write how far each member, standing for its stratum, would shift the event's moments. Return the least."""
    for at in range(start, stop):
        x, y, speed = points[rows[at], 0], points[rows[at], 1], points[rows[at], 2]
        shift[at, 0], shift[at, 1], shift[at, 2] = x, y, _SPEED * speed
        shift[at, 3], shift[at, 4], shift[at, 5] = _SPREAD * x * x, _SPREAD * 1.41 * x * y, _SPREAD * y * y
    for moment in range(_MOMENTS):
        total = 0.0
        for at in range(start, stop):
            total += shift[at, moment]
        for at in range(start, end):
            shift[at, moment] = shift[at, moment] * (stop - start) - total
    central, least = start, math.inf
    for at in range(start, end):
        apart = shift[at, 0] ** 2 + shift[at, 1] ** 2
        if apart < least:
            central, least = at, apart
    return central


@kernel
def _add(error: Floats, shift: Floats, at: int, sign: float) -> None:
    for moment in range(_MOMENTS):
        error[moment] += sign * shift[at, moment]


@kernel
def _best(error: Floats, shift: Floats, start: int, end: int) -> tuple[int, float]:
    """The candidate that leaves the least squared error, and that error."""
    best, least = start, math.inf
    for at in range(np.uint64(start), np.uint64(end)):
        left = 0.0
        for moment in range(_MOMENTS):
            left += (error[moment] + shift[at, moment]) ** 2
        if left < least:
            best, least = int(np.int64(at)), left
    return best, least


@kernel
def _swap_together(error: Floats, shift: Floats, starts: Ints, ends: Ints, picks: Ints) -> None:
    """Try every combination in each run of three strata (or two, if that is all). The error never grows."""
    k = len(picks)
    for a in range(k if k > 3 else 1):
        b, c = (a + 1) % k, (a + 2) % k
        least = 0.0
        for moment in range(_MOMENTS):
            least += error[moment] ** 2
        third = 1.0 if k > 2 else 0.0
        _add(error, shift, picks[a], -1.0)
        _add(error, shift, picks[b], -1.0)
        _add(error, shift, picks[c], -third)
        for i in range(starts[c], min(ends[c], starts[c] + (_CANDIDATES if k > 2 else 1))):
            _add(error, shift, i, third)
            for j in range(starts[b], min(ends[b], starts[b] + _CANDIDATES)):
                _add(error, shift, j, 1.0)
                best, left = _best(error, shift, starts[a], min(ends[a], starts[a] + _CANDIDATES))
                if left < least:
                    picks[c] = i
                    picks[b], picks[a], least = j, best, left
                _add(error, shift, j, -1.0)
            _add(error, shift, i, -third)
        _add(error, shift, picks[a], 1.0)
        _add(error, shift, picks[b], 1.0)
        _add(error, shift, picks[c], third)
