"""The routine of arrivals: how many there were in each block in each half hour of the last four weeks.

Each region keeps the diary of its own blocks. A lone arrival in a block's half hour is not tallied.
"""

from dataclasses import dataclass, field

import numpy as np

from dense.core.arrays import Ints
from dense.core.codec import storable
from dense.events.routine.other_days import OtherDays
from dense.events.routine.tallies import HALF_HOURS, Calendar, Int32s, Tallies


@storable("events.Diary")
@dataclass(eq=False)
class Diary:
    """A region's tallies. New ones are added in place, and are not read until they are filed, once a day."""

    filed: Tallies = field(default_factory=Tallies)  # by cell
    new: list[Tallies] = field(default_factory=list)
    _others: tuple[object, OtherDays] | None = field(default=None, init=False)  # the last asked for, and for what
    _filed_on: tuple[int, Int32s] | None = field(default=None, init=False)  # a day, and its filed tallies' half hours

    def __len__(self) -> int:
        return len(self.filed) + sum(map(len, self.new))

    def tallies_in(self, half_hour: int) -> int:
        day, filed = half_hour // HALF_HOURS, self.filed.half_hour
        if self._filed_on is None or self._filed_on[0] != day:
            self._filed_on = day, filed[filed // HALF_HOURS == day]
        half_hours = self._filed_on[1], *(tallies.half_hour for tallies in self.new)
        return sum(int(np.count_nonzero(each == half_hour)) for each in half_hours)

    def add(self, tallies: Tallies) -> None:
        if len(tallies):
            self.new.append(tallies)

    def other_days(self, calendar: Calendar, day: int, tz: str, slack: float) -> OtherDays:
        """What the calendar's days say of a local day."""
        asked = day, tz, slack, calendar.day.tobytes(), calendar.online.tobytes()
        if self._others is None or self._others[0] != asked:
            self._others = asked, OtherDays(self.filed, calendar, day, tz, slack)
        return self._others[1]

    @classmethod
    def join(cls, parts: list["Diary"]) -> "Diary":
        """Several regions' diaries as one, which is the same however they shared it."""
        new = Tallies.by_cell([Tallies(), *(tallies for part in parts for tallies in part.new)])
        return cls(Tallies.by_cell([Tallies(), *(part.filed for part in parts)]), [new] if len(new) else [])

    def is_sound(self) -> bool:
        """Whether it has the types and shapes that the kernels rely on."""
        columns = (
            (tallies, name, like) for tallies in (self.filed, *self.new) for name, like in vars(Tallies()).items()
        )
        return all(
            (getattr(tallies, name).dtype, getattr(tallies, name).shape) == (like.dtype, (len(tallies),))
            for tallies, name, like in columns
        )

    def filing(self, days: Ints) -> "Diary":
        """File the new tallies, and keep only those of these days."""
        filed = Tallies.by_cell([self.filed, *self.new]) if self.new else self.filed
        kept = np.isin(filed.half_hour // HALF_HOURS, days)
        return Diary(filed if kept.all() else filed.take(kept))
