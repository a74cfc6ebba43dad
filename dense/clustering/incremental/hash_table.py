"""A hash table for kernels: rows of (key, value), probed linearly. Values are never negative, and keys never leave."""

import numpy as np

from dense.core.arrays import Ints
from dense.core.compiled import inlined_part, lean_kernel

VACANT = -1

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def table_of(keys: Ints, values: Ints, room: int) -> Ints:
    """A table of distinct keys, which stays quick until it holds `room` of them."""
    table = np.full((room * 2 + 1, 2), VACANT, np.int64)
    _fill(table, keys, values)
    return table


@lean_kernel
def _fill(table: Ints, keys: Ints, values: Ints) -> None:
    for entry in range(len(keys)):
        row = probe(table, keys[entry])
        table[row, 0], table[row, 1] = keys[entry], values[entry]


@inlined_part
def home_row(table: Ints, key: int) -> int:
    """The row at which the search for `key` starts."""
    return ((key ^ key >> 32) * _GOLDEN >> 32 & 0xFFFFFFFF) * len(table) >> 32


@inlined_part
def probe(table: Ints, key: int) -> int:
    """The row that holds `key`, or else the vacant row where it belongs."""
    row = home_row(table, key)
    while table[row, 0] != key and table[row, 1] != VACANT:
        row = row + 1 if row + 1 < len(table) else 0
    return row
