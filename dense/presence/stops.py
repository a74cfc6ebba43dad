"""Finding where devices stop, from their greatest fix in each minute.

A vehicle arrives when it slows to a walk, and a walker when they stand. Neither can arrive again until it has gone well
clear of where it last stood, so one that waits or creeps along a queue arrives once. A newcomer has not been seen to
travel, so a feed that starts again makes nobody arrive.

All that this needs travels with the device, as a few marks. A mark is a time and a place in one number, to a second
and to 5 m. A device's arrivals are dropped once they are too old to count, and all its marks go when it lapses.
"""

import math
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from dense.core.arrays import Ints
from dense.core.compiled import called_part, inlined_part, lean_kernel
from dense.core.fixes import LEFT, Arrivals, Fixes
from dense.core.units import HOUR_US, METRES_PER_DEGREE, MINUTE_US, SECOND_US
from dense.presence.latest import Fix, Singles, rank

_WALK = 1.5  # m/s. Under half of this a device stands, and over twice this it drives
_NEAR_M = 200.0  # a stop is shorter than this, and a device must go further to have moved on
_SHORTEST_STEP_S = 30  # over less, a speed says more of the receiver's error than of the device
_HOURLY_ARRIVALS, _MOST_ARRIVALS = 6, 36  # that a device remembers
_MOST_STEPS = 180  # in a period, whose fixes are all in memory at once
_DEVICES_AT_ONCE = 1 << 15  # whose marks are in one table

_NONE = -1
_DRIVING, _WALKING = _NONE, -2  # in place of where a device stood, once it has moved on
_LAT_BITS, _LON_BITS, _TIME_BITS = 22, 23, 18
_TIME_MASK = (1 << _TIME_BITS) - 1  # seconds, which wrap after three days
_UNIT = 180 / (1 << _LAT_BITS)  # degrees
_LAST, _STOOD, _PACE, _FIRST_ARRIVAL = range(4)  # the pace is the last step's, in mm/s, unless the fix had a speed
MARKS = ["last fix", "stood", "pace", *(f"arrival {number}" for number in range(_MOST_ARRIVALS))]  # in `device_state`
is_mark = frozenset(MARKS).__contains__
_NOWHERE = -(2**62), math.nan, math.nan, math.nan, math.nan, 0.0  # the fix that a newcomer has

Marks = Ints | list[Ints]  # a row for each kind


