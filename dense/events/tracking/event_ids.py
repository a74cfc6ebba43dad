"""The ids of new events. A hash can be searched, so nothing finer may go into one than anyone may know."""

import numpy as np

from dense.core.arrays import Ints
from dense.core.compiled import inlined_part, lean_kernel
from dense.events.outline import COARSE
from dense.events.published import ID_BITS
from dense.events.tracking.gatherings import Gatherings


def new_ids(now: Gatherings, end_us: int) -> Ints:
    """Hash the period, whether a gathering is a surge, the coarse cell of its centre, and its rank in that cell."""
    cells = COARSE.spans(lat=now.lat, lon=now.lon, groups=np.arange(len(now)))
    place, ids = 2 * ((cells.south << 32) + cells.west) + now.surge, np.empty(len(now), np.int64)
    _hash(place, np.lexsort((now.size, now.lon, now.lat, place)), end_us, ids)
    return ids


@lean_kernel
def _hash(place: Ints, order: Ints, end_us: int, ids: Ints) -> None:
    rank = 0
    for at, row in enumerate(order):
        rank = rank + 1 if at and place[row] == place[order[at - 1]] else 0
        mixed = _mix(_mix(_mix(np.uint64(end_us)) + np.uint64(place[row])) + np.uint64(rank))
        ids[row] = mixed >> np.uint64(64 - ID_BITS)


@inlined_part
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
