"""Sparse histograms by group, which regions make of their own devices, and which add up exactly."""

from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Columns, Ints
from dense.core.codec import storable
from dense.core.compiled import lean_kernel

VALUE_BITS = 37
VALUE_MASK = (1 << VALUE_BITS) - 1


@storable("events.Histograms")
@dataclass(frozen=True, eq=False)
class Histograms(Columns):
    """How often each group holds each value, in order."""

    key: Ints  # the group, then VALUE_BITS of value
    count: Ints

    @classmethod
    def of(cls, keys: Ints, counts: Ints | None = None) -> "Histograms":
        """Add up the counts, or else the rows, of each key. Negative keys are left out. `keys` is used up."""
        if counts is None:
            keys.sort()
            counts = np.ones(len(keys), np.int64)
        else:
            order = keys.argsort(kind="stable")
            keys, counts = keys[order], counts[order]
        rows = _add_runs(keys, counts)
        return cls(keys[:rows], counts[:rows])

    def regroup(self, *maps: Ints) -> "Histograms":
        """Add each group to the one that each map names for it, unless that is negative. With no map, it stays."""
        if not maps:
            return self
        group, value = self.key >> VALUE_BITS, self.key & VALUE_MASK
        keys = np.concatenate([to[group] << VALUE_BITS | value for to in maps])
        return Histograms.of(keys, np.concatenate([self.count] * len(maps)))


@lean_kernel
def _add_runs(keys: Ints, counts: Ints) -> int:
    """Move one row for each run of equal keys to the front, and return how many there are."""
    rows = 0
    for row in range(len(keys)):
        if rows and keys[row] == keys[rows - 1]:
            counts[rows - 1] += counts[row]
        elif keys[row] >= 0:
            keys[rows], counts[rows] = keys[row], counts[row]
            rows += 1
    return rows