def step_us(period_us: int) -> int:
    """The time in which only a device's greatest fix counts: a minute, or more in a very long period."""
    return MINUTE_US * -(-period_us // (_MOST_STEPS * MINUTE_US))


def slot_us(period_us: int) -> int:
    """The slots in which lesser fixes may be shed before they are sorted into periods. None spans two, or two steps."""
    return math.gcd(period_us, step_us(period_us))


@dataclass(frozen=True)
class StopSearch:
    """How to follow devices through one period."""

    end_us: int
    step_us: int
    keep_us: int  # for how long an arrival is remembered

    def marks(self, most_fixes: int, *states: dict[str, Ints]) -> list[str]:
        """Name the marks that devices with these states may have after so many fixes each. Arriving again takes two."""
        kinds, most = _FIRST_ARRIVAL, _FIRST_ARRIVAL + -(-_HOURLY_ARRIVALS * self.keep_us // HOUR_US)
        for state in states:
            while kinds < len(MARKS) and MARKS[kinds] in state:
                kinds += 1
        return MARKS[: min(kinds + (most_fixes + 1) // 2, most)]


def room_for_marks(kinds: int, devices: int) -> Marks:
    """Make an empty row for each kind. Long rows are apart, so that each fits where another column has been freed."""
    if devices <= _DEVICES_AT_ONCE:
        return np.empty((kinds, devices), np.int64)
    return [np.empty(devices, np.int64) for _ in range(kinds)]


def advance(
    held: Ints, marks: Marks, before: Fixes, origin: Ints, arrived: Fixes, order: Ints, search: StopSearch
) -> int:
    """Update the `held` devices' marks, a row for each kind, by a period's fixes. Return how many kinds are in use.

    `origin` is each one's row in `before`, or past its end for a newcomer. `order` sorts the fixes by device, and may
    be changed.
    """
    if isinstance(marks, np.ndarray):
        end_s, keep_s = search.end_us // SECOND_US, min(search.keep_us // SECOND_US, _TIME_MASK // 2)
        return _advance(held, marks, before.arrays, origin, arrived.arrays, order, search.step_us, end_s, keep_s)
    used, cuts = 0, arrived.device.searchsorted(held[_DEVICES_AT_ONCE::_DEVICES_AT_ONCE], sorter=order)
    for start, theirs in zip(range(0, len(held), _DEVICES_AT_ONCE), np.split(order, cuts), strict=True):
        some = slice(start, start + _DEVICES_AT_ONCE)
        table = np.array([kind[some] for kind in marks])
        used = max(used, advance(held[some], table, before, origin[some], arrived, theirs, search))
        for kind, updated in zip(marks, table, strict=True):
            kind[some] = updated
    return used


def with_recent_speeds(held: Fixes, state: dict[str, Ints]) -> Fixes:
    """Give a device that states no speed that of its last step, since a long period's mean includes the way here."""
    if (pace := state.get(MARKS[_PACE])) is None:
        return held
    speed = held.speed.copy()
    _read_paces(pace, speed)
    return replace(held, speed=speed)


def arrivals_of(state: dict[str, Ints], end_us: int) -> Arrivals:
    """List the arrivals that devices remember."""
    columns = [state[name] for name in takewhile(state.__contains__, MARKS[_FIRST_ARRIVAL:])]
    if columns and len(columns[0]) > _DEVICES_AT_ONCE:
        return Arrivals.concat([_arrivals_in(column[None], end_us) for column in columns])
    return _arrivals_in(np.array(columns, np.int64, ndmin=2), end_us)


def _arrivals_in(marks: Ints, end_us: int) -> Arrivals:
    arrivals = Arrivals.zeros(np.count_nonzero(marks != _NONE))
    _read_marks(marks, end_us // SECOND_US, arrivals.arrays)
    return arrivals


@inlined_part
def _mark(time_us: int, lat: float, lon: float) -> int:
    north = min(int((lat + 90) / _UNIT), (1 << _LAT_BITS) - 1)
    east = int((lon + 180) / _UNIT) & (1 << _LON_BITS) - 1
    return (north << _LON_BITS | east) << _TIME_BITS | time_us // SECOND_US & _TIME_MASK


@inlined_part
def _place(mark: int) -> tuple[float, float]:
    north, east = mark >> _LON_BITS + _TIME_BITS, mark >> _TIME_BITS & (1 << _LON_BITS) - 1
    return (north + 0.5) * _UNIT - 90, (east + 0.5) * _UNIT - 180


@inlined_part
def _apart_m(one: int, other: int) -> float:
    """A short distance. The cosine is Bhaskara's, which is near enough and the same on every machine."""
    (lat, lon), (other_lat, other_lon) = _place(one), _place(other)
    across = min(abs(lon - other_lon), 360 - abs(lon - other_lon)) * (32400 - 4 * lat * lat) / (32400 + lat * lat)
    return math.sqrt(across * across + (lat - other_lat) * (lat - other_lat)) * METRES_PER_DEGREE


@inlined_part
def _step(marks: Ints, row: int, mark: int) -> None:
    """Take one device from its last mark to the next."""
    last, stood = marks[_LAST, row], marks[_STOOD, row]
    if last == _NONE:
        marks[_LAST, row] = marks[_STOOD, row] = mark
        return
    step_s = (mark - last) & _TIME_MASK
    if not _SHORTEST_STEP_S <= step_s <= _TIME_MASK - 86_400:  # too soon, or a late fix from before the last
        return
    step_m = _apart_m(mark, last)
    marks[_LAST, row], marks[_PACE, row] = mark, int(step_m * 1000 / step_s)
    if step_m < min((_WALK if stood == _DRIVING else _WALK / 2) * step_s, _NEAR_M):
        if stood < 0:
            for older in range(len(marks) - 1, _FIRST_ARRIVAL, -1):
                marks[older, row] = marks[older - 1, row]
            marks[_FIRST_ARRIVAL, row] = mark
        marks[_STOOD, row] = mark
    elif stood == _WALKING or (stood >= 0 and _apart_m(mark, stood) > _NEAR_M):
        marks[_STOOD, row] = _DRIVING if step_m > 2 * _WALK * step_s else _WALKING


@called_part
def _sort_by_time(order: Ints, time_us: Ints) -> None:
    """Sort a few rows in place, with Shell's method."""
    gap = len(order) // 3 + 1
    while True:
        for at in range(gap, len(order)):
            row = order[at]
            while at >= gap and time_us[order[at - gap]] > time_us[row]:
                order[at] = order[at - gap]
                at -= gap
            order[at] = row
        if gap == 1:
            return
        gap = gap // 3 + 1


@inlined_part
def _fix(fixes: Fixes, row: int) -> Fix:
    return fixes.time_us[row], fixes.lat[row], fixes.lon[row], float(fixes.accuracy[row]), float(fixes.speed[row]), 0.0


@lean_kernel
def _advance(
    held: Ints,
    marks: Ints,
    before: Fixes,
    origin: Ints,
    arrived: Fixes,
    order: Ints,
    step_us: int,
    end_s: int,
    keep_s: int,
) -> int:
    """Step each held device through its greatest fix of each step, and return how many kinds of mark are in use.

    A heartbeat is a fix at the position that the device then has.
    """
    row, stop, device, time_us = 0, 0, arrived.device, arrived.time_us
    while stop < len(order):
        at, stop, in_order = stop, stop + 1, True
        while stop < len(order) and device[order[stop]] == device[order[at]]:
            in_order &= time_us[order[stop - 1]] <= time_us[order[stop]]
            stop += 1
        while row < len(held) and held[row] < device[order[at]]:
            row += 1
        if row == len(held) or held[row] != device[order[at]]:
            continue
        if not in_order:
            _sort_by_time(order[at:stop], time_us)
        here = _fix(before, origin[row]) if origin[row] < len(before.device) else _NOWHERE
        here = here[0], here[1], here[2], here[3], math.nan, 0.0  # a held speed may not be one that the device stated
        while at < stop:
            until_us = (time_us[order[at]] // step_us + 1) * step_us
            while at < stop and time_us[order[at]] < until_us:
                fix, at = _fix(arrived, order[at]), at + 1
                if not math.isnan(fix[1]) and (fix[0] > here[0] or rank(fix) > rank(here)):
                    here = fix
            heard_us, (fixed_us, lat, lon, accuracy, speed, _) = time_us[order[at - 1]], here
            if lat == LEFT:
                for kind in range(len(marks)):
                    marks[kind, row] = _NONE
            elif heard_us >= fixed_us and not (math.isnan(lat) or accuracy > _NEAR_M):
                _step(marks, row, _mark(heard_us, lat, lon))
                if heard_us == fixed_us and not math.isnan(speed):
                    marks[_PACE, row] = _NONE
    return _drop_old_arrivals(marks, end_s, keep_s)


@inlined_part
def _drop_old_arrivals(marks: Ints, end_s: int, keep_s: int) -> int:
    """Return how many kinds of mark are left in use."""
    used = _FIRST_ARRIVAL
    for kind in range(_FIRST_ARRIVAL, len(marks)):
        kept = 0
        for row in range(marks.shape[1]):
            gone = (end_s - marks[kind, row]) & _TIME_MASK > keep_s
            gone |= (kind > _FIRST_ARRIVAL) & (marks[kind - 1, row] == _NONE)
            marks[kind, row] = _NONE if gone else marks[kind, row]
            kept += marks[kind, row] != _NONE
        used += kept > 0
    return used


@lean_kernel
def _read_paces(pace: Ints, speed: Singles) -> None:
    for row in range(len(pace)):
        speed[row] = speed[row] if pace[row] == _NONE else np.float32(pace[row]) / np.float32(1000)


@lean_kernel
def _read_marks(marks: Ints, end_s: int, arrivals: Arrivals) -> None:
    found = 0
    for kind in range(marks.shape[0]):
        for row in range(marks.shape[1]):
            mark = marks[kind, row]
            if mark != _NONE:
                arrivals.row[found], arrivals.time_us[found] = row, (end_s - ((end_s - mark) & _TIME_MASK)) * SECOND_US
                arrivals.lat[found], arrivals.lon[found] = _place(mark)
                found += 1
