"""Judging each day of a recorded trace against the days around it, earlier and later.

A first pass learns the routine as a node would, and notes what each day added to it. The second pass starts each day
from a routine that is made of the other days' notes, and is otherwise the same as any run.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Floats, Ints, distinct, find
from dense.core.calendar import is_rest_day
from dense.core.codec import storable
from dense.core.units import DAY_US
from dense.events.routine.arrivals import ArrivalState
from dense.events.routine.diary import Diary
from dense.events.routine.fleet import FADE, SLOTS, Fleet
from dense.events.routine.other_days import OUTAGE
from dense.events.routine.places import ALL_DAY, BUSIEST, DEVIATION, FIELDS, RECENT, SURGING, Memory, Places
from dense.events.routine.tallies import MOST_DAYS, Calendar, Tallies
from dense.events.routine.usual import likeness, usual_counts
from dense.events.state import RegionRoutine, TrackingState

_HOURS = 24
_OBSERVED_HOURS = 0.25  # less of an hour than this tells too little
_LONE_DAY_MEMORY = 0.02  # the share of the evidence for the thresholds that the only day of its kind starts with
_LONE_DAY_HOURS = 6  # what a place holds for so long on that day is taken to be usual
_WEIGHT_DAYS = 20.0  # of the other days, beside which a day learns little from itself


@storable("events.DayNotes")
@dataclass(frozen=True, eq=False)
class DayNotes:
    """What the routine learnt from one local day."""

    day: int
    online: Floats  # by hour; NaN if it was not observed
    cell: Ints
    devices: NDArray[np.float16]  # the root of the mean count, by hour and cell
    variation: Memory  # the fields from DEVIATION to BUSIEST, as the day ended
    tallies: Tallies  # of arrivals
    calendar: Calendar  # as the day ended


@dataclass(frozen=True, eq=False)
class DayStart:
    """The routine as a local day began."""

    day: int
    cell: Ints
    device_hours: Memory  # by hour and cell
    fleet: Fleet
    half_hour: int  # the last that was tallied

    @classmethod
    def of(cls, day: int, local: RegionRoutine, shared: TrackingState) -> "DayStart":
        places, tallies = local.places, (local.diary.filed, *local.diary.new)
        last = max(int(each.half_hour.max(initial=-(2**31))) for each in tallies)
        return cls(day, places.cell, _by_hour(places.memory)[:, places.column], shared.fleet, last)

    def notes(self, local: RegionRoutine, shared: TrackingState) -> DayNotes:
        """What has been learnt since, given the state at the day's end."""
        places, fleet = local.places, shared.fleet
        fades = fleet.history_us // DAY_US - self.fleet.history_us // DAY_US
        left = FADE**fades if fleet.history_us >= self.fleet.history_us else 0.0
        hours = _by_hour(fleet.hours - self.fleet.hours * left)
        hours[hours < _OBSERVED_HOURS] = np.nan
        online = _by_hour(fleet.device_hours - self.fleet.device_hours * left) / hours
        added, rows = _by_hour(places.memory)[:, places.column], find(self.cell, places.cell)
        added[:, rows >= 0] -= self.device_hours[:, rows[rows >= 0]] * np.float32(left)
        devices = np.sqrt(np.maximum(added, 0) / hours[:, None].astype(np.float32)).astype(np.float16)
        variation = places.memory[DEVIATION : BUSIEST + 1, places.column]
        tallies = [each.take(each.half_hour > self.half_hour) for each in (local.diary.filed, *local.diary.new)]
        return DayNotes(
            self.day, online, places.cell, devices, variation, Tallies.by_cell(tallies), shared.arrivals.calendar
        )


def _by_hour(by_slot: NDArray[Any]) -> NDArray[Any]:
    hours: NDArray[Any] = by_slot[:_HOURS] + by_slot[_HOURS:SLOTS]
    return hours


