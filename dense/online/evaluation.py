"""Evaluating a model as the paper does: it learns and labels each window of time, and the labels are scored."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dense.core.arrays import Columns, Floats, Ints, run_starts

MOST_POINTS = 200_000  # a window with more is cut, so that memory is bounded


@dataclass(frozen=True, eq=False)
class Points(Columns):
    """Some consecutive points of a stream."""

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


@dataclass(frozen=True)
class Scores:
    """How well labels match known classes. Purity alone rewards shattering and noise, so the three go together."""

    purity: float  # the mean over clusters of the commonest class's share; 0 with no cluster
    rand_index: float  # adjusted, over all points, with noise as one more cluster
    clustered: float  # the share of points that are not noise

    @classmethod
    def of(cls, classes: NDArray[Any], labels: Ints) -> "Scores":
        truth = np.unique(classes, return_inverse=True)[1]
        pairs, together = np.unique((labels + 1) * len(truth) + truth, return_counts=True)
        cluster = pairs // len(truth)
        starts = run_starts(cluster)
        sizes = np.add.reduceat(together, starts)
        shares = (np.maximum.reduceat(together, starts) / sizes)[cluster[starts] > 0]
        both, found, known = _pairs(together), _pairs(sizes), _pairs(np.bincount(truth))
        chance = found * known / max(len(truth) * (len(truth) - 1), 1)
        room = (found + known) / 2 - chance
        index = (both - chance) / room if room > 1e-9 * chance else 1.0
        return cls(float(shares.mean()) if len(shares) else 0.0, index, float(np.mean(labels >= 0)))

    @classmethod
    def mean(cls, windows: "list[Scores]") -> "Scores":
        return cls(*np.mean([astuple(each) for each in windows], axis=0).tolist())

    def __str__(self) -> str:
        return f"purity {self.purity:.1%}, adjusted Rand index {self.rand_index:.3f}, clustered {self.clustered:.1%}"


def _pairs(sizes: Ints) -> float:
    return float((sizes * (sizes - 1.0)).sum())
