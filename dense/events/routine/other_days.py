"""What the diary's other days say of a block: its usual arrivals in each half hour, and how far it strays from them."""

import math
from typing import NamedTuple

import numpy as np

from dense.core.arrays import Floats, Ints, run_starts
from dense.core.calendar import is_rest_day
from dense.core.compiled import called_part, inlined_part, lean_kernel, variable
from dense.core.sorted_keys import first_from, row_of
from dense.events.routine.tallies import HALF_HOURS, Calendar, Tallies
from dense.events.routine.usual import (
    ENOUGH_DAYS,
    OTHER_KIND,
    SAME_KIND,
    insert_sorted,
    is_event,
    likeness,
    usual_count,
)

OUTAGE = 0.5  # of the mean number online: a half hour with fewer was not observed

_WILD_HALF_HOURS = 4  # a day's spread is the least excess among so many of its highest
_AHEAD = 6  # half hours that are worked out before they are asked for, while a block's tallies are at hand


class _Tables(NamedTuple):
    """The other days as kernels take them. Tables by block have one row more, at -1, for those with no tally."""

    tallies: Tallies  # by cell; those of other days are passed over
    cells: Ints  # of the blocks
    starts: Ints  # each block's first tally, and then their number
    days: Ints  # rising; at least one
    alike: Ints
    scales: Floats  # by half hour and day
    usual: Floats  # by block and half hour
    known: Ints  # by block: a bit for each half hour of `usual` that has been worked out
    spread: Floats  # by block; 0 until it has been worked out
    counts: Floats  # room for one block's tallies, by half hour and day
    room: Floats


class OtherDays:
    """The days that one day is judged against. It remembers what it has worked out, since each period asks again."""

    def __init__(self, tallies: Tallies, calendar: Calendar, day: int, tz: str, slack: float) -> None:
        """`slack` is added to what is expected in an hour, for the arrivals that were not tallied."""
        self._slack, self.typical = slack, np.empty(HALF_HOURS)  # devices online, by half hour
        starts, days = run_starts(tallies.cell), len(calendar)
        self._tables = _Tables(
            tallies=tallies.arrays,
            cells=tallies.cell[starts],
            starts=np.append(starts, len(tallies)),
            days=calendar.day,
            alike=likeness(calendar.day, calendar.rest, day, is_rest_day(day, tz)),
            scales=np.empty((HALF_HOURS, days)),
            usual=np.empty((len(starts) + 1, HALF_HOURS)),
            known=np.zeros(len(starts) + 1, np.int64),
            spread=np.zeros(len(starts) + 1),
            counts=np.empty((HALF_HOURS, days)),
            room=np.empty((2, max(days, _WILD_HALF_HOURS) + 1)),
        )
        online = np.ascontiguousarray(calendar.online.T, np.float64)
        _scales(online, self._tables.alike, self._tables.scales, self.typical)

    def usual(self, cells: Ints, half_hours: range) -> Floats:
        """Each block's usual arrivals an hour, at the time of day of some half hours."""
        found = np.empty((len(cells), len(half_hours)))
        _usual(self._tables, cells, half_hours.start, found)
        return found

    def spread(self, cells: Ints) -> Floats:
        """How far each block strays above the usual and the slack on a calm day, in standard deviations; at least 1."""
        found = np.empty(len(cells))
        _spread(self._tables, cells, self._slack, found)
        return found


@inlined_part
def _hour_about(table: Floats, slot: int, day: int) -> float:
    """The sum over the hour that is centred on a half hour."""
    hour: float = table[slot, day] + (table[slot - 1, day] + table[(slot + 1) % HALF_HOURS, day]) / 2
    return hour


