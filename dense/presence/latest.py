"""Presence: each live device's latest position, and the periods at whose ends it is read.

Only a device's greatest fix of a period matters, so fixes may be repeated, reordered or reduced early.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Floats, Ints
from dense.core.compiled import inline, kernel
from dense.core.fixes import Fixes
from dense.core.sphere import arc_m, unit_vector
from dense.core.units import SECOND_US

Times = TypeVar("Times", int, Ints)
Singles = NDArray[np.float32]


def period_end(time_us: Times, period_us: int) -> Times:
    """The end of the period `[end − period, end)` that holds each time. Periods are aligned to the Unix epoch."""
    return (time_us // period_us + 1) * period_us


def greatest_rows(fixes: Fixes, period_us: int = 0) -> Ints:
    """The row of each device's greatest fix or, given a period, of its greatest fix in each period.

    Fixes are ordered by (time, lat, lon, speed, battery), with NaN least. Rows come in order of first appearance.
    """
    return _greatest(fixes.device, fixes.time_us, fixes.lat, fixes.lon, fixes.speed, fixes.battery, period_us)[0]


def advance(present: Fixes, arrived: Fixes, *, end_us: int, ttl_us: int, speeds: bool = True) -> Fixes:
    """Presence at `end_us`, from presence at the previous period's end and the fixes before `end_us` that came since.

    With `speeds`, a fix that has none gets the mean since the fix that it replaces in `present`. That depends only on
    each period's greatest fixes, so a replay and a live node agree. Devices keep their order, and newcomers follow.
    """
    both = Fixes.concat([present, arrived])
    rows, first = _greatest(both.device, both.time_us, both.lat, both.lon, both.speed, both.battery, 0)
    if speeds:
        _derive_speeds(both.time_us, both.lat, both.lon, both.speed, rows, first, len(present))
    return both.take(rows[both.time_us[rows] >= end_us - ttl_us])


@inline
def _known(value: float) -> float:
    return -math.inf if math.isnan(value) else value


@kernel
def _greatest(
    device: Ints, time_us: Ints, lat: Floats, lon: Floats, speed: Singles, battery: Singles, period_us: int
) -> tuple[Ints, Ints]:
    """The greatest and the first row of each group, found with an open-addressed table at most half full."""
    bits = 4
    while 1 << bits < 2 * len(device):
        bits += 1
    table = np.zeros(1 << bits, np.int32)  # a group's number plus one
    best, first = np.empty(len(device), np.int64), np.empty(len(device), np.int64)
    groups = group = period = start = 0
    for row in range(len(device)):
        same_period = period_us == 0 or start <= time_us[row] < start + period_us
        if not same_period:
            period = time_us[row] // period_us
            start = period * period_us
        if not (row and same_period and device[row] == device[row - 1]):
            mixed = (device[row] ^ device[row] >> 29) * 0x2545F4914F6CDD1D + period * 0x61C8864680B583EB
            slot = mixed >> (64 - bits) & (len(table) - 1)
            while table[slot]:
                held = first[table[slot] - 1]
                if device[held] == device[row] and (period_us == 0 or start <= time_us[held] < start + period_us):
                    break
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                best[groups] = first[groups] = row
                groups += 1
                table[slot] = groups
            group = table[slot] - 1
        held = best[group]
        if time_us[row] != time_us[held]:
            greater = time_us[row] > time_us[held]
        elif lat[row] != lat[held]:
            greater = lat[row] > lat[held]
        elif lon[row] != lon[held]:
            greater = lon[row] > lon[held]
        elif _known(speed[row]) != _known(speed[held]):
            greater = _known(speed[row]) > _known(speed[held])
        else:
            greater = _known(battery[row]) > _known(battery[held])
        if greater:
            best[group] = row
    return best[:groups], first[:groups]


@kernel
def _derive_speeds(time_us: Ints, lat: Floats, lon: Floats, speed: Singles, rows: Ints, first: Ints, held: int) -> None:
    """Fill in the speed of each of `rows` that replaces one of the first `held` rows."""
    for group in range(len(rows)):
        new, old = rows[group], first[group]
        if old < held and time_us[new] > time_us[old] and math.isnan(speed[new]):
            x, y, z = unit_vector(lat[new], lon[new])
            from_x, from_y, from_z = unit_vector(lat[old], lon[old])
            metres = arc_m(math.sqrt((x - from_x) ** 2 + (y - from_y) ** 2 + (z - from_z) ** 2))
            speed[new] = metres * SECOND_US / (time_us[new] - time_us[old])
