"""Each device's greatest fix, and the periods at whose ends it is read.

Fixes are ordered by (time, lat, lon, accuracy, speed, battery), with NaN least. Only a device's greatest fix of a
minute matters, so fixes may be repeated, reordered or reduced early. A leave is ordered as a fix at `LEFT`.
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Floats, Ints, stable_order
from dense.core.compiled import inline, inlined_part, kernel, lean_kernel
from dense.core.fixes import LEFT, Fixes
from dense.core.sphere import arc_m, unit_vector
from dense.core.units import SECOND_US

Times = TypeVar("Times", int, Ints)
Singles = NDArray[np.float32]
Rows = tuple[Ints, Ints, Floats, Floats, Singles, Singles, Singles, NDArray[np.int8], Bools]  # Fixes, reach and fresh
Fix = tuple[int, float, float, float, float, float]  # time, lat, lon, accuracy, speed and battery


def period_end(time_us: Times, period_us: int) -> Times:
    """The end of the period `[end − period, end)` that holds each time. Periods are aligned to the Unix epoch."""
    return (time_us // period_us + 1) * period_us


def greatest_rows(fixes: Fixes, period_us: int = 0) -> Ints:
    """The row of each device's greatest fix or, given a period, of its greatest in each. In order of appearance."""
    return _greatest(fixes.arrays, period_us)


def sorted_greatest_rows(fixes: Fixes, period_us: int = 0) -> Ints:
    """The `greatest_rows` in order of device and time, with each device's latest heartbeat of each period besides."""
    order = stable_order(fixes.device)
    if (count := _keep_greatest(order, fixes.arrays, period_us)) < 0:
        order = fixes.time_us.argsort(kind="stable")
        order = order[stable_order(fixes.device[order])]
        count = _keep_greatest(order, fixes.arrays, period_us)
    return order[:count]


@inline
def _least_if_nan(value: float) -> float:
    return -math.inf if math.isnan(value) else value


@inline
def rank(fix: Fix) -> Fix:
    """Turn a fix into the tuple by which fixes are ordered."""
    return fix[0], fix[1], fix[2], _least_if_nan(fix[3]), _least_if_nan(fix[4]), _least_if_nan(fix[5])


@inlined_part
def _outranks(fixes: Fixes, row: int, other: int) -> bool:
    if fixes.time_us[row] != fixes.time_us[other]:
        return bool(fixes.time_us[row] > fixes.time_us[other])
    lat, lon, accuracy, speed, battery = fixes.lat, fixes.lon, fixes.accuracy, fixes.speed, fixes.battery
    fix = rank((0, lat[row], lon[row], accuracy[row], speed[row], battery[row]))
    return fix > rank((0, lat[other], lon[other], accuracy[other], speed[other], battery[other]))


@kernel
def _greatest(fixes: Fixes, period_us: int) -> Ints:
    """The greatest row of each group, found with an open-addressed table at most half full."""
    device, time_us = fixes.device, fixes.time_us
    bits = 4
    while 1 << bits < 2 * len(device):
        bits += 1
    table = np.zeros(1 << bits, np.int32)  # a group's number plus one
    best = np.empty(len(device), np.int64)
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
                held = best[table[slot] - 1]
                if device[held] == device[row] and (period_us == 0 or start <= time_us[held] < start + period_us):
                    break
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                best[groups] = row
                groups += 1
                table[slot] = groups
            group = table[slot] - 1
        if _outranks(fixes, row, best[group]):
            best[group] = row
    return best[:groups]


