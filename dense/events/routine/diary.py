"""The routine of arrivals: how many there were in each block in each half hour of the last four weeks.

Each region keeps the diary of its own blocks. A lone arrival in a block's half hour is not tallied.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dense.core.arrays import Ints
from dense.core.codec import storable
from dense.events.routine.other_days import OtherDays
from dense.events.routine.tallies import HALF_HOURS, Calendar, Tallies


@storable("events.Diary")
@dataclass(eq=False)
class Diary:
    """A region's tallies. New ones are added in place, and are not read until they are filed, once a day."""

    filed: Tallies = field(default_factory=Tallies)  # by cell
    new: list[Tallies] = field(default_factory=list)
    _others: tuple[object, OtherDays] | None = field(default=None, init=False)  # the last asked for, and for what

    def __len__(self) -> int:
        return self._sizes[None]

    def tallies_in(self, half_hour: int) -> int:
        return self._sizes[half_hour]

    @cached_property
    def _sizes(self) -> Counter[int | None]:
        """How many tallies there are of each half hour, and in all."""
        return sum(map(_sizes_of, self.new), _sizes_of(self.filed))

    def add(self, tallies: Tallies) -> None:
        if len(tallies):
            self._sizes.update(_sizes_of(tallies))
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


def _sizes_of(tallies: Tallies) -> Counter[int | None]:
    half_hours, sizes = np.unique(tallies.half_hour, return_counts=True)
    return Counter({None: len(tallies), **dict(zip(half_hours.tolist(), sizes.tolist(), strict=True))})
