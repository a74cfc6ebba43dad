"""The number that a device carries from one period to the next, so that events can be followed by their members.

A mark holds an event's tag, the number of the period that wrote it, and whether the device was in the event then.
A device keeps the tag for one period outside the event. A mark from any period but the last one is void, so it makes
no difference whether the caller forgot it.
"""

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.events.published import ID_BITS
from dense.events.tracking.pieces import VALUE_BITS

NO_MARK = -1

_TURN_BITS = 24
_TURN_MASK = (1 << _TURN_BITS) - 1


def tags_of(events: Ints) -> Ints:
    """The leading bits of ids: enough to tell open events apart, and in the same order. NO_EVENT stays -1."""
    return events >> (ID_BITS - VALUE_BITS)


def read_marks(marks: Ints, turn: int) -> tuple[Ints, Bools]:
    """Each device's tag or -1, and whether it was in that event a period ago."""
    void = (marks >> 1) & _TURN_MASK != (turn - 1) & _TURN_MASK
    return marks >> (_TURN_BITS + 1) | -void.view(np.int8), marks & 1 == 1


def write_marks(events: Ints, tags: Ints, fresh: Bools, turn: int) -> Ints:
    inside = events >= 0
    tags = np.where(inside, tags_of(events), tags | (fresh.view(np.int8) - 1))
    marks: Ints = tags << (_TURN_BITS + 1) | (turn & _TURN_MASK) << 1 | inside | tags >> 63
    return marks