@lean_kernel
def _scales(online: Floats, alike: Ints, scales: Floats, typical: Floats) -> None:
    """Find the `typical` number online in each half hour, and what `scales` each day's arrivals to that number."""
    for slot in range(HALF_HOURS):
        for least in (SAME_KIND, OTHER_KIND):
            total, days = 0.0, 0
            for day in range(len(alike)):
                if alike[day] >= least and online[slot, day] > 0:
                    total, days = total + _hour_about(online, slot, day) / 2, days + 1
            if days:
                break
        typical[slot] = total / max(days, 1)
        for day in range(len(alike)):
            then = _hour_about(online, slot, day) / 2
            scales[slot, day] = typical[slot] / then if online[slot, day] and then > OUTAGE * typical[slot] else np.nan


@called_part
def _work_out(tables: _Tables, block: int, first: int, stop: int) -> None:
    """Put a block's tallies in `counts`, and find its usual arrivals at the time of day of some half hours."""
    days, counts, column = tables.days, tables.counts, 0
    for slot in range(HALF_HOURS):
        for day in range(len(days)):
            counts[slot, day] = 0
    for row in range(tables.starts[block], tables.starts[block + 1]):
        day, slot = divmod(tables.tallies.half_hour[row], HALF_HOURS)
        if days[column] != day and days[0] <= day <= days[-1]:
            column = first_from(days, day)
        if days[column] == day:
            counts[slot, column] = tables.tallies.count[row]
    for half_hour in range(first, stop):
        slot = half_hour % HALF_HOURS
        if not tables.known[block] >> slot & 1:
            for day in range(len(days)):
                tables.room[0, day] = _hour_about(counts, slot, day) * tables.scales[slot, day]
            tables.usual[block, slot] = usual_count(tables.room[0, : len(days)], tables.alike, tables.room[1])
            tables.known[block] |= 1 << slot


@lean_kernel
def _usual(tables: _Tables, cells: Ints, first: int, found: Floats) -> None:
    for at, cell in enumerate(cells):
        block = row_of(tables.cells, cell)
        for column in range(found.shape[1]):
            slot = (first + column) % HALF_HOURS
            if not tables.known[block] >> slot & 1:
                _work_out(tables, block, first, first + found.shape[1] + _AHEAD)
            found[at, column] = tables.usual[block, slot]


@lean_kernel
def _spread(tables: _Tables, cells: Ints, slack: float, found: Floats) -> None:
    for at, cell in enumerate(cells):
        block = row_of(tables.cells, cell)
        if not tables.spread[block]:
            _work_out(tables, block, variable(0), variable(HALF_HOURS))
            tables.spread[block] = _calm_spread(tables, tables.usual[block], slack)
        found[at] = tables.spread[block]


@inlined_part
def _calm_spread(tables: _Tables, usual: Floats, slack: float) -> float:
    """Each day's spread is a high quantile of its hours. The block's is that of the day a third of the way up.

    Events are left out, or a venue that is mostly in use would learn to be deaf to them.
    """
    by_day, highest, observed, of_its_kind = tables.room[0], tables.room[1], 0, 0
    for alike in tables.alike:
        of_its_kind += alike != OTHER_KIND
    for day, alike in enumerate(tables.alike):
        hours = 0
        for rank in range(_WILD_HALF_HOURS):
            highest[rank] = -1.0  # negated, so that the highest come first
        for slot in range(HALF_HOURS if alike != OTHER_KIND or of_its_kind < ENOUGH_DAYS else 0):
            if not math.isnan(tables.scales[slot, day]):
                seen, hours = _hour_about(tables.counts, slot, day) * tables.scales[slot, day], hours + 1
                above = 2 * (math.sqrt(seen) - math.sqrt(usual[slot] + slack))
                if not is_event(seen, usual[slot]):
                    insert_sorted(highest, variable(_WILD_HALF_HOURS), -above)
        if hours > 2 * _WILD_HALF_HOURS:
            insert_sorted(by_day, observed, -highest[_WILD_HALF_HOURS - 1])
            observed += 1
    return float(by_day[observed // 3]) if observed else 1.0
