"""The time that a node gives to a fix that states none.

Devices' times are evidence for or against a node's clock, and its own stamps must not pass for them. So every stamp is
an odd number of microseconds, and only even times are evidence. A device that counts whole milliseconds always gives
one, and a device that counts microseconds does so half the time. No fix is changed or dropped for being odd.
"""

import time

from dense.core.units import SECOND_US


def now_us() -> int:
    return time.time_ns() // 1000


def stamp_us(now: float) -> int:
    return round(now * SECOND_US) | 1


def may_be_stamp(time_us: int) -> bool:
    return time_us % 2 == 1