@lean_kernel
def _keep_greatest(order: Ints, fixes: Fixes, period_us: int) -> int:
    """Move the rows to keep to the front of `order`, and count them. Return -1 if a device's times run backwards."""
    device, time_us, lat = fixes.device, fixes.time_us, fixes.lat
    count, last, end_us = 0, -1, 0
    fix = beat = -1  # the places in `order` of the group's greatest fix and heartbeat
    for at in range(len(order)):
        row = order[at]
        same = last >= 0 and device[row] == device[last]
        if same and time_us[row] < time_us[last]:
            return -1
        if not same or time_us[row] >= end_us:
            fix = beat = -1
            end_us = (time_us[row] // period_us + 1) * period_us if period_us else 2**63 - 1
        last, place = row, beat if math.isnan(lat[row]) else fix
        if place < 0:
            fix, beat = (fix, count) if math.isnan(lat[row]) else (count, beat)
            order[count] = row
            count += 1
        elif _outranks(fixes, row, order[place]):
            order[place] = row
    return count


@lean_kernel
def merge(
    held: Rows, arrived: Rows, order: Ints, since_us: int, speeds: bool, out: Rows, origin: Ints
) -> tuple[int, int]:
    """Merge the arrivals, taken in `order` of device, into the held devices.

    Returns how many rows `out` gets, and the most that came for one device.

    Each device keeps its greatest fix, unless that is from before `since_us`. A heartbeat, which has no position,
    renews the time of a fix, but not of a leave. With `speeds`, a fix that has none gets the mean since the held fix
    that it replaces. `origin` is each device's held row or, for a newcomer, the number of held rows plus its row among
    the arrivals.
    """
    old_device, old_time, old_lat, old_lon, old_speed, old_battery, old_accuracy, old_reach, old_fresh = held
    new_device, new_time, new_lat, new_lon, new_speed, new_battery, new_accuracy, new_reach, new_fresh = arrived
    device, time_us, lat, lon, speed, battery, accuracy, reach, fresh = out
    old = at = count = most = 0
    while True:
        key = new_device[order[at]] if at < len(order) else 0
        while old < len(old_device) and (at == len(order) or old_device[np.uint64(old)] < key):  # nothing came for it
            own, to = np.uint64(old), np.uint64(count)  # unsigned, which spares the check for a negative index
            device[to], time_us[to], lat[to], lon[to] = old_device[own], old_time[own], old_lat[own], old_lon[own]
            speed[to], battery[to], accuracy[to] = old_speed[own], old_battery[own], old_accuracy[own]
            reach[to], fresh[to], origin[to] = old_reach[own], old_fresh[own], old
            old, count = old + 1, count + (old_time[own] >= since_us)
        if at == len(order):
            return count, most
        known = old < len(old_device) and old_device[old] == key
        first, best, beat = at, -1, -1
        while at < len(order) and new_device[order[at]] == key:
            row = order[at]
            if math.isnan(new_lat[row]):
                beat = row if beat < 0 or new_time[row] > new_time[beat] else beat
            elif best < 0 or rank(
                (new_time[row], new_lat[row], new_lon[row], new_accuracy[row], new_speed[row], new_battery[row])
            ) > rank(
                (new_time[best], new_lat[best], new_lon[best], new_accuracy[best], new_speed[best], new_battery[best])
            ):
                best = row
            at += 1
        most = max(most, at - first)
        if not known and best < 0:
            continue
        if known:
            fix = old_time[old], old_lat[old], old_lon[old], old_accuracy[old], old_speed[old], old_battery[old]
            reach[count], fresh[count], origin[count] = old_reach[old], old_fresh[old], old
            old += 1
        if best >= 0:
            rival = new_time[best], new_lat[best], new_lon[best], new_accuracy[best], new_speed[best], new_battery[best]
            if not known:
                fix = rival
                reach[count], fresh[count], origin[count] = new_reach[best], new_fresh[best], len(old_device) + best
            elif rank(rival) > rank(fix):
                if rank(rival)[:4] != rank(fix)[:4]:
                    reach[count], fresh[count] = new_reach[best], True
                measured = rival[4]
                if speeds and rival[0] > fix[0] and math.isnan(measured) and max(fix[1], rival[1]) != LEFT:
                    metres = _metres_between(fix[1], fix[2], rival[1], rival[2])
                    measured = np.float32(metres * SECOND_US / (rival[0] - fix[0]))
                fix = rival[0], rival[1], rival[2], rival[3], measured, rival[5]
        device[count] = key
        time_us[count], lat[count], lon[count], accuracy[count], speed[count], battery[count] = fix
        if beat >= 0 and lat[count] != LEFT:
            time_us[count], reach[count] = max(time_us[count], new_time[beat]), max(reach[count], new_reach[beat])
        count += time_us[count] >= since_us


@lean_kernel
def carry_state(held: Ints, arrived: Ints, origin: Ints, held_rows: int, out: Ints) -> None:
    """Give each merged device the state of the row that is its `origin`. An empty column is all -1."""
    for row in range(len(out)):
        if origin[row] < held_rows:
            out[row] = held[np.uint64(origin[row])] if len(held) else -1
        else:
            out[row] = arrived[origin[row] - held_rows] if len(arrived) else -1


@inline
def _metres_between(from_lat: float, from_lon: float, lat: float, lon: float) -> float:
    x, y, z = unit_vector(lat, lon)
    from_x, from_y, from_z = unit_vector(from_lat, from_lon)
    return arc_m(math.sqrt((x - from_x) ** 2 + (y - from_y) ** 2 + (z - from_z) ** 2))
