"""Searches in rising keys, as parts of kernels. `arrays.find` does the same for columns."""

from typing import Any

from numpy.typing import NDArray

from dense.core.arrays import Ints
from dense.core.compiled import inlined_part


@inlined_part
def first_from(keys: NDArray[Any], wanted: float) -> int:
    """The first row whose key is at least the one wanted, or else the number of rows."""
    start, stop = 0, len(keys)
    while start < stop:
        middle = (start + stop) >> 1
        if keys[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start


@inlined_part
def row_of(keys: Ints, wanted: int) -> int:
    """The row of a key, or -1 if it is not there."""
    row = first_from(keys, wanted)
    return row if row < len(keys) and keys[row] == wanted else -1
