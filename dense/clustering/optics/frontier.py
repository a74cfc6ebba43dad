"""The points that OPTICS has reached but not yet visited."""

from typing import NamedTuple

from dense.clustering.space import Int32s
from dense.core.arrays import Floats
from dense.core.compiled import step


class Frontier(NamedTuple):
    """A binary heap of places, least (reach, row) first."""

    heap: Int32s
    where: Int32s  # each place's index in the heap, or NONE
    reach: Floats  # by place
    rows: Int32s


@step
def _sooner(frontier: Frontier, place: int, other: int) -> bool:
    mine, theirs = frontier.reach[place], frontier.reach[other]
    return bool((mine < theirs) | ((mine == theirs) & (frontier.rows[place] < frontier.rows[other])))


@step
def rise(frontier: Frontier, place: int, at: int) -> None:
    """Put a place in the heap, at the gap `at` or above it."""
    heap, where = frontier.heap, frontier.where
    while at and _sooner(frontier, place, heap[(at - 1) >> 1]):
        heap[at] = heap[(at - 1) >> 1]
        where[heap[at]], at = at, (at - 1) >> 1
    heap[at], where[place] = place, at


@step
def pop(frontier: Frontier, left: int) -> int:
    """Take the first place, leaving `left`. The gap sinks to a leaf, and the last place rises from there."""
    heap, first, at = frontier.heap, frontier.heap[0], 0
    while 2 * at + 1 < left:
        child = 2 * at + 1
        child += (child + 1 < left) & _sooner(frontier, heap[child + 1], heap[child])
        heap[at], frontier.where[heap[child]] = heap[child], at
        at = child
    rise(frontier, heap[left], at)
    return int(first)
