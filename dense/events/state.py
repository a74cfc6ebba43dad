"""What tracking remembers between periods, and how a routine is saved, loaded and kept through new settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dense.core.codec import storable
from dense.core.errors import InputError
from dense.core.units import Radius
from dense.events.routine.arrivals import ArrivalState
from dense.events.routine.diary import Diary
from dense.events.routine.fleet import Fleet
from dense.events.routine.places import FIELDS, Places
from dense.events.routine.surges import Calibration
from dense.events.settings import Tracking
from dense.events.tracking.open_events import OpenEvents


@storable("events.Local")
@dataclass(frozen=True, eq=False)
class RegionRoutine:
    """What a region keeps between periods: its places' routine. It may be large, and is changed in place."""

    places: Places = field(default_factory=Places)
    diary: Diary = field(default_factory=Diary)


@storable("events.Shared")
@dataclass(frozen=True, eq=False)
class TrackingState:
    """What the coordinator keeps between periods: up to 11 KB, and 98 bytes per open event. It is only replaced."""

    open: OpenEvents = field(default_factory=OpenEvents.none)
    fleet: Fleet = field(default_factory=Fleet)
    calibration: Calibration = field(default_factory=Calibration)
    arrivals: ArrivalState = field(default_factory=ArrivalState)


@storable("events.SavedRoutine")
@dataclass(frozen=True, eq=False)
class SavedRoutine:
    """A routine apart from any run. It holds counts per place, and nothing of any device."""

    eps_text: str
    min_points: int
    tz: str
    places: Places
    fleet: Fleet
    calibration: Calibration
    diary: Diary = field(default_factory=Diary)
    arrivals: ArrivalState = field(default_factory=ArrivalState)

    @property
    def eps(self) -> Radius:
        return Radius.parse(self.eps_text)

    def check_fits(self, eps: Radius, tz: str) -> None:
        if str(self.eps) != str(eps) or self.tz != tz:
            raise InputError(
                f"The routine was learnt with eps {self.eps} in the time zone {self.tz}, not {eps} in {tz}. "
                "Give the same eps and tz, or learn a new routine."
            )

    def is_sound(self) -> bool:
        """Whether it has the types and shapes that tracking relies on. It may raise if it is far from that."""
        cell, column, table = self.places.cell, self.places.column, self.places.table
        return bool(
            self.eps.value > 0
            and isinstance(self.tz, str)
            and isinstance(self.min_points, int)
            and _is_like(self.fleet, Fleet())
            and _is_like(self.calibration, Calibration())
            and _is_like(self.arrivals.calibration, Calibration())
            and self.arrivals.calendar.is_sound()
            and self.diary.is_sound()
            and isinstance(self.arrivals.crowding, int)
            and min(self.fleet.crowding, self.arrivals.crowding) >= 1
            and cell.dtype == column.dtype == np.int64
            and table.dtype == np.float32
            and (cell.ndim, table.shape) == (1, (FIELDS, len(cell)))
            and np.array_equal(column, np.arange(len(cell)))
            and (np.diff(cell, prepend=-(2**40)) > 0).all()
            and np.isfinite(table).all()
        )


def _is_like(value: object, model: object) -> bool:
    """Whether a dataclass of numbers and arrays has the model's types and shapes, and nothing infinite."""
    pairs = [(np.asarray(getattr(value, name)), np.asarray(like)) for name, like in vars(model).items()]
    alike = all(one.dtype == like.dtype and one.shape == like.shape and np.isfinite(one).all() for one, like in pairs)
    return alike and type(value) is type(model)


def carry_over(
    old: Tracking, new: Tracking, local: RegionRoutine, shared: TrackingState
) -> tuple[RegionRoutine, TrackingState]:
    """The state that still applies under new settings: all of it, but for the routine if `eps` or `tz` changed."""
    if (longer_us := new.period_us - old.period_us) > 0:  # or every open event would be overdue at the next period
        shared = replace(shared, open=replace(shared.open, due_us=shared.open.due_us + 2 * longer_us))
    if old.grid == new.grid and old.tz == new.tz:
        return local, shared
    return RegionRoutine(), TrackingState(shared.open)


def export_routine(settings: Tracking, parts: Sequence[RegionRoutine], shared: TrackingState) -> SavedRoutine:
    """The routine as of one period, from every region's state."""
    places = Places.join([part.places for part in parts])
    learnt = places, shared.fleet, shared.calibration, Diary.join([part.diary for part in parts]), shared.arrivals
    return SavedRoutine(str(settings.eps), settings.min_points, settings.tz, *learnt)


def import_routine(settings: Tracking, saved: SavedRoutine) -> tuple[RegionRoutine, TrackingState]:
    """Turn a saved routine into a state to start from.

    Among several regions, give the `RegionRoutine` to any one, and run the next period as `replanned`.
    """
    saved.check_fits(settings.eps, settings.tz)
    places = saved.places.pick(np.arange(len(saved.places)))
    shared = TrackingState(fleet=saved.fleet, calibration=saved.calibration, arrivals=saved.arrivals)
    return RegionRoutine(places, Diary(saved.diary.filed, [*saved.diary.new])), shared
