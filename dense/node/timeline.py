"""The time that the cluster has seen pass. History is aged by this, and never by one reading of a clock.

t/seen         the last time that a leader believed, which it renews every few seconds
t/outage/FROM  the end of a span in which no leader was running
"""

from typing import NamedTuple

from dense.core.units import HOUR_US, MINUTE_US, SECOND_US
from dense.node import records
from dense.node.flow import results_prefix
from dense_overlay.peer import Peer
from dense_overlay.table import Table

SEEN = "t/seen"
OUTAGES = "t/outage/"
OUTAGE_US = MINUTE_US  # a shorter absence is not recorded
REWIND_US = HOUR_US  # periods that lie less far ahead are waited for, and not taken back


class Outage(NamedTuple):
    """A span in which no leader was running."""

    from_us: int
    to_us: int

    @property
    def key(self) -> str:
        return f"{OUTAGES}{self.from_us + 2**63:016x}"

    @classmethod
    def of(cls, key: str, value: bytes) -> "Outage":
        return cls(int(key.removeprefix(OUTAGES), 16) - 2**63, int(value))


def outages(table: Table) -> list[Outage]:
    return [Outage.of(*row) for row in table.scan(OUTAGES)]


def seen_us(table: Table) -> int | None:
    value = table.get(SEEN)
    return None if value is None else int(value)


async def has_future(peer: Peer, app: str, now_us: int) -> bool:
    """Whether an application has periods that only a clock far ahead can have published."""
    last = await peer.read(results_prefix(app), limit=1, reverse=True)
    return bool(last) and records.end_of(last[0][0]) > now_us + REWIND_US


def agreed_us(peer: Peer) -> int:
    """Return the leader's time, or the last time that was believed if its clock is far from that."""
    now_us, last_us = round(peer.now() * SECOND_US), seen_us(peer.table)
    return now_us if last_us is None or abs(now_us - last_us) <= OUTAGE_US else last_us


def ago_us(peer: Peer, span_us: int) -> int:
    """Return the moment since which the cluster has run for a span of time. Outages do not count."""
    if seen_us(peer.table) is None:
        return -(2**63)
    moment_us = agreed_us(peer) - span_us
    for outage in reversed(outages(peer.table)):
        if outage.to_us > moment_us:
            moment_us -= outage.to_us - outage.from_us
    return moment_us
