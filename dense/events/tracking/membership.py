"""The number that a device carries from one period to the next, so that events can be followed by their members.

This membership holds an event's tag, the number of the period that wrote it, and whether the device was in the event
then. A device keeps the tag for one period outside the event. A membership from any period but the last one is void, so
it makes no difference whether the caller forgot it.
"""

import numpy as np

from dense.core.arrays import Bools, Ints
from dense.events.published import ID_BITS
from dense.events.tracking.pieces import VALUE_BITS

NO_MEMBERSHIP = -1

_PERIOD_BITS = 24
_PERIOD_MASK = (1 << _PERIOD_BITS) - 1


def tags_of(events: Ints) -> Ints:
    """The leading bits of ids: enough to tell open events apart, and in the same order. NO_EVENT stays -1."""
    return events >> (ID_BITS - VALUE_BITS)


def decode_membership(membership: Ints, period_number: int) -> tuple[Ints, Bools]:
    """Each device's tag or -1, and whether it was in that event a period ago."""
    void = (membership >> 1) & _PERIOD_MASK != (period_number - 1) & _PERIOD_MASK
    return membership >> (_PERIOD_BITS + 1) | -void.view(np.int8), membership & 1 == 1


def encode_membership(events: Ints, tags: Ints, fresh: Bools, period_number: int) -> Ints:
    inside = events >= 0
    tags = np.where(inside, tags_of(events), tags | (fresh.view(np.int8) - 1))
    membership: Ints = tags << (_PERIOD_BITS + 1) | (period_number & _PERIOD_MASK) << 1 | inside | tags >> 63
    return membership
