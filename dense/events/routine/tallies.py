"""The tables of the routine of arrivals: each region's tallies, and the coordinator's calendar of their days."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Columns, Ints
from dense.core.calendar import is_rest_day
from dense.core.codec import storable
from dense.core.units import DAY_US

HALF_HOURS = 48
HALF_HOUR_US = DAY_US // HALF_HOURS
MOST_DAYS = 29  # today and four weeks
MOST_TALLIES = 16_000_000  # past these, the oldest days are dropped

_FEWEST_DAYS = 4  # that are kept even so
MOST_IN_HALF_HOUR = MOST_TALLIES // (_FEWEST_DAYS * HALF_HOURS)  # past these, quiet blocks are no longer tallied

Int32s = NDArray[np.int32]


@storable("events.Tallies")
@dataclass(frozen=True, eq=False)
class Tallies(Columns):
    """The arrivals in blocks, by local half hour."""

    cell: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    half_hour: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))  # since 1970
    count: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def by_cell(cls, parts: list["Tallies"]) -> "Tallies":
        """Join tables, so that each cell's tallies stand together and keep their order."""
        tallies = cls.concat(parts)
        return tallies.take(np.argsort(tallies.cell, kind="stable"))


@storable("events.Calendar")
@dataclass(frozen=True, eq=False)
class Calendar(Columns):
    """The days that the diary holds, in the order in which they were seen."""

    day: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # local, since 1970
    rest: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # 1 on a day of rest
    online: Int32s = field(default_factory=lambda: np.zeros((0, HALF_HOURS), np.int32))  # 0 if not observed

    def is_sound(self) -> bool:
        """Whether it has the types and shapes that the kernels rely on."""
        return bool(
            self.day.dtype == self.rest.dtype == np.int64
            and self.online.dtype == np.int32
            and (self.day.ndim, self.rest.shape, self.online.shape) == (1, (len(self),), (len(self), HALF_HOURS))
            and len(np.unique(self.day)) == len(self)
            and (self.online >= 0).all()
        )

    def noting(self, half_hours: list[int], online: int, tz: str) -> "Calendar":
        """Add that so many devices were online in some local half hours."""
        calendar = replace(self, online=self.online.copy())
        for day, slot in (divmod(half_hour, HALF_HOURS) for half_hour in half_hours):
            if day not in calendar.day:
                rest, nobody = int(is_rest_day(day, tz)), np.zeros((1, HALF_HOURS), np.int32)
                calendar = Calendar.concat([calendar, Calendar(np.array([day]), np.array([rest]), nobody)])
            calendar.online[calendar.day == day, slot] = online
        return calendar

    def pruned(self, tallies: int) -> "Calendar":
        """Drop the oldest days, so that the diary, which has so many `tallies`, stays within its limits."""
        room = max(len(self) * MOST_TALLIES // max(tallies, 1), _FEWEST_DAYS)
        return self.take(slice(-min(room, MOST_DAYS), None))
