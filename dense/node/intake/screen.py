"""Which rows a live node takes as fixes."""

from dataclasses import replace

import numpy as np

from dense.core.arrays import Ints
from dense.core.fixes import Drop, bad_positions
from dense.core.units import SECOND_US
from dense.presence.settle import Presence

FUTURE_US = 300 * SECOND_US  # how far ahead a device's clock may run

_DAY_US = 86_400 * SECOND_US
_ROLLOVER_US = 7168 * _DAY_US  # GPS counts weeks modulo 1,024


def screen(rows: Presence, beats: list[int], *, now_us: int, live: bool) -> tuple[Presence, dict[Drop, Ints]]:
    """The good rows, and the others by their first fault. The rows in `beats` are heartbeats, and need no position."""
    fixes = rows.fixes
    faults = bad_positions(fixes.lat, fixes.lon)
    if beats:
        lat = fixes.lat.copy()
        lat[beats] = np.nan
        rows = replace(rows, fixes=replace(fixes, lat=lat))
        for faulty in faults.values():
            faulty[beats] = False
    faults[Drop.FUTURE] = fixes.time_us > now_us + FUTURE_US
    if live:
        faults[Drop.WEEK_ROLLOVER] = np.abs(fixes.time_us - (now_us - _ROLLOVER_US)) < _DAY_US
    good, dropped = np.ones(len(rows), np.bool_), {}
    for reason, faulty in faults.items():
        if len(found := np.flatnonzero(faulty & good)):
            dropped[reason] = found
            good[found] = False
    return rows.where(good), dropped
