"""The number that a device carries from one period to the next, so that events can be followed by their members.

This membership holds an event's tag, the number of the period that wrote it, and whether the device was in the event
then. A device keeps the tag for one period outside the event. A membership from any period but the last one is void, so
it makes no difference whether the caller forgot it.
"""

import numpy as np

from dense.core.arrays import Ints
from dense.core.compiled import lean_kernel
from dense.events.published import ID_BITS
from dense.events.tracking.histograms import VALUE_BITS

NO_MEMBERSHIP = -1
TAG_SHIFT = ID_BITS - VALUE_BITS  # a tag is an id's leading bits: enough to tell open events apart, in the same order

_PERIOD_BITS = 24
_PERIOD_MASK = (1 << _PERIOD_BITS) - 1


def tags_in(membership: Ints, period_number: int) -> Ints:
    """The tag of the event that each device comes from, or -1."""
    tags = np.empty(len(membership), np.int64)
    _read(membership, period_number, tags)
    return tags


def next_membership(membership: Ints, tags: Ints, events: Ints, period_number: int) -> Ints:
    """What each device carries on, given what it came with and the event that it is in now."""
    carried = np.empty(len(membership), np.int64)
    _write(membership, tags, events, period_number, carried)
    return carried


@lean_kernel
def _read(membership: Ints, period_number: int, tags: Ints) -> None:
    for row in range(len(tags)):
        is_current = membership[row] >> 1 & _PERIOD_MASK == period_number - 1 & _PERIOD_MASK
        tags[row] = membership[row] >> _PERIOD_BITS + 1 if is_current else -1


@lean_kernel
def _write(membership: Ints, tags: Ints, events: Ints, period_number: int, carried: Ints) -> None:
    for row in range(len(tags)):
        is_inside = events[row] >= 0
        tag = events[row] >> TAG_SHIFT if is_inside else tags[row] if membership[row] & 1 else -1
        written = tag << _PERIOD_BITS + 1 | (period_number & _PERIOD_MASK) << 1 | is_inside
        carried[row] = written if tag >= 0 else NO_MEMBERSHIP