@dataclass(frozen=True, eq=False)
class Hindsight:
    """All that a first pass over a trace has learnt."""

    days: Mapping[int, DayNotes]
    last: TrackingState
    tz: str

    def start(self) -> TrackingState:
        """The state to begin with: the whole trace's thresholds, and enough history."""
        arrivals = ArrivalState(calibration=self.last.arrivals.calibration, crowding=self.last.arrivals.crowding)
        return TrackingState(fleet=self.last.fleet, calibration=self.last.calibration, arrivals=arrivals)

    def state_for(self, day: int, local: RegionRoutine, shared: TrackingState) -> tuple[RegionRoutine, TrackingState]:
        """Replace the routine with the one that the nearest other days give for this day.

        The only day of its kind may differ from the rest in any way, so it soon sets thresholds of its own.
        """
        nearest = [self.days[each] for each in sorted(sorted(self.days, key=lambda each: abs(each - day))[:MOST_DAYS])]
        others = [notes for notes in nearest if notes.day != day]
        days = np.array([notes.day for notes in others], np.int64)
        rests = np.array([is_rest_day(notes.day, self.tz) for notes in others], np.int64)
        alike = likeness(days, rests, day, is_rest_day(day, self.tz))
        online = np.column_stack([notes.online for notes in others])
        typical = _typical(online, alike)
        scales = np.where(online > OUTAGE * typical[:, None], typical[:, None] / online, np.nan)
        hours = np.tile(np.where(typical > 0, _WEIGHT_DAYS, 0.0), 2)
        fleet = replace(
            shared.fleet,
            hours=hours,
            device_hours=hours * np.tile(typical, 2),
            hours_ever=hours,
            short_hours=np.zeros(SLOTS),
        )
        calendars = Calendar.concat([notes.calendar for notes in reversed(nearest)])
        known, latest = np.unique(calendars.day, return_index=True)
        arrivals = replace(shared.arrivals, calendar=calendars.take(latest[np.isin(known, days)]))
        diary = Diary(Tallies.by_cell([notes.tallies for notes in others]))
        places = _places(others, alike, scales, local.places)
        if not alike.any():
            _allow_for(self.days[day], places, typical)
            shared = replace(shared, calibration=shared.calibration.faded(_LONE_DAY_MEMORY))
            arrivals = replace(arrivals, calibration=arrivals.calibration.faded(_LONE_DAY_MEMORY))
        elif sum(is_rest_day(each, self.tz) != is_rest_day(day, self.tz) for each in self.days) == 1:
            shared = replace(shared, calibration=self.last.calibration)  # and not that of the lone day
            arrivals = replace(arrivals, calibration=self.last.arrivals.calibration)
        return RegionRoutine(places, diary), replace(shared, fleet=fleet, arrivals=arrivals)


def _allow_for(own: DayNotes, places: Places, typical: Floats) -> None:
    """Raise the usual counts to what each place held for much of this day, so that an airport's queue is no event."""
    held = np.square(np.sort(np.nan_to_num(own.devices.astype(np.float32)), axis=0)[-_LONE_DAY_HOURS])
    columns, share = places.columns(own.cell), held / max(np.nan_to_num(own.online).max(), 1)
    least = np.outer(np.tile(typical, 2), share[columns >= 0]) * _WEIGHT_DAYS
    places.table[:SLOTS, columns[columns >= 0]] = np.maximum(places.table[:SLOTS, columns[columns >= 0]], least)


def _typical(online: Floats, alike: Ints) -> Floats:
    """The mean number online in each hour: on days of the kind, or else on any, or else 0."""
    used = ~np.isnan(online) & (alike > 0)
    used |= ~np.isnan(online) & ~used.any(axis=1, keepdims=True)
    typical: Floats = np.where(used, online, 0).sum(axis=1) / np.maximum(used.sum(axis=1), 1)
    return typical


def _places(others: list[DayNotes], alike: Ints, scales: Floats, now: Places) -> Places:
    """The places that hold the other days' usual counts, and the last few hours' memory of those that there are now."""
    cells = distinct(np.concatenate([now.cell, *(notes.cell for notes in others)]))
    table, columns = np.zeros((FIELDS, len(cells)), np.float32), [find(cells, notes.cell) for notes in others]
    counts = np.empty((len(cells), len(others)))
    for hour in range(_HOURS):
        counts[:] = 0
        for index, notes in enumerate(others):
            counts[columns[index], index] = notes.devices[hour]
        table[hour] = table[_HOURS + hour] = usual_counts(counts * counts * scales[hour], alike) * _WEIGHT_DAYS
    table[ALL_DAY] = table[:SLOTS].sum(axis=0)
    for notes, at in zip(others, columns, strict=True):
        table[DEVIATION:BUSIEST, at] = notes.variation[:-1]
        table[BUSIEST, at] = np.maximum(table[BUSIEST, at], notes.variation[-1])
    table[RECENT : SURGING + 1, find(cells, now.cell)] = now.memory[RECENT : SURGING + 1, now.column]
    return Places(cells, np.arange(len(cells)), table)
