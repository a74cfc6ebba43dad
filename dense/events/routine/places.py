"""The table in which a region keeps its places' routine. A place is the block around one cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Bools, Ints, find
from dense.core.codec import storable
from dense.events.routine.fleet import SLOTS

# The fields of a place. The first SLOTS are its device-hours in each slot.
(
    ALL_DAY,  # their total
    DEVIATION,  # twice the squared excess over what was expected, by the hour
    EXPECTED,  # what was expected, by the hour
    BUSIEST,  # the greatest count outside one-offs; this field and those before it fade
    RECENT,  # the mean excess over the last few hours
    LAST_ALONE,  # the last period's score, taken alone
    LAST_SCORE,
    SURGING,  # 1 or 0
    SURGE_DAYS,  # days in a series on which it surged at about one time
    SURGE_HOUR,  # the last of them, since the epoch
    FIELDS,
) = range(SLOTS, SLOTS + 11)

Memory = NDArray[np.float32]


@storable("events.Places")
@dataclass(eq=False)
class Places:
    """The routine of a region's places, changed in place. A field is a row of `table`, so a period touches few."""

    cell: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # in order
    column: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # each cell's column in the table
    table: Memory = field(default_factory=lambda: np.zeros((FIELDS, 0), np.float32))  # with spare columns of zeros

    def __len__(self) -> int:
        return len(self.cell)

    @property
    def memory(self) -> Memory:
        return self.table[:, : len(self)]

    def columns(self, cells: Ints) -> Ints:
        """Each cell's column, or -1."""
        rows = find(self.cell, cells)
        return np.where(rows >= 0, self.column[rows], -1) if len(self) else rows

    def admit(self, cells: Ints) -> None:
        """Start remembering some new cells, which are in order."""
        if not len(cells):
            return
        before, after = len(self), len(self) + len(cells)
        if after > self.table.shape[1]:
            table = np.zeros((FIELDS, after + after // 4), np.float32)
            table[:, :before] = self.memory
            self.table = table
        at = np.searchsorted(self.cell, cells)
        self.cell, self.column = np.insert(self.cell, at, cells), np.insert(self.column, at, np.arange(before, after))

    def pick(self, rows: Ints | Bools) -> "Places":
        """A copy of some places, chosen in the order of `cell`."""
        columns = self.column[rows]
        return Places(self.cell[rows], np.arange(len(columns)), np.take(self.table, columns, axis=1))

    @classmethod
    def join(cls, parts: Sequence["Places"]) -> "Places":
        """The places of several tables in one. Of a cell that comes twice, the first is kept."""
        cells, firsts = np.unique(np.concatenate([part.cell for part in parts]), return_index=True)
        starts = np.cumsum([0, *map(len, parts)])
        columns = np.concatenate([part.column + start for part, start in zip(parts, starts, strict=False)])
        return cls(cells, columns[firsts], np.hstack([part.memory for part in parts])).pick(np.arange(len(cells)))
