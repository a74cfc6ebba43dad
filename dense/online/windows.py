"""A stream in windows of time. A model learns each window and then labels it, as in the paper's evaluation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Columns, Floats, Ints

MOST_POINTS = 200_000  # a window with more is cut, so that memory is bounded


@dataclass(frozen=True, eq=False)
class Points(Columns):
    row: Ints  # in the input, from 1
    values: Floats
    time: Floats
    classes: Ints  # the known class, or 0


def windows(blocks: Iterable[Points], horizon: float) -> Iterator[Points]:
    """Regroup the points by `horizon`, counted from the first. The blocks' sizes make no difference."""
    held: list[Points] = []
    origin, current, room = None, 0.0, MOST_POINTS
    for block in filter(len, blocks):
        origin = block.time[0] if origin is None else origin
        number = np.maximum.accumulate(np.maximum(np.floor((block.time - origin) / horizon + 1e-9), current))
        start = 0
        while start < len(block):
            if held and (number[start] != current or not room):
                yield Points.concat(held)
                held, room = [], MOST_POINTS
            current = number[start]
            stop = min(int(np.searchsorted(number, current, "right")), start + room)
            held.append(block.take(slice(start, stop)))
            start, room = stop, room - (stop - start)
    if held:
        yield Points.concat(held)
